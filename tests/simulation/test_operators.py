"""Finalizers, `changes`, `previous` and `follows` under the faults of a trial, with several replicas."""

import asyncio
import itertools
from unittest import mock

import pytest

from bus import Reactor
from bus.attempt import finalizers
from bus.model.stored import Record, StateValue
from bus.store.index import WatchIndex
from tests.simulation.cluster import API, KIND
from tests.simulation.trial import BrokenPromiseError, Trial
from tests.simulation.world import World


class OperatorTrial(Trial):
    """Each widget has something outside that holds its own number and that of the widget which it names."""

    def __init__(self, seed):
        super().__init__(seed)
        self.has_killer = False
        self.cluster.before_patch = self.check_write = lambda: None
        self.reactor = Reactor("sim", attempts=3)
        self.reactor.follows(API, KIND, by="spec.other")
        self.reactor.on(API, KIND, changes=["spec"])(self.provide)
        self.reactor.finalizer(API, KIND, name="sim.test/outside")(self.clean_up)
        self.outside, self.numbers = {}, itertools.count()

    async def provide(self, event, ctx):
        if not (live := await ctx.live()):
            return
        if event.previous and event.previous["spec"]["n"] > event.object["spec"]["n"]:
            self.broken.append(f"the previous state of {event.uid} is newer than its event")
        other = await ctx.get(API, KIND, live["spec"]["other"], event.namespace, cached=True)
        await asyncio.sleep(self.chance.choice((0, 0.05, 0.5, 1.5)))
        value = (live["spec"]["n"], other and other["spec"]["n"])
        await ctx.call("provide", self.put, event.uid, value)

    async def put(self, uid, value):
        self.outside[uid] = value

    async def clean_up(self, event, ctx):
        if self.chance.random() < 0.2:
            raise RuntimeError("not yet")
        self.outside.pop(event.uid, None)

    def edit(self, name=None):
        chance, name = self.chance, name or f"w{self.chance.randrange(4)}"
        spec = {"n": next(self.numbers), "other": f"w{chance.randrange(4)}"}
        if not (obj := self.cluster.objects.get(("default", name))):
            self.cluster.create(name, **spec)
        elif chance.random() < 0.3:
            self.cluster.delete(name)
        elif chance.random() < 0.3:
            self.cluster._change(obj, obj | {"status": spec})
        else:
            self.cluster.edit(name, **spec)

    def unmet(self):
        # Three unlucky faults look like a killer, which is a stated limit.
        if any(letter.deaths == 3 for letter in self.world.letters()) and len(self.faults) >= 3:
            return []
        found = [f"{each.name} is frozen" for each in self.members if each.backlog is not None]
        live = {obj["metadata"]["name"]: obj for obj in self.cluster.objects.values()}
        found += [
            f"{name} is still being deleted"
            for name, obj in live.items()
            if "deletionTimestamp" in obj["metadata"]
        ]
        wanted = {
            obj["metadata"]["uid"]: (
                obj["spec"]["n"],
                live.get(obj["spec"]["other"], {"spec": {"n": None}})["spec"]["n"],
            )
            for obj in live.values()
        }
        if self.outside != wanted:
            found.append(f"the outside has {self.outside}, not {wanted}")
        kept = {
            each.value["metadata"]["uid"] for each in self.world.stored("state", StateValue) if each.value
        }
        found += [f"the previous state of {uid} is still kept" for uid in sorted(kept - wanted.keys())]
        return found + [
            f"unfinished: {each}"
            for each in self.world.stored("record", Record)
            if not each.done and each.sequence
        ]

    def repeats(self):
        return []


@pytest.mark.timeout(0)
def test_the_outside_ends_up_as_the_cluster_says(pytestconfig):
    first = pytestconfig.getoption("--first-seed")
    for seed in range(first, first + pytestconfig.getoption("--seeds")):
        OperatorTrial(seed).play()


async def do_not_wait(*_):
    pass


def read_only_once(self, since, catch_up=WatchIndex._catch_up):
    return catch_up(self, -1)


@pytest.mark.parametrize(
    "sabotage",
    [
        mock.patch.object(finalizers, "_require_no_other_handler", do_not_wait),
        mock.patch.object(WatchIndex, "_catch_up", read_only_once),
    ],
)
def test_the_trial_finds_a_leak_and_a_missed_wake(sabotage):
    with sabotage, pytest.raises(BrokenPromiseError, match="the outside has"):
        for seed in range(200):
            OperatorTrial(seed).play()


def followers(world, woken):
    reactor = Reactor("sim")
    reactor.follows(API, KIND, by="spec.other")

    @reactor.on(API, KIND)
    async def handle(event, ctx):
        if event.woken:
            woken.append(f"{event.namespace}/{event.name}")

    world.start(reactor)
    world.run(20)
    woken.clear()


@pytest.mark.parametrize("count", [3, 60])
def test_a_lookup_costs_the_same_however_many_namespaces_are_chosen(count):
    woken, requests = [], []
    with World(delay=lambda: 0.0001, namespaces=tuple(f"n{n}" for n in range(count))) as world:
        world.cluster.create("named", "n0")
        world.cluster.create("near", "n0", other="named")
        world.cluster.create("namesake", "n1", other="named")
        world.cluster.create("far", "n2", other={"name": "named", "namespace": "n0"})
        followers(world, woken)
        handle = world.nats.handle
        world.nats.handle = lambda client, message: (
            requests.append(message.subject),
            handle(client, message),
        )[1]
        world.cluster.edit("named", "n0", n=1)
        world.run(0.5)
    assert sorted(woken) == ["n0/near", "n2/far"]
    assert sum(subject.endswith(".kubereactor_event") for subject in requests) < 15


def test_an_object_nested_too_deeply_stops_no_other_from_being_woken():
    woken, deep = [], "named"
    for _ in range(850):
        deep = [deep]
    with World() as world:
        world.cluster.create("named")
        world.cluster.create("deep", other=deep)
        world.cluster.create("plain", other="named")
        followers(world, woken)
        world.cluster.edit("named", n=1)
        world.run(1)
        assert ("default/plain" in woken, world.letters()) == (True, [])
