"""P12 and P13, at default settings. Times here are virtual, so they are exact and not a matter of speed."""

import asyncio
import collections
import itertools

import pytest

from bus import Again, HttpError, Reactor, Reject
from bus.admin.health.status import problems_of_running
from bus.model.errors import WebhookUnreachable
from bus.model.keys import RecordKey, object_key
from bus.model.stored import Record, Wake
from tests.simulation.cluster import API, KIND
from tests.simulation.world import World


def reactor_of(world, behave, **watch):
    """Returns the reactor, and for each name the times at which its handler started."""
    reactor, starts = Reactor("sim"), collections.defaultdict(list)
    reactor.writes(API, KIND, "update")

    @reactor.on(API, KIND, **watch)
    async def handle(event, ctx):
        starts[event.name].append(world.now)
        return await behave(event, ctx, **event.object["spec"])

    return reactor, starts


def gaps(times):
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def test_more_timers_than_the_api_rate_allows_starve_nothing_and_status_says_so():
    async def behave(event, ctx, fail=False):
        await ctx.live()
        if fail:
            raise RuntimeError("no")
        return None if event.deleted else Again(after=10)

    with World(api_qps=50) as world:
        for n in range(1000):
            world.cluster.create(f"w{n}")
        reactor, starts = reactor_of(world, behave)
        world.start(reactor)
        world.run(30)
        assert len(starts) == 1000
        world.cluster.create("failing", fail=True)
        world.cluster.delete("w0")
        looks = len(starts["w0"])
        world.run(3)
        assert len(starts["w0"]) > looks
        world.run(27)
        assert [letter.name for letter in world.letters()] == ["failing"]
        assert all(len(starts[f"w{n}"]) >= 2 for n in range(1, 1000))
        [problem] = problems_of_running("sim", world.tally("sim"), world.settings)
        assert "runs its timers late" in problem


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_flood_in_one_namespace_delays_no_other(replicas):
    with World() as world:
        reactor, starts = reactor_of(world, lambda *_: asyncio.sleep(1))
        world.start(reactor, replicas)
        for n in range(2000):
            world.cluster.create(f"w{n}", "flooded")
            world.run(0.01)
        assert len(starts) < 1500
        world.cluster.create("elsewhere")
        world.run(1.1)
        assert starts["elsewhere"]


def test_a_fresh_change_passes_the_first_looks_of_its_own_namespace():
    with World() as world:
        for n in range(2000):
            world.cluster.create(f"w{n}")
        reactor, starts = reactor_of(world, lambda *_, **__: asyncio.sleep(1))
        world.start(reactor)
        world.cluster.edit("w1999", n=1)
        world.cluster.create("new")
        world.run(1.1)
        assert starts["w1999"] and starts["new"]
        assert len(starts) < 200


def test_echoes_of_a_handlers_own_writes_yield_to_first_looks_and_still_all_come():
    async def behave(event, ctx):
        await asyncio.sleep(1)
        await ctx.update(await ctx.live(), {"status": {"seen": True}})

    with World() as world:
        for n in range(600):
            world.cluster.create(f"w{n}")
        reactor, starts = reactor_of(world, behave)
        world.start(reactor)
        world.run(20)
        assert len(starts) == 600
        assert 50 <= sum(len(each) == 2 for each in starts.values()) < 200
        world.run(20)
        assert {len(each) for each in starts.values()} == {2}


def test_waiting_in_our_own_limiter_spends_no_attempt():
    async def behave(event, ctx):
        for _ in range(120):
            await ctx.live()

    with World(api_qps=50) as world:
        for n in range(64):
            world.cluster.create(f"w{n}")
        reactor, starts = reactor_of(world, behave)
        world.start(reactor)
        world.run(160)
        assert [len(each) for each in starts.values()] == [1] * 64
        assert {record.outcome for record in world.stored("record", Record)} == {"done"}


@pytest.mark.parametrize(("error", "runs"), [(RuntimeError, 5), (Reject, 1)])
def test_a_handlers_own_write_resets_nothing(error, runs):
    async def behave(event, ctx):
        live = await ctx.update(await ctx.live(), {"status": {"began": world.now}})
        await ctx.update(live, {"status": {"ended": world.now}})
        raise error("no")

    with World() as world:
        reactor, starts = reactor_of(world, behave)
        world.start(reactor)
        world.cluster.create("a")
        world.run(60)
        assert gaps(starts["a"]) == pytest.approx([1, 2, 4, 8][: runs - 1], abs=0.1)
        assert [letter.attempts for letter in world.letters()] == [runs]
        assert world.tally("sim").backlog == 0


def test_a_fix_that_the_handlers_own_write_hides_is_still_tried():
    async def behave(event, ctx, fixed=False):
        if not fixed:
            world.cluster.edit("a", fixed=True)
            await ctx.update(await ctx.live(), {"status": {"seen": True}})
            raise Reject("no")

    with World() as world:
        world.start(reactor_of(world, behave)[0])
        world.cluster.create("a")
        world.run(5)
        assert [record.outcome for record in world.stored("record", Record)] == ["done"]


@pytest.mark.parametrize("by", ["edits", "wakes"])
def test_a_failing_object_that_others_keep_touching_is_bounded_and_a_fix_is_tried_soon(by):
    async def behave(event, ctx, fixed=False, **_):
        if not fixed:
            if by == "wakes":
                await ctx.wake(API, KIND, event.name, event.namespace)
            raise RuntimeError("no")

    with World() as world:
        reactor, starts = reactor_of(world, behave)
        world.start(reactor)
        world.cluster.create("a")
        for n in range(600):
            if by == "edits":
                world.cluster.edit("a", n=n)
            world.run(0.1)
        assert 5 <= len(starts["a"]) <= 15
        assert len(world.letters()) == 1
        world.cluster.edit("a", fixed=True)
        world.run(5.1)
        assert not world.letters()


@pytest.mark.parametrize(
    ("error", "heals"),
    [
        (HttpError("503", passing=True), True),
        (WebhookUnreachable("failed calling webhook"), True),
        (ConnectionRefusedError(), True),
        (TimeoutError(), True),
        (HttpError("404"), False),
        (KeyError("a bug"), False),
    ],
)
def test_a_passing_failure_gets_its_letter_and_then_heals_alone(error, heals):
    async def behave(event, ctx):
        if world.now < 33:
            raise error
        return Again(after=10)

    with World() as world:
        reactor, starts = reactor_of(world, behave)
        world.start(reactor)
        world.cluster.create("a")
        world.run(16)
        assert [letter.attempts for letter in world.letters()] == [5]
        world.run(30)
        assert gaps(starts["a"]) == pytest.approx([1, 2, 4, 8, 16, 10] if heals else [1, 2, 4, 8], abs=0.1)
        assert bool(world.letters()) != heals


def test_retry_after_is_honoured_and_pauses_stop_growing():
    async def behave(event, ctx):
        raise HttpError("429", passing=True, retry_after=20)

    with World(lease=60) as world:
        reactor, starts = reactor_of(world, behave)
        world.start(reactor)
        world.cluster.create("a")
        world.run(1200)
        assert gaps(starts["a"]) == pytest.approx([20] * 5 + [32, 64, 128, 256, 300, 300], abs=0.1)


def wake(world, reactor, obj):
    [route] = reactor._handlers
    metadata = obj["metadata"]
    key = RecordKey("sim", route.id, object_key(metadata["namespace"], metadata["name"], metadata["uid"]))
    world.with_store(lambda store: store.inbox.put(key, Wake()))


def test_a_wake_whose_timer_a_newer_version_cancels_leaves_no_backlog():
    async def behave(event, ctx, finished=False):
        return None if finished else Again(after=3600)

    with World() as world:
        obj = world.cluster.create("a")
        reactor, starts = reactor_of(world, behave)
        world.start(reactor)
        wake(world, reactor, obj)
        world.run(1)
        world.cluster.edit("a", finished=True)
        world.run(1)
        tally = world.tally("sim")
        assert (len(starts["a"]), tally.backlog, tally.timers) == (3, 0, 0)


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_wake_reaches_a_handler_that_never_rests(replicas):
    woken = []

    async def behave(event, ctx):
        woken.append(event.woken)
        await asyncio.sleep(1)
        return Again(after=0)

    with World() as world:
        obj = world.cluster.create("a")
        reactor, _ = reactor_of(world, behave)
        world.start(reactor, replicas)
        wake(world, reactor, obj)
        world.run(5)
        assert woken[-1]


def test_a_wake_waits_for_its_object_and_then_gives_up():
    woken = []

    async def behave(event, ctx):
        woken.append((event.name, event.woken))

    with World() as world:
        reactor, _ = reactor_of(world, behave)
        world.start(reactor)
        for name, uid in (("late", "uid-1"), ("never", "uid-2")):
            wake(world, reactor, {"metadata": {"namespace": "default", "name": name, "uid": uid}})
        world.run(10)
        assert world.tally("sim").backlog == 0
        world.cluster.create("late")
        world.run(300)
        assert woken == [("late", True)]
        assert all(record.done for record in world.stored("record", Record))


def test_the_share_of_a_replica_that_is_stuck_goes_to_an_idle_one():
    async def behave(event, ctx, seconds=0):
        await asyncio.sleep(seconds)

    with World(concurrency=1) as world:
        reactor, starts = reactor_of(world, behave)
        world.start(reactor, replicas=2)
        world.cluster.create("slow", seconds=50)
        world.run(1)
        for n in range(20):
            world.cluster.create(f"w{n}")
        world.run(3)
        assert [len(each) for each in starts.values()] == [1] * 21


def test_500_namespaces_need_a_handful_of_consumers():
    namespaces = tuple(f"team-{n}" for n in range(500))
    with World(namespaces=namespaces) as world:
        for namespace in namespaces:
            world.cluster.create(namespace, namespace)
        reactor, starts = reactor_of(world, lambda *_: asyncio.sleep(0))
        world.start(reactor, replicas=2)
        assert len(starts) == 500
        assert sum(len(stream.consumers) for stream in world.nats.streams.values()) < 10
