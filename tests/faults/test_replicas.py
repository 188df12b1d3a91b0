"""P3 and P4: replicas that share work, stall and die."""

import collections
import os
import signal

import pytest

from benchmarks import bulk
from bus.sandbox import wait_until
from tests.freezing import freeze
from tests.rig import DEFAULT_LEASE, PROBE, logged, wait_for_log


def replicas(rig, count, **env):
    rig.bridge(**env)
    started = [rig.probe(**env) for _ in range(count)]
    for each in started:
        wait_for_log(each, "working")
    rig.settle()
    return {each.pid: each for each in started}


def test_quick_edits_never_overlap_or_step_back_and_other_objects_spread(rig):
    running = replicas(rig, 3, KUBEREACTOR_CONCURRENCY="4")
    widget = rig.create("hot", n=0, sleep=0.2)
    for n in range(1, 51):
        rig.edit(widget, n=n)
        rig.create(f"other-{n}", sleep=0.2)
    rig.handled("hot", n=50)
    rig.settle()
    seen = [call["n"] for call in rig.calls("hot", "start")]
    assert seen == sorted(set(seen))
    assert not rig.calls(phase="overlap")
    assert {call["pid"] for call in rig.calls() if call["name"] != "hot"} == set(running)


@pytest.mark.slow
def test_the_work_of_a_killed_replica_is_redone_within_15_seconds(rig):
    running = replicas(rig, 2, **DEFAULT_LEASE)
    rig.create("a", sleep=600)
    victim = rig.handled("a", "start")["pid"]
    rig.mend()
    running[victim].kill()
    assert rig.handled("a", within=15)["pid"] != victim


@pytest.mark.slow
def test_a_handler_slower_than_the_ack_wait_and_the_lease_runs_once(rig):
    replicas(rig, 2)
    rig.create("a", sleep=5)
    rig.handled("a")
    rig.settle()
    assert len(rig.calls("a", "start")) == 1


@pytest.mark.slow
def test_a_hanging_handler_is_cancelled_and_retried_and_delays_nobody(rig):
    replicas(rig, 1, KUBEREACTOR_DEADLINE="1")
    rig.create("a", sleep=600)
    rig.create("neighbour")
    [letter] = rig.letters()
    assert "deadline of 1s" in letter["cause"]
    assert "in obey" in letter["traceback"]
    starts = rig.calls("a", "start")
    assert len(starts) == 3
    assert rig.handled("neighbour")["at"] < starts[-1]["at"]


@pytest.mark.slow
def test_a_replica_frozen_beyond_its_lease_writes_nothing_when_it_wakes(rig):
    running = replicas(rig, 2)
    widget = rig.create("a", sleep=2, mark=True)
    frozen = rig.handled("a", "start")["pid"]
    freeze(frozen)
    rig.mend()
    rig.handled("a")
    os.kill(frozen, signal.SIGCONT)
    next(each for pid, each in running.items() if pid != frozen).stop()
    rig.settle(pid=frozen)
    assert "labels" not in rig.api.refresh(widget)["metadata"]
    assert len(rig.calls("a")) == 1


def test_an_object_that_kills_the_process_is_dead_lettered_and_its_200_neighbours_are_handled(rig):
    widgets = [rig.widget(f"w{n:03}", sleep=0.05) for n in range(200)]
    bulk.load(rig.box, [*widgets, rig.widget("w100-killer", sleep=0.02, exit=True)])
    rig.bridge()
    probe = rig.probe()

    def is_over():
        probe.start()
        return logged(probe, "not handled") and len({call["name"] for call in rig.calls()}) == 200

    wait_until(is_over, "the killer to be found", 120)
    [letter] = rig.letters()
    assert (letter["name"], letter["deaths"]) == ("w100-killer", 3)
    assert len(rig.calls("w100-killer", "start")) == 3


@pytest.mark.slowest
def test_a_handler_that_blocks_the_process_is_dead_lettered_too(rig):
    replicas(rig, 1)
    rig.create("blocker", block=3, mark=True)
    [letter] = rig.letters()
    assert "blocking call" in letter["cause"]


@pytest.mark.parametrize(("drain", "finishes"), [("30", True), ("0", False)])
def test_sigterm_drains_and_blames_nobody(rig, drain, finishes):
    [probe] = replicas(rig, 1, KUBEREACTOR_DRAIN=drain).values()
    rig.create("a", sleep=2)
    rig.handled("a", "start")
    assert probe.stop(60) == 0
    assert bool(rig.calls("a")) == finishes
    rig.mend()
    probe.start()
    rig.settle()
    assert len(rig.calls("a")) == 1
    assert not logged(probe, "took over")


@pytest.mark.slowest
def test_a_fresh_change_passes_a_backlog_of_50000(private_rig):
    rig = private_rig
    bulk.load(rig.box, (rig.widget(f"w{n:05}", sleep=0.1) for n in range(50_000)))
    bridge, _ = rig.bridge(), rig.probe()
    wait_until(lambda: logged(bridge, "watch is watching"), "the end of the list", 240)
    rig.edit(rig.widget("w49999"), n=1)
    rig.handled("w49999", n=1, within=15)
    assert len(rig.calls()) < 40_000


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, pytest.param(2, marks=pytest.mark.slowest)])
def test_handlers_that_each_block_briefly_run_once_and_are_named(rig, count):
    # Together they block for longer than this lease too. The rig's short one leaves a busy machine no slack.
    running = replicas(rig, count, **DEFAULT_LEASE)
    bulk.load(rig.box, (rig.widget(f"w{n}", block=0.3, mark=True) for n in range(30)))
    wait_until(lambda: len({call["name"] for call in rig.calls()}) == 30, "every object", 120)
    for probe in running.values():
        assert not logged(probe, "not handled") + logged(probe, "took over")
    first_looks = collections.Counter((call["name"], call["version"]) for call in rig.calls(phase="start"))
    assert set(first_looks.values()) == {1}
    line = next(n for n, text in enumerate(PROBE.read_text().splitlines(), 1) if "time.sleep" in text)
    warnings = [each for probe in running.values() for each in logged(probe, "blocked the event loop")]
    assert ("look", f"{PROBE}:{line}") in [(each["handler"], each["line"]) for each in warnings]
