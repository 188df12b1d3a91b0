"""Schedules on the real replica and bridge. Times are virtual, and tick 0 is the first whole hour."""

import asyncio
import collections
import random
from unittest import mock

import pytest

from bus import Again, Reactor, Reject
from bus.admin.failures import dead_letters
from bus.admin.failures.replay import Replay
from bus.admin.health import schedules
from bus.admin.steering import control, move
from bus.bridge.selection import _labelled_at
from bus.kube import client
from bus.model.declarations import Watch
from bus.model.errors import Unavailable
from bus.model.stored import Record
from bus.model.text import timestamp
from tests.seeds import each_seed
from tests.simulation.cluster import API, KIND, Cluster, Transport
from tests.simulation.world import World

HOUR = 3600
# Hours pass quickly with few heartbeats.
SLOW = {"lease": 60, "sweep": 600, "watch_timeout": 600, "resync": 2 * HOUR}


def hourly(world, behave=lambda event: None, **options):
    """Returns the reactor, and the tick, object and lateness of each run."""
    reactor, runs = Reactor("sim", attempts=2), []
    first = (world.clock.now() // HOUR + 1) * HOUR

    @reactor.on_schedule("0 * * * *", **options)
    async def tick(event, ctx):
        at = event.tick.timestamp()
        runs.append((round((at - first) / HOUR, 2), event.name, ctx.now().timestamp() - at))
        return behave(event)

    world.until = lambda hours: world.run(first + hours * HOUR - world.clock.now())
    return reactor, runs


def ticks(runs):
    return [tick for tick, _, _ in runs]


def test_each_tick_runs_once_on_time_however_many_replicas():
    with World(**SLOW) as world:
        reactor, runs = hourly(world)
        world.start(reactor, replicas=3)
        world.until(4.5)
        assert ticks(runs) == [0, 1, 2, 3, 4]
        assert max(late for _, _, late in runs) < 1


def test_ticks_missed_in_downtime_collapse_into_one_and_wake_from_zero():
    with World(**SLOW) as world:
        reactor, runs = hourly(world)
        _, replica = world.start(reactor)
        world.until(0.5)
        replica.kill()
        assert world.tally("sim").backlog == 0
        world.until(5.5)
        assert world.tally("sim").backlog == 1
        world.replica(reactor)
        world.until(6.5)
        assert ticks(runs) == [0, 5, 6]
        assert not world.letters()


@pytest.mark.parametrize("each", [None, (API, KIND)])
def test_a_tick_past_its_catch_up_is_a_dead_letter_that_a_replay_runs(each):
    with World(**SLOW) as world:
        world.cluster.create("a")
        reactor, runs = hourly(world, catch_up=600, each=each)
        _, replica = world.start(reactor)
        world.until(0.5)
        replica.kill()
        world.until(2.3)
        world.replica(reactor)
        world.until(2.4)
        [letter] = world.letters()
        assert (ticks(runs), "was missed" in letter.cause) == ([0], True)

        async def replay(store):
            await Replay(store, await dead_letters.LetterReader(store).find()).send()

        world.with_store(replay)
        world.until(3.5)
        assert ticks(runs) == [0, 2, 3]
        assert not world.letters()


def test_a_pause_is_downtime_too():
    with World(**SLOW) as world:
        reactor, runs = hourly(world, catch_up=600)
        world.start(reactor)
        world.with_store(lambda store: control.set_paused(store, "sim", True))
        world.until(0.5)
        world.with_store(lambda store: control.set_paused(store, "sim", False))
        world.until(0.6)
        assert (runs, len(world.letters())) == ([], 1)
        world.until(1.1)
        assert (ticks(runs), world.letters()) == ([1], [])


def test_one_object_holds_up_no_other_and_gets_the_next_tick_all_the_same():
    def behave(event):
        if event.name == "w0":
            raise Reject("no")
        return Again(after=10 * HOUR) if event.name == "w1" else None

    with World(**SLOW) as world:
        for n in range(25):
            world.cluster.create(f"w{n}")
        reactor, runs = hourly(world, behave, each=(API, KIND))
        world.start(reactor, replicas=2)
        world.until(1.5)
        assert sorted(run[:2] for run in runs) == sorted((t, f"w{n}") for t in (0, 1) for n in range(25))
        assert [letter.name for letter in world.letters()] == ["w0"]


def test_edits_new_objects_deletions_and_trigger_all_are_no_ticks():
    with World(**SLOW) as world:
        world.cluster.create("old")
        world.cluster.create("goes")
        reactor, runs = hourly(world, each=(API, KIND))
        world.start(reactor)
        world.until(0.1)
        world.cluster.edit("old", n=1)
        world.cluster.create("new")
        world.cluster.delete("goes")
        assert not world.with_store(lambda store: control.trigger(store, None, None, None))
        world.until(1.1)
        assert sorted(run[:2] for run in runs) == [(0, "goes"), (0, "old"), (1, "new"), (1, "old")]
        assert world.tally("sim").timers == 2


@pytest.mark.parametrize("restarts_bridge", [False, True])
@pytest.mark.parametrize("labels", ["", "nightly"])
def test_an_object_that_is_first_seen_after_a_tick_gets_it_despite_later_edits(labels, restarts_bridge):
    def create(name, **labels):
        world.cluster.create(name, labels=labels, created=timestamp(world.clock.now()))

    with World(**SLOW) as world:
        reactor, runs = hourly(world, each=(API, KIND), **({"labels": labels} if labels else {}))
        bridge, replica = world.start(reactor)
        world.until(0.5)
        replica.kill()
        create("before", nightly="yes")
        create("labelled-after")
        world.until(1.01)
        if restarts_bridge:
            bridge.kill()
            world.bridge()
        world.until(1.1)
        create("after", nightly="yes")
        world.cluster.label("labelled-after", nightly="yes")
        for edit in range(2):
            world.run(10)
            for name in ("before", "labelled-after", "after"):
                world.cluster.edit(name, n=edit)
        world.run(10)
        world.replica(reactor)
        world.until(1.5)
        assert sorted(run[:2] for run in runs) == [(1, "before"), *[(1, "labelled-after")] * (not labels)]


def test_an_object_that_was_created_while_all_was_down_gets_the_tick():
    with World(**SLOW) as world:
        reactor, runs = hourly(world, each=(API, KIND))
        processes = world.start(reactor)
        world.until(0.9)
        for each in processes:
            each.kill()
        world.cluster.create("a", created=timestamp(world.clock.now()))
        world.until(1.1)
        world.start(reactor)
        world.until(1.5)
        assert ticks(runs) == [1]


def test_an_object_that_was_labelled_while_all_was_down_gets_the_tick_only_if_that_was_before_it():
    def write(name, manager, fields):
        entry = {"manager": manager, "time": timestamp(world.clock.now()), "fieldsV1": fields}
        world.cluster.objects["default", name]["metadata"].setdefault("managedFields", []).append(entry)

    def label(name):
        world.cluster.create(name, labels={"acme.dev/nightly": "yes"})
        write(name, "kubectl", {"f:metadata": {"f:labels": {"f:acme.dev/nightly": {}}}})

    with World(**SLOW) as world:
        reactor, runs = hourly(world, each=(API, KIND), labels="acme.dev/nightly")
        processes = world.start(reactor)
        world.until(0.9)
        for each in processes:
            each.kill()
        label("before")
        world.until(1.1)
        label("after")
        write("before", "controller", {"f:status": {}})
        world.start(reactor)
        world.until(1.5)
        assert [run[:2] for run in runs] == [(1, "before")]
        assert [letter.name for letter in world.letters()] == ["after"]


def test_a_stored_selector_that_only_the_api_server_reads_gives_no_time_of_labelling():
    assert _labelled_at(Watch(API, KIND, labels="priority>5"), {"metadata": {}}) is None


@pytest.mark.parametrize("away", ["bridge", "all", "API server", "API server, and forgets", "a busy bridge"])
@pytest.mark.parametrize(
    ("gone", "back", "is_in_doubt"), [(0.9, 1.1, True), (1.2, 1.3, False), (0.7, 0.8, False)]
)
def test_a_tick_is_a_dead_letter_if_nobody_saw_whether_the_object_came_before_it(
    away, gone, back, is_in_doubt, monkeypatch
):
    if away == "a busy bridge":
        # It has too many watches to store a report on each.
        monkeypatch.setattr("bus.bridge.reporter._MOST_WATCHES_STORED", 0)
        away = "bridge"
    with World(**SLOW | {"watch_timeout": 60}) as world:
        world.cluster.create("stays")
        world.cluster.create("comes", labels={"skip": "yes"})
        reactor, runs = hourly(world, each=(API, KIND), labels="!skip")
        bridge, replica = world.start(reactor)
        world.until(gone)
        if away.startswith("API server"):
            world.cluster.go_away((back - gone) * HOUR, forget="forgets" in away)
        for each in {"bridge": [bridge], "all": [bridge, replica]}.get(away, ()):
            each.kill()
        world.run(5)
        world.cluster.label("comes", skip=None)
        world.until(back)
        world.cluster.create("new", created=timestamp(world.clock.now()))
        if not away.startswith("API server"):
            world.start(reactor, replicas=int(away == "all"))
        world.cluster.edit("stays", n=1)
        world.cluster.edit("comes", n=1)
        world.until(1.6)

        def ticks_of(name):
            return [tick for tick, each, _ in runs if each == name]

        letters = [(letter.name, "may have been missed" in letter.cause) for letter in world.letters()]
        assert letters == [("comes", True)] * is_in_doubt
        assert ticks_of("comes") == ticks_of("new") == [1] * (back < 1)

        async def replay(store):
            await Replay(store, await dead_letters.LetterReader(store).find()).send()

        world.with_store(replay)
        world.until(2.1)
        assert ticks_of("stays") == [0, 1, 2]
        assert (ticks_of("comes"), world.letters()) == ([1] * (gone < 1) + [2], [])


def test_wider_selectors_give_no_past_tick_to_the_objects_that_they_add():
    with World(**SLOW) as world:
        world.cluster.create("a", labels={"nightly": "yes"})
        world.cluster.create("b", labels={"nightly": "maybe"})
        _, replica = world.start(hourly(world, each=(API, KIND), labels="nightly=yes")[0])
        world.until(0.5)
        replica.kill()
        reactor, runs = hourly(world, each=(API, KIND), labels="nightly")
        world.replica(reactor)
        world.until(0.1)
        assert (sorted(run[:2] for run in runs), world.letters()) == ([(0, "a"), (0, "b")], [])


def test_a_new_schedule_does_not_run_a_tick_from_before_it():
    with World(**SLOW) as world:
        world.cluster.create("a")
        reactor, runs = hourly(world, each=(API, KIND))
        other = Reactor("other")

        @other.on(API, KIND)
        async def shares_the_watch(event, ctx): ...

        world.start(other)
        world.until(0.1)
        world.replica(reactor)
        world.until(1.1)
        assert (ticks(runs), world.letters()) == ([1], [])


@pytest.mark.parametrize("each", [None, (API, KIND)])
def test_trigger_runs_one_now_and_leaves_the_next_in_place(each):
    with World(**SLOW) as world:
        world.cluster.create("a")
        reactor, runs = hourly(world, each=each)
        world.start(reactor)
        world.until(0.5)
        assert world.with_store(lambda store: schedules.trigger(store, "tick", None, None)) == {"sim": 1}
        world.until(1.1)
        assert ticks(runs) == [0, 0.5, 1]


@pytest.mark.parametrize(("away", "is_missed"), [(30, False), (700, True)])
def test_an_outage_counts_from_when_it_delays_a_tick_that_goes_on(away, is_missed):
    def behave(event):
        if len(runs) == 1:
            return Again(after=1200)
        if runs[-1][2] < 1200 + away:
            raise Unavailable("cannot reach the API server")
        return None

    with World(**SLOW) as world:
        reactor, runs = hourly(world, behave, catch_up=600)
        world.start(reactor)
        world.until(0.9)
        assert (bool(world.letters()), runs[-1][2] < 1200 + away) == (is_missed, is_missed)


def move_to_another_cluster(world):
    world.cluster = Cluster(world.loop)
    world.cluster.uid = "second"
    with (
        mock.patch.object(client, "Transport", lambda *_: Transport(world.cluster, world.settings)),
        mock.patch.object(Transport, "close", mock.AsyncMock(), create=True),
        mock.patch("time.time", world.clock.now),
    ):
        world.with_store(lambda store: move.move_cluster(store, keep_work=False, confirmed=True))


def test_a_move_to_another_cluster_repeats_no_tick():
    with World(**SLOW) as world:
        reactor, runs = hourly(world)
        started = world.start(reactor)
        world.until(0.1)
        for each in started:
            each.kill()
        move_to_another_cluster(world)
        world.start(reactor)
        world.until(1.1)
        assert (ticks(runs), world.letters()) == ([0, 1], [])


def test_a_failing_tick_is_retried_under_the_same_id():
    ids = []

    def behave(event):
        ids.append(event.id)
        if len(ids) == 1:
            raise ValueError("once")

    with World(**SLOW) as world:
        reactor, runs = hourly(world, behave)
        world.start(reactor)
        world.until(1.1)
        assert ticks(runs) == [0, 0, 1]
        assert ids[0] == ids[1] != ids[2]
        [record] = world.stored("record", Record)
        assert record.cause.startswith("the tick of ")


@each_seed(5)
def test_no_tick_is_lost_or_repeated_while_processes_are_killed(seed):
    choose = random.Random(seed)
    with World(seed, delay=lambda: choose.random() / 100, **SLOW) as world:
        for n in range(5):
            world.cluster.create(f"w{n}")
        reactor, runs = hourly(world, each=(API, KIND))
        processes = world.start(reactor, replicas=2)
        for hour in range(4):
            # Just before a tick, so that no kill falls between a handler and its record.
            for before in (0.3, 0.01, 0.001):
                world.until(hour - before) if hour else None
                world.cluster.edit(f"w{choose.randrange(5)}", n=choose.random())
                processes[victim := choose.randrange(3)].kill()
                processes[victim] = world.replica(reactor) if victim else world.bridge()
        world.until(3.5)
        assert collections.Counter(run[:2] for run in runs) == {
            (t, f"w{n}"): 1 for t in range(4) for n in range(5)
        }


def under_faults(seed):
    """Returns the ticks that each object's handler began, and the last two due."""
    choose, is_faulty, began = random.Random(seed), False, collections.defaultdict(list)
    faults = {"delay": lambda: choose.random() / 20, "loses": lambda: is_faulty and choose.random() < 0.01}
    with World(seed, **faults) as world:
        reactor = Reactor("sim")

        @reactor.on_schedule("*/20 * * * * *")
        @reactor.on_schedule("*/20 * * * * *", each=(API, KIND))
        async def tick(event, ctx):
            began[event.name].append(int(event.tick.timestamp()) // 20)
            await asyncio.sleep(choose.choice([0, 0, 2]))

        for name in "abc":
            world.cluster.create(name)
        processes, is_faulty = world.start(reactor, replicas=2), True
        for _ in range(25):
            victim, fault = choose.randrange(3), choose.choice(["edit", "edit", "kill", "freeze", "NATS"])
            if fault == "edit":
                world.cluster.edit(choose.choice("abc"), n=choose.random())
            elif fault == "kill":
                processes[victim].kill()
                processes[victim] = world.replica(reactor) if victim else world.bridge()
            elif fault == "freeze":
                processes[victim].freeze()
            else:
                world.nats.restart(1)
            world.run(choose.choice([0.1, 1, 3, 9]))
            if fault == "freeze":
                processes[victim].thaw()
        is_faulty = False
        world.run(110 - world.clock.now() % 20)
        last = int(world.clock.now()) // 20
        assert not world.letters()
        return began, [last - 1, last]


@each_seed(10)
def test_ticks_never_go_back_and_outlive_any_fault(seed):
    began, last_two = under_faults(seed)
    assert sorted(began) == ["", "a", "b", "c"]
    for series in began.values():
        assert series == sorted(series)
        assert series[-2:] == last_two
        assert series.count(last_two[0]) == 1
