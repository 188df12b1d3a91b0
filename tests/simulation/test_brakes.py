"""The cap on destructive writes, and the line of work that it holds. Times are virtual."""

import asyncio
import collections
import dataclasses

import pytest

from bus import Again, Reactor
from bus.admin.steering import control
from bus.kube.errors import error_for
from bus.model.stored import Budget, JournalEntry
from bus.replica.delivery import Deliveries
from bus.replica.roster import Roster
from bus.telemetry.log import log
from tests.simulation.cluster import API, KIND
from tests.simulation.world import World

CAP = 20
RBAC = 'widgets "a" is forbidden: User "u" cannot delete resource "widgets"'


def deleting(world, count, replicas=1):
    """Returns the reactor, its replicas, and the time and name of each deletion."""
    reactor, deletions = Reactor("sim"), []
    reactor.writes(API, KIND, "delete")

    @reactor.on(API, KIND)
    async def handle(event, ctx):
        assert not event.woken
        if event.object["spec"].get("keep"):
            return Again(after=86400)
        if not event.deleted and (live := await ctx.live()):
            await ctx.delete(live, reason="a test")
            deletions.append((world.now, event.name))
        return None

    for n in range(count):
        world.cluster.create(f"w{n}")
    return reactor, world.start(reactor, replicas)[1:], deletions


def most_in_a_minute(deletions):
    # A write is counted just before it is sent, and noted here after its reply.
    return max(sum(at <= other < at + 59.9 for other, _ in deletions) for at, _ in deletions)


def restart(world, reactor, replicas):
    for each in replicas:
        each.kill()
    world.replica(reactor)


@pytest.mark.slow
def test_800_held_deletions_cost_few_calls_each_and_use_the_cap_in_full():
    with World() as world:
        reactor, replicas, deletions = deleting(world, 800, replicas=2)
        world.run(30)
        [((outcome, why), count)] = world.tally("sim").blocked.items()
        assert (outcome, "the cap" in why, count) == ("held", True, 800 - CAP)
        world.run(600)
        restart(world, reactor, replicas)
        world.run(39 * 61.5 - 600)
        assert len(deletions) == 800
        assert most_in_a_minute(deletions) == CAP
        assert world.cluster.calls["GET"] + world.cluster.calls["DELETE"] <= 3.1 * 800
        world.run(70)
        assert world.stored("control", Budget)[-1].last_turn == 0


def test_a_raised_cap_is_used_at_once():
    with World() as world:
        reactor, replicas, deletions = deleting(world, 300)
        world.settings = dataclasses.replace(world.settings, destructive_per_minute=1000)
        restart(world, reactor, replicas)
        world.run(30)
        assert len(deletions) == 300


def test_those_who_no_longer_wait_leave_no_gap():
    with World() as world:
        _, _, deletions = deleting(world, 300)
        for n, (_, name) in enumerate(list(world.cluster.objects)[:-CAP]):
            world.cluster.delete(name) if n % 2 else world.cluster.edit(name, keep=True)
        world.run(62)
        assert len(deletions) == 2 * CAP


def test_an_object_that_keeps_changing_keeps_its_place():
    with World() as world:
        _, _, deletions = deleting(world, 200)
        _, name = next(iter(world.cluster.objects))
        for n in range(5):
            world.cluster.edit(name, n=n)
            world.run(10)
        world.run(12)
        assert name in [deleted for _, deleted in deletions]


def test_the_line_stands_still_in_a_pause_and_moves_on_resume():
    with World() as world:
        _, _, deletions = deleting(world, 200)
        world.with_store(lambda store: store.control.set_paused("sim", True))
        world.run(300)
        assert len(deletions) == CAP
        world.with_store(lambda store: store.control.set_paused("sim", False))
        world.run(5)
        assert len(deletions) == 2 * CAP
        world.run(8 * 61.5)
        assert (len(deletions), most_in_a_minute(deletions)) == (200, CAP)
        # The first look, one more for those whose sleep ran out in the pause, and the turn.
        assert world.cluster.calls["GET"] <= 3 * 200


@pytest.mark.parametrize(
    ("code", "message", "is_free"),
    [
        (403, RBAC, True),
        (400, 'admission webhook "a" denied the request', True),
        (500, 'Internal error occurred: failed calling webhook "a": refused', True),
        (409, "changed", True),
        (404, "gone", True),
        (500, "Internal error occurred: who knows", False),
        (504, "timed out", False),
    ],
)
def test_a_definite_refusal_costs_nothing_and_an_unknown_outcome_counts(code, message, is_free):
    with World(destructive_per_minute=3) as world:
        answer = world.cluster.answer

        def refusing(method, path, *rest):
            if method == "DELETE" and not path.endswith("permitted"):
                raise error_for(code, {"reason": "Some", "message": message})
            return answer(method, path, *rest)

        world.cluster.answer = refusing
        _, _, deletions = deleting(world, 12)
        world.cluster.create("permitted")
        world.run(10)
        assert ("permitted" in [name for _, name in deletions]) == is_free


def test_retries_of_a_refused_deletion_do_not_flood_the_audit():
    with World() as world:
        answer = world.cluster.answer

        def refusing(method, *rest):
            if method == "DELETE" and world.now < 300:
                raise error_for(403, {"reason": "Forbidden", "message": RBAC})
            return answer(method, *rest)

        world.cluster.answer = refusing
        _, _, deletions = deleting(world, 3)
        world.run(340)
        assert len(deletions) == len(world.stored("audit", JournalEntry)) == 3
        world.cluster.create("w0")
        world.run(1)
        assert len(deletions) == len(world.stored("audit", JournalEntry)) == 4


@pytest.mark.parametrize("replicas", [1, 2])
def test_objects_that_keep_wanting_writes_take_turns(replicas):
    reactor, made = Reactor("sim"), collections.Counter()

    @reactor.on(API, KIND)
    async def handle(event, ctx):
        async def purge():
            made[event.name] += 1

        await ctx.call("purge", purge, destructive="it is a minute old")
        return Again(after=60)

    with World() as world:
        for n in range(60):
            world.cluster.create(f"w{n}")
        world.start(reactor, replicas)
        for _ in range(10):
            world.run(60)
            counts = [made[f"w{n}"] for n in range(60)]
            assert max(counts) - min(counts) <= 1
        assert made.total() >= 10 * CAP


def set_paused(world, paused):
    """Returns how long the command took."""
    began = world.now
    world.with_store(lambda store: control.set_paused(store, "sim", paused))
    return world.now - began


def assert_work_waits_for_resume(world, deletions):
    for n in range(10):
        world.cluster.create(f"w{n}")
        world.run(0.1)
    world.run(5)
    assert not world.cluster.calls["GET"]
    set_paused(world, False)
    world.run(10)
    assert len(deletions) == 10


@pytest.mark.parametrize("after", [0.1, 0.5, 0.9])
def test_no_work_starts_once_pause_has_returned(after):
    with World() as world:
        _, _, deletions = deleting(world, 0, replicas=2)
        world.run(after)
        assert set_paused(world, True) < 1.2 * world.settings.heartbeat
        assert_work_waits_for_resume(world, deletions)


def test_a_replica_that_is_about_to_work_does_not_miss_a_pause(monkeypatch):
    async def join_late(roster, join=Roster.join):
        await asyncio.sleep(0.2)
        await join(roster)

    with World() as world:
        reactor, [replica], deletions = deleting(world, 0)
        replica.stopping.set()
        world.run(1)
        monkeypatch.setattr(Roster, "join", join_late)
        world.replica(reactor)
        world.run(0.1)
        set_paused(world, True)
        assert_work_waits_for_resume(world, deletions)


def test_a_replica_that_says_paused_starts_no_work_while_its_intake_is_ending(monkeypatch):
    async def end_slowly(_):
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.4)

    reactor, story = Reactor("sim"), []
    monkeypatch.setattr(Deliveries, "take_wakes", end_slowly)
    monkeypatch.setattr(type(log), "info", lambda _, message, **__: story.append(message))

    @reactor.on(API, KIND)
    async def handle(event, ctx):
        story.append("a run")
        return Again(after=0.07)

    with World() as world:
        world.cluster.create("a")
        world.start(reactor)
        set_paused(world, True)
        world.run(5)
        assert story[-2:] == ["a run", "paused"]


def test_pause_waits_at_most_a_lease_for_a_replica_that_has_died():
    with World() as world:
        _, [replica], _ = deleting(world, 0)
        replica.kill()
        assert set_paused(world, True) == pytest.approx(world.settings.lease, abs=0.5)
        assert world.with_store(lambda store: store.control.is_paused("sim"))
