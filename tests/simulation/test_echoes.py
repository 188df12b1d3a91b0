"""The event of a handler's own write costs no write of its record, and still counts as handled."""

import asyncio
import random

import pytest

from bus import Reactor
from bus.admin.journal.history import object_history
from bus.admin.steering import control
from bus.replica import pending
from bus.store.backlog import Backlog
from bus.store.records import Records
from tests.simulation.cluster import API, KIND
from tests.simulation.world import World


def status_writer(runs, afterwards=0.0, version="1"):
    reactor = Reactor("sim", version=version)
    reactor.writes(API, KIND, "status")

    @reactor.on(API, KIND, changes=["spec"])
    async def handle(event, ctx):
        runs.append((event.name, event.object["spec"]["n"], event.object.get("status")))
        await ctx.update_status(event.object, {"seen": event.object["spec"]["n"]})
        await asyncio.sleep(afterwards)

    return reactor


@pytest.fixture
def requests(monkeypatch):
    made = []
    for name in ("read", "write"):

        def counted(*call, name=name, original=getattr(Records, name)):  # noqa: B008
            made.append(name)
            return original(*call)

        monkeypatch.setattr(Records, name, counted)
    return made


async def backlog_of(store):
    return Backlog(store, [each.declaration for each in (await store.control.registrations()).values()])


def backlogs(world, followed):
    """As a new reader counts it, and as one that has followed all along."""
    world.with_store(lambda _: followed.catch_up())
    return world.tally("sim").backlog, followed.tallies(world.clock.now())["sim"].backlog


@pytest.mark.parametrize("afterwards", [0, 0.3], ids=["the outcome comes first", "the echo comes first"])
def test_an_echo_needs_no_record_and_is_no_backlog(requests, afterwards):
    runs = []
    with World() as world:
        *_, replica = world.start(status_writer(runs, afterwards), replicas=1)
        followed = world.with_store(backlog_of)
        world.cluster.create("a", n=1)
        world.run(10)
        assert (requests, backlogs(world, followed), followed._echoes) == (["write", "write"], (0, 0), {})
        [decision] = world.with_store(lambda store: object_history(store, KIND, "default/a", None)).decisions
        assert (decision.outcome, bool(decision.pending)) == ("done", False)

        replica.kill()
        world.cluster.edit("a", n=2)
        world.run(10)
        assert backlogs(world, followed) == (1, 1)
        world.replica(status_writer(runs))
        world.run(10)
        assert ([n for _, n, _ in runs], backlogs(world, followed)) == ([1, 2], (0, 0))


def test_an_echo_that_comes_after_its_record_was_read_is_no_backlog():
    with World() as world:
        bridge, _ = world.start(status_writer(runs := []))
        followed = world.with_store(backlog_of)
        world.cluster.before_patch = bridge.kill
        world.cluster.create("a", n=1)
        world.run(3)
        assert backlogs(world, followed) == (0, 0) and followed._echoes
        world.bridge()
        world.run(20)
        assert (len(runs), backlogs(world, followed), followed._echoes) == (1, (0, 0), {})


def test_a_restart_asks_nothing_about_echoes_but_a_trigger_and_new_code_get_them(requests, monkeypatch):
    monkeypatch.setattr(pending, "_FINISHED_KEPT", 5)
    with World() as world:
        for number in range(20):
            world.cluster.create(f"w{number}", n=1)
        _, replica = world.start(status_writer(runs := []))
        world.run(20)
        replica.kill()
        requests.clear()
        replica = world.replica(status_writer(runs))
        world.run(20)
        assert (len(runs), requests) == (20, [])
        world.with_store(lambda store: control.trigger(store, None, None, None))
        world.run(20)
        replica.kill()
        world.replica(status_writer(runs, version="2"))
        world.run(20)
        assert [status for _, _, status in runs[20:]] == [{"seen": 1}] * 40


@pytest.mark.parametrize("seed", range(20))
def test_no_edit_hides_behind_an_echo(seed):
    dice = random.Random(seed)
    with World(seed, delay=lambda: dice.expovariate(50)) as world:
        for name in "abc":
            world.cluster.create(name, n=0)
        processes = world.start(status_writer([]), replicas=2)
        followed = world.with_store(backlog_of)
        for step in range(1, 60):
            dice.choice([world.cluster.edit, world.cluster.annotate])(dice.choice("abc"), n=str(step))
            if dice.random() < 0.05:
                processes.pop(1).kill()
                processes.append(world.replica(status_writer([])))
            if dice.random() < 0.3:
                world.with_store(lambda _: followed.catch_up())
            world.run(dice.expovariate(5))
        world.run(60)
        assert all(each["status"]["seen"] == each["spec"]["n"] for each in world.cluster.objects.values())
        assert backlogs(world, followed) == (0, 0)
