"""P14 on the real replica and bridge. Times are virtual."""

import collections
import contextlib
import dataclasses
import random
import types
from unittest import mock

import pytest

from bus import Held, Reactor
from bus.admin import instances
from bus.admin.journal import history
from bus.admin.plans import approvals, plan
from bus.model.errors import ApiError, UserError
from bus.model.keys import RecordKey
from bus.model.stored import JournalEntry, Wake
from tests.seeds import each_seed
from tests.simulation.cluster import API, KIND
from tests.simulation.world import World

SLOW = {"lease": 60, "watch_timeout": 600, "destructive_per_minute": 1000}


class Desk:
    """A world, a reactor that does what each spec says, and a person."""

    def __init__(self, world):
        self.world, self.cluster, self.dropped, self.replicas = world, world.cluster, [], []
        self.reactor = Reactor("sim")
        self.reactor.writes(API, KIND, "delete", "update")
        self.reactor.on(API, KIND)(self.handle)
        world.bridge()

    async def handle(self, event, ctx):
        assert not event.woken
        if event.deleted or not (live := await ctx.live()):
            return
        spec = live["spec"]
        if "seen" not in spec:
            live = await ctx.update(live, {"spec": {"seen": True}})
        if "set" in spec and spec.get("value") != spec["set"]:
            change = {"value": spec["set"], "at": ctx.now().isoformat()}
            await ctx.update(live, {"spec": change}, destructive="it is asked for")
        for name in spec.get("drop", ()):
            with contextlib.suppress(Held):
                await ctx.call("drop", self.drop, name, destructive="unused")
        if spec.get("delete"):
            await ctx.delete(live, reason=f"it is old at {ctx.now()}")

    async def drop(self, name):
        self.dropped.append(name)

    def start(self, count=1, **mode):
        for each in self.replicas:
            each.kill()
        self.replicas = [self.world.replica(self.reactor, **mode) for _ in range(count)]
        self.world.run(200)

    def plan(self):
        async def read(store):
            return [each.entry async for each in plan.entries(store, plan.PlanFilter(destructive=True))]

        return self.world.with_store(read)

    def choose(self, *names):
        ids = [each.id for each in self.plan() if each.name in names]
        return self.world.with_store(lambda store: approvals.choose(store, ids, plan.PlanFilter()))

    def answer(self, chosen, approved=True, then=30, by="ada", **options):
        gone = self.world.with_store(
            lambda store: approvals.answer(store, chosen, approved=approved, by=by, **options)
        )
        self.world.run(then)
        return gone

    def names(self):
        return sorted(name for _, name in self.cluster.objects)

    def spec(self, name):
        return next(obj["spec"] for (_, its), obj in self.cluster.objects.items() if its == name)

    def states(self):
        return {each.name: each.state for each in self.plan()}


@contextlib.contextmanager
def as_a_person(world):
    clock = types.SimpleNamespace(time=world.clock.now)
    with contextlib.ExitStack() as patched:
        for module in (approvals, history, instances, plan):
            patched.enter_context(mock.patch.object(module, "time", clock))
        yield Desk(world)


@pytest.fixture
def desk():
    with World(**SLOW) as world, as_a_person(world) as found:
        yield found


def test_writes_wait_at_no_cost_and_an_approval_lets_just_its_own_through(desk):
    for name in "abc":
        desk.cluster.create(name, delete=True)
    desk.start(2, asks=True)
    assert desk.states() == dict.fromkeys("abc", "waiting")
    assert all(desk.spec(name)["seen"] for name in "abc")
    calls = desk.cluster.calls.copy()
    desk.world.run(3 * 3600)
    assert (desk.cluster.calls - calls).keys() <= {"WATCH", "LIST"}
    assert desk.world.tally("sim").backlog == 0
    desk.answer(desk.choose("b"))
    assert (desk.names(), desk.states()) == (["a", "c"], dict.fromkeys("ac", "waiting"))
    [entry] = desk.world.stored("audit", JournalEntry)
    assert (entry.writes[0].name, entry.approved_by) == ("b", "ada")


def test_an_approval_is_void_for_a_successor_of_the_same_name(desk):
    desk.cluster.create("a", delete=True)
    desk.start(asks=True)
    chosen = desk.choose("a")
    desk.start(0)
    desk.answer(chosen)
    desk.cluster.delete("a")
    desk.cluster.create("a", delete=True)
    desk.start(asks=True)
    assert (desk.names(), desk.states()) == (["a"], {"a": "waiting"})


def test_an_approval_is_void_for_another_change_but_not_for_another_present_time(desk):
    desk.cluster.create("a", set=1)
    desk.start(asks=True)
    chosen = desk.choose("a")
    desk.start(0)
    desk.answer(chosen)
    desk.cluster.edit("a", set=2)
    desk.start(asks=True)
    assert ("value" in desk.spec("a"), desk.states()) == (False, {"a": "waiting"})
    desk.answer(desk.choose("a"))
    assert (desk.spec("a")["value"], desk.plan()) == (2, [])


def test_an_approval_is_used_once(desk):
    desk.cluster.create("a", drop=["x", "y"])
    desk.start(2, asks=True)
    first, _ = desk.choose("drop")
    desk.answer([first])
    desk.cluster.edit("a", n=1)
    desk.world.run(30)
    assert desk.dropped == ["x"]
    assert [each.state for each in desk.plan()] == ["waiting", "waiting"]


def test_an_approval_is_void_once_the_write_was_not_wanted(desk):
    desk.cluster.create("a", delete=True)
    desk.start(asks=True)
    chosen = desk.choose("a")
    desk.start(0)
    desk.answer(chosen)
    desk.cluster.edit("a", delete=False)
    desk.start(asks=True)
    assert desk.plan() == []
    desk.cluster.edit("a", delete=True)
    desk.world.run(30)
    assert desk.states() == {"a": "waiting"}


def test_an_approval_of_what_was_dropped_after_it_was_shown_is_not_given(desk):
    desk.cluster.create("a", delete=True)
    desk.start(asks=True)
    chosen = desk.choose("a")
    desk.cluster.edit("a", delete=False)
    desk.world.run(30)
    assert desk.answer(chosen) == [(chosen[0].entry, "it was not made, and the reactor no longer wants it")]
    desk.cluster.edit("a", delete=True)
    desk.world.run(30)
    assert desk.states() == {"a": "waiting"}


def test_an_approval_expires(desk):
    desk.cluster.create("a", delete=True)
    desk.start(asks=True)
    desk.start(0)
    desk.answer(desk.choose("a"), lasts=100, then=50)
    assert desk.states() == {"a": "approved"}
    desk.world.run(60)
    desk.start(asks=True)
    assert (desk.names(), desk.states()) == (["a"], {"a": "waiting"})


def test_an_approval_outlasts_the_cap(desk):
    desk.world.settings = dataclasses.replace(desk.world.settings, destructive_per_minute=5)
    for n in range(30):
        desk.cluster.create(f"w{n}", delete=True)
    desk.start(2, asks=True)
    desk.answer(desk.choose(*desk.names()))
    assert (len(desk.names()), set(desk.states().values())) == (25, {"approved"})
    desk.world.run(600)
    assert (desk.names(), desk.plan()) == ([], [])


def test_arming_lets_waiting_writes_go_but_not_denied_ones(desk):
    for name in "ab":
        desk.cluster.create(name, delete=True)
    desk.start(asks=True)
    desk.answer(desk.choose("a"), approved=False)
    desk.start()
    desk.world.run(2 * 3600)
    assert (desk.names(), desk.states()) == (["a"], {"a": "denied"})
    desk.answer(desk.choose("a"))
    assert desk.names() == []


def test_a_denial_holds_for_another_change_with_the_same_reason(desk):
    desk.cluster.create("a", set=1)
    desk.start(asks=True)
    desk.answer(desk.choose("a"), approved=False)
    desk.cluster.edit("a", set=2)
    desk.start()
    assert ("value" in desk.spec("a"), desk.states()) == (False, {"a": "denied"})
    desk.answer(desk.choose("a"))
    desk.cluster.edit("a", set=3)
    desk.world.run(30)
    assert desk.spec("a")["value"] == 3


def test_what_a_dry_run_planned_can_be_approved_ahead(desk):
    for name in "ab":
        desk.cluster.create(name, delete=True, seen=True)
    desk.start(dry_run=True)
    assert desk.states() == dict.fromkeys("ab", "planned")
    desk.answer(desk.choose("a"))
    desk.cluster.create("c", delete=True)
    desk.start(asks=True)
    assert desk.names() == ["b", "c"]


def test_the_ceiling_moves_an_armed_reactor_to_approval_until_a_person_arms_it_again(desk):
    desk.world.settings = dataclasses.replace(desk.world.settings, destructive_per_hour=10)
    for n in range(25):
        desk.cluster.create(f"w{n}", delete=True)
    desk.start(2)
    desk.world.run(2 * 3600)
    desk.start(2)
    assert (len(desk.names()), set(desk.states().values())) == (15, {"waiting"})
    desk.answer(desk.choose(desk.names()[0]))
    assert len(desk.names()) == 14
    assert desk.world.with_store(lambda store: approvals.rearm(store, "sim")) == 14
    desk.world.run(100)
    assert (len(desk.names()), len(desk.plan())) == (4, 4)


def test_a_wake_is_not_lost_behind_an_answer(desk):
    key = RecordKey("sim", "route", "tail")

    async def send_both(store):
        await store.inbox.put(key, Wake(answered=True))
        await store.inbox.put(key, Wake(cause="a child"))
        return (await store.inbox.get(key)).wake

    desk.world.run(1)
    assert desk.world.with_store(send_both).cause == "a child"


@each_seed(20)
def test_under_faults_no_write_is_made_more_often_than_it_was_approved(seed):
    choose, is_faulty = random.Random(seed), False
    faults = {"delay": lambda: choose.random() / 20, "loses": lambda: is_faulty and choose.random() < 0.01}
    with World(seed, **faults) as world, as_a_person(world) as desk:
        for name in "abc":
            desk.cluster.create(name, drop=[name])
        desk.start(2, asks=True)
        names = {each.id: each.object[-1] for each in desk.plan()}
        approved, is_faulty = collections.Counter(), True
        for _ in range(25):
            name = choose.choice("abc")
            if (action := choose.random()) < 0.4:
                approved[name] += 1
                with contextlib.suppress(ApiError, UserError):
                    ids = [id_ for id_ in names if names[id_] == name]
                    chosen = world.with_store(lambda s, ids=ids: approvals.choose(s, ids, plan.PlanFilter()))
                    desk.answer(chosen, then=0)
            elif action < 0.7:
                desk.cluster.edit(name, n=choose.random())
            else:
                desk.replicas.pop(choose.randrange(2)).kill()
                desk.replicas.append(world.replica(desk.reactor, asks=True))
            world.run(choose.choice([0.05, 0.2, 0.5, 8]))
            assert collections.Counter(desk.dropped) <= approved
        is_faulty = False
        # The first edit may use up an approval that was left over, and after the second each call waits.
        for number in range(2):
            for name in "abc":
                desk.cluster.edit(name, n=number)
            world.run(60)
        assert collections.Counter(desk.dropped) <= approved
        before, waiting = len(desk.dropped), desk.choose("drop")
        desk.answer(waiting, then=60)
        assert len(desk.dropped) - before == len(waiting) > 0


def test_an_effect_that_went_on_past_a_waiting_write_is_not_done(desk):
    @desk.reactor.on(API, KIND)
    async def once(event, ctx):
        async def effect():
            with contextlib.suppress(Held):
                await ctx.call("drop", desk.drop, "x", destructive="unused")

        await ctx.once("drop", effect)

    desk.cluster.create("a", seen=True)
    desk.start(asks=True)
    desk.answer(desk.choose("drop"))
    desk.cluster.edit("a", n=1)
    desk.world.run(30)
    assert (desk.dropped, desk.plan()) == (["x"], [])
