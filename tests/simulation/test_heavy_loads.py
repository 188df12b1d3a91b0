"""What a replica holds and asks for with many or large objects, and what overtakes a long start."""

import asyncio
import collections
import weakref

import msgspec
import pytest

from bus import Reactor
from bus.backends.live.backend import LiveBackend
from bus.bridge import watcher
from bus.kube.client import Kube
from bus.process import room
from bus.replica import pending
from bus.replica.settlement import Settlement
from bus.store import events
from bus.store.records import Records
from tests.simulation import nats
from tests.simulation.cluster import API, KIND
from tests.simulation.test_operators import OperatorTrial, followers
from tests.simulation.trial import Trial
from tests.simulation.world import World


def test_a_relay_holds_only_the_identities_of_those_that_it_wakes(monkeypatch):
    woken, sizes, cached = [], [], LiveBackend._cached

    async def weighed(*call):
        sizes.append(len(msgspec.json.encode(found := await cached(*call))))
        return found

    with World() as world:
        for number in range(50):
            world.cluster.create(f"w{number}", other="named", notes="word " * 1600)
        followers(world, woken)
        monkeypatch.setattr(LiveBackend, "_cached", weighed)
        world.cluster.create("named")
        world.run(5)
    assert len(set(woken)) == 50
    assert 50 * 50 < sum(sizes) < 50 * 150


def test_objects_too_large_for_the_bus_are_not_read_for_what_they_do_not_name():
    woken, notes = [], "word " * 220_000
    with World() as world:
        for number in range(3):
            world.cluster.create(f"large-{number}", other="named", notes=notes)
        followers(world, woken)

        def gets_for(*names):
            before = world.cluster.calls["GET"]
            for name in names:
                world.cluster.create(name)
            world.run(10)
            return world.cluster.calls["GET"] - before

        assert (gets_for(*(f"a{n}" for n in range(20))), woken) == (0, [])
        world.cluster.edit("large-0", other="another")
        world.run(5)
        gets_for("named")
        assert sorted(woken) == ["default/large-1", "default/large-2"]
        gets_for("another")
        assert woken[2:] == ["default/large-0"]

        # A new replica has to learn what they name, once.
        world.processes[-1].kill()
        followers(world, woken)
        assert gets_for(*(f"b{n}" for n in range(20))) == 3


@pytest.mark.parametrize(("size", "at_once"), [(900_000, 5), (1_100_000, 3)], ids=["on the bus", "too large"])
def test_few_large_objects_run_at_once_and_small_ones_pass_them(size, at_once):
    reactor, running, most, runs = Reactor("sim"), set(), collections.Counter(), []
    reactor.follows(API, KIND, by="spec.other")

    @reactor.on(API, KIND)
    async def handle(event, ctx):
        runs.append((event.name, event.woken))
        if event.name != "small":
            running.add(event.name)
            most[event.woken] = max(most[event.woken], len(running))
            await asyncio.sleep(5)
            running.remove(event.name)

    with World() as world:
        for number in range(8):
            world.cluster.create(f"w{number}", other="small", notes="word " * (size // 5))
        world.start(reactor)
        world.cluster.create("small", "elsewhere")
        world.run(0.1)
        assert (runs[-1], len(runs)) == (("small", False), at_once + 1)
        world.run(20)
        # A wake does not say how large its object is.
        world.cluster.create("small")
        world.run(20)
    assert most == {False: at_once, True: at_once}
    assert len(runs) == len(set(runs)) + 1 == 2 * 8 + 2


@pytest.mark.parametrize(("takes", "at_once"), [(5, 5), (50, 8)], ids=["brief", "beyond its patience"])
def test_a_run_waits_for_room_for_a_large_object_that_its_event_did_not_show(takes, at_once):
    reactor, running, seen = Reactor("sim"), set(), []

    @reactor.on(API, KIND, only=["spec.other"])
    async def handle(event, ctx):
        live = await ctx.live()
        running.add(event.name)
        seen.append((len(running), live["spec"]["n"]))
        await asyncio.sleep(takes)
        running.remove(event.name)

    with World() as world:
        for number in range(8):
            world.cluster.create(f"w{number}", n=0, notes="word " * 180_000)
        world.start(reactor)
        world.cluster.objects["default", "w7"]["spec"]["n"] = 1
        world.run(100)
        assert (len(seen), max(seen)[0], seen[-1][1], world.letters()) == (8, at_once, 1, [])


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize(("words", "at_once"), [(10, 32), (20_000, 5)], ids=["small", "large"])
def test_few_runs_hold_a_large_list_at_once(words, at_once, cached):
    reactor, running, seen = Reactor("sim"), set(), []
    reactor.reads(API, KIND, "list")

    @reactor.on(API, KIND)
    async def handle(event, ctx):
        found = await ctx.list(API, KIND, "default", cached=cached)
        running.add(event.name)
        seen.append((len(running), len(found)))
        await asyncio.sleep(1)
        running.remove(event.name)

    with World() as world:
        for number in range(40):
            world.cluster.create(f"w{number}", notes="word " * words)
        world.start(reactor)
        world.run(20)
        assert (len(seen), max(seen), world.letters()) == (40, (at_once, 40), [])


def test_a_small_list_does_not_make_room_for_many_large_ones():
    reactor, running, seen = Reactor("sim"), set(), []
    reactor.reads(API, KIND, "list")

    @reactor.on(API, KIND, labels="lists")
    async def handle(event, ctx):
        await ctx.list(API, KIND, event.object["spec"]["of"])
        running.add(event.name)
        seen.append(len(running))
        await asyncio.sleep(1)
        running.remove(event.name)

    with World() as world:
        for number in range(40):
            world.cluster.create(f"w{number}", "large", notes="word " * 20_000)
        world.start(reactor)
        for number, namespaces in enumerate([["large"], ["empty"], ["large"] * 30]):
            for each, namespace in enumerate(namespaces):
                world.cluster.create(f"l{number}-{each}", labels={"lists": "yes"}, of=namespace)
            world.run(10)
        assert (len(seen), max(seen)) == (32, 5)


def test_waiting_for_the_first_list_of_a_kind_spends_no_deadline(monkeypatch):
    reactor, runs, list_objects = Reactor("sim"), [], Kube.list
    reactor.reads(API, KIND, "list")

    async def slowly(*call):
        await asyncio.sleep(8)
        return await list_objects(*call)

    @reactor.on(API, KIND)
    async def handle(event, ctx):
        runs.append(event.name)
        await ctx.list(API, KIND, "default")

    monkeypatch.setattr(Kube, "list", slowly)
    with World(deadline=10) as world:
        world.start(reactor)
        for name in "ab":
            world.cluster.create(name)
        world.run(60)
        assert sorted(runs) == ["a", "b"]


def test_a_failed_run_frees_its_objects_without_the_collector():
    reactor, held = Reactor("sim", attempts=1), []

    @reactor.on(API, KIND)
    async def handle(event, ctx):
        error, large = RuntimeError("no"), set("large")
        held.append(weakref.ref(large))
        raise error

    with World() as world:
        world.cluster.create("w")
        world.start(reactor)
        assert [each() for each in held] == [None]
        assert "raise error" in world.letters()[0].traceback


def counting_reactor(seen, version="1"):
    reactor = Reactor("sim", version=version)

    @reactor.on(API, KIND)
    async def handle(event, ctx):
        seen.append((event.name, event.object["spec"]["n"]))

    return reactor


def test_a_restart_keeps_no_records_of_finished_work_and_still_knows_it(monkeypatch):
    seen, held, writes = [], [], []
    loaded, write = pending.Pending.loaded, Records.write
    monkeypatch.setattr(pending, "_FINISHED_KEPT", 5)
    monkeypatch.setattr(
        pending.Pending,
        "loaded",
        lambda self: (held.append(len(self._finished) + len(self._superseded)), loaded(self)),
    )
    monkeypatch.setattr(Records, "write", lambda *call: (writes.append(call[1].tail), write(*call))[1])

    with World() as world:
        for number in range(100):
            world.cluster.create(f"w{number}", n=0)
        _, replica = world.start(counting_reactor(seen))
        replica.kill()
        world.cluster.edit("w0", n=1)
        del seen[:], writes[:]
        replica = world.replica(counting_reactor(seen))
        world.run(10)
        assert (seen, held[-1], len(set(writes))) == ([("w0", 1)], 5, 1)

        replica.kill()
        del seen[:], writes[:]
        world.replica(counting_reactor(seen, version="2"))
        world.run(20)
        assert (len(seen), len(writes)) == (100, 200)


@pytest.fixture
def every_store_is_large(monkeypatch):
    monkeypatch.setattr(events, "_MANY", 0)
    monkeypatch.setattr(watcher, "_LONG_PAGE", 0)
    monkeypatch.setattr(pending, "_FINISHED_KEPT", 1)


@pytest.mark.usefixtures("every_store_is_large")
@pytest.mark.parametrize("edited_after", [0, 3], ids=["before the list", "after its start"])
def test_a_fresh_edit_does_not_wait_until_the_store_has_been_read(monkeypatch, edited_after):
    seen, pull = [], nats.Consumer.pull

    def slowly(consumer, client, inbox, request):
        """Whoever reads events or records from the start gets ten a second."""
        name = consumer.stream.config["name"]
        if request.get("no_wait") and name.endswith(("_event", "_record")):
            return consumer.server.later(1, pull, consumer, client, inbox, request | {"batch": 10})
        return pull(consumer, client, inbox, request)

    with World() as world:
        for number in range(100):
            world.cluster.create(f"w{number}", n=0)
        world.start(counting_reactor(seen))
        world.run(20)
        seen.clear()
        monkeypatch.setattr(nats.Consumer, "pull", slowly)
        monkeypatch.setattr("bus.jetstream.scan._BATCH", 10)
        monkeypatch.setattr("bus.jetstream.consumer._FOLLOWED_AT_ONCE", 10)
        monkeypatch.setattr("bus.replica.intake._NEWEST_EVENTS", 140)
        world.nats.restart(0.5)
        world.run(edited_after)
        world.cluster.edit("w99", n=1)
        world.run(4)
        assert seen == [("w99", 1)]
        world.run(60)
        assert seen == [("w99", 1)]


@pytest.mark.timeout(0)
@pytest.mark.usefixtures("every_store_is_large")
@pytest.mark.parametrize("trial", [Trial, OperatorTrial])
def test_the_promises_hold_for_a_large_store_of_large_events(pytestconfig, monkeypatch, trial):
    first = pytestconfig.getoption("--first-seed")
    for seed in range(first, first + pytestconfig.getoption("--seeds") // 8):
        monkeypatch.setattr(room, "LARGE", 1 if seed % 2 else 2**17)
        trial(seed).play()


def test_the_next_handler_starts_while_an_outcome_is_stored_but_only_so_far_ahead(monkeypatch):
    reactor, running, at_once, settle = Reactor("sim"), set(), [], Settlement.settle

    async def on_a_slow_disk(*call):
        await asyncio.sleep(2)
        return await settle(*call)

    @reactor.on(API, KIND)
    async def handle(event, ctx):
        running.add(event.name)
        at_once.append(len(running))
        await asyncio.sleep(0.1)
        running.remove(event.name)

    monkeypatch.setattr(Settlement, "settle", on_a_slow_disk)
    with World(concurrency=3) as world:
        world.start(reactor)
        for number in range(20):
            world.cluster.create(f"w{number}")
        world.run(1.5)
        assert len(at_once) == 6
        world.run(20)
        assert (len(at_once), max(at_once)) == (20, 3)
