"""What a watch costs the API server, and what it publishes, when connections break and objects go."""

import random

import pytest

from bus import Reactor
from bus.model import envelope
from bus.model.objects import merged
from tests.seeds import each_seed
from tests.simulation import nats
from tests.simulation.cluster import API, KIND
from tests.simulation.world import World

CHOSEN = {"chosen": "yes"}


def recording(seen, **options):
    reactor = Reactor("sim")

    @reactor.on(API, KIND, **options)
    async def handle(event, ctx):
        seen[event.uid] = (event.name, "deleted" if event.deleted else "left" if event.left else "live")

    return reactor


def relabel(cluster, name, value):
    before = cluster.objects["default", name]
    cluster._change(before, merged(before, {"metadata": {"labels": {"chosen": value}}}))


def on_bus(world):
    return {each.subject: each.type for each in world.stored("event", envelope.Envelope)}


@pytest.mark.parametrize(("forget", "relists"), [(False, 0), (True, 1)])
def test_a_broken_watch_resumes_unless_its_version_is_gone(forget, relists):
    seen = {}
    with World() as world:
        world.cluster.create("doomed")
        bridge, _ = world.start(recording(seen))
        world.cluster.go_away(10, forget=forget)
        world.cluster.delete("doomed")
        world.run(8)
        [watch] = world.with_store(lambda store: store.control.report.read()).value.watches
        assert watch.state == "waiting"
        world.run(20)
        [watch] = world.with_store(lambda store: store.control.report.read()).value.watches
        assert (watch.state, watch.relists) == ("watching", relists)
        assert list(seen.values()) == [("doomed", "deleted")]
        assert not bridge.main.done()


@pytest.mark.parametrize("inferred", [False, True])
def test_many_exits_cost_few_lists_and_do_not_delay_a_fresh_object(inferred):
    with World() as world:
        cluster = world.cluster
        for n in range(2000):
            cluster.create(f"w{n}", labels=CHOSEN)
        _, replica = world.start(recording({}, labels="chosen=yes"))
        replica.kill()
        if inferred:
            cluster.go_away(0.1, forget=True)
        cluster.calls.clear()
        for n in range(2000):
            cluster.delete(f"w{n}") if n % 10 else relabel(cluster, f"w{n}", "no")
        cluster.create("fresh", labels=CHOSEN)
        world.run(2)
        assert on_bus(world) == {"default/fresh": envelope.CHANGED} | {
            f"default/w{n}": envelope.DELETED if n % 10 else envelope.LEFT for n in range(2000)
        }
        assert cluster.calls["LIST"] <= 5


def test_deletions_that_await_their_verdict_outlive_the_crd():
    seen = {}
    with World() as world:
        for name in "ab":
            world.cluster.create(name, labels=CHOSEN)
        world.start(recording(seen, labels="chosen=yes"))
        for name in "ab":
            world.cluster.delete(name)
            world.run(0.05)
        world.cluster.is_served = False
        world.cluster.go_away(0.01)
        world.run(5)
        assert sorted(seen.values()) == [("a", "deleted"), ("b", "deleted")]


@each_seed(10)
def test_objects_that_leave_return_and_are_replaced_end_in_their_true_state(seed):
    seen, truth, chance = {}, {}, random.Random(seed)
    with World(seed) as world:
        cluster = world.cluster
        world.start(recording(seen, labels="chosen=yes"))
        for _ in range(300):
            name = f"w{chance.randrange(8)}"
            if not (obj := cluster.objects.get(("default", name))):
                truth[cluster.create(name, labels=CHOSEN)["metadata"]["uid"]] = {"live"}
            elif obj["metadata"]["labels"] != CHOSEN:
                if chance.random() < 0.3:
                    cluster.delete(name)
                    truth[obj["metadata"]["uid"]] = {"left", "deleted"}
                else:
                    relabel(cluster, name, "yes")
                    truth[obj["metadata"]["uid"]] = {"live"}
            elif chance.random() < 0.3:
                cluster.delete(name)
                truth[obj["metadata"]["uid"]] = {"deleted"}
            else:
                relabel(cluster, name, "no")
                truth[obj["metadata"]["uid"]] = {"left"}
            if chance.random() < 0.02:
                cluster.go_away(0.3)
            world.run(chance.choice([0, 0.001, 0.003, 0.3]))
        world.run(15)
        assert seen.keys() == truth.keys()
        assert not {uid: state for uid, (_, state) in seen.items() if state not in truth[uid]}


def test_a_scan_whose_consumer_stalls_does_not_end_early(monkeypatch):
    """It did, and a new bridge then never noticed that an object on the bus had been deleted."""
    create = nats.Consumer.__init__

    def create_stalled(consumer, *arguments):
        create(consumer, *arguments)
        consumer.stall(1)

    async def fill_and_scan(store):
        await store.ready()
        for key in ("w.a", "w.b"):
            await store.streams["event"].put(key, b"1")
        return [each.key async for each in store.streams["event"].scan("w.>")]

    monkeypatch.setattr(nats.Consumer, "__init__", create_stalled)
    with World() as world:
        assert world.with_store(fill_and_scan) == ["w.a", "w.b"]


@pytest.mark.parametrize("first", ["bridge", "replica", "running bridge"])
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_watch_that_only_shows_other_fields_inherits_the_deletions(first, is_shared):
    seen = []

    def reactor_with(name, only):
        reactor = Reactor(name)

        @reactor.on(API, KIND, labels="chosen=yes", only=only)
        async def handle(event, ctx):
            if name == "sim" and (event.deleted or event.left):
                seen.append((event.name, event.left, event.final_state_unknown))

        return reactor

    with World() as world:
        for name in ("kept", "deleted", "left", "vanished"):
            world.cluster.create(name, labels=CHOSEN)
        bridge, replica = world.start(reactor_with("sim", ["spec"]))
        if is_shared:
            world.replica(reactor_with("other", ["spec"]))
        replica.stopping.set()
        world.run(3)
        world.cluster.delete("deleted")
        relabel(world.cluster, "left", "no")
        world.run(3)
        if first != "running bridge":
            bridge.stopping.set()
            world.run(3)
        world.cluster.delete("vanished")
        world.run(3)
        steps = [lambda: world.replica(reactor_with("sim", ["spec", "status"])), world.bridge]
        for start in {"bridge": steps[::-1], "replica": steps}.get(first, steps[:1]):
            start()
            world.run(100)
        assert sorted(seen) == [
            ("deleted", False, False),
            ("left", True, False),
            ("vanished", False, first != "running bridge"),
        ]
        world.cluster.go_away(1, forget=True)
        world.run(200)
        assert (len(seen), len(world.stored("event", envelope.Envelope))) == (3, 1 + is_shared)
