import copy
import datetime
import itertools

import pytest

from bus.api.loader import load
from reactors.reporting import reports
from reactors.reporting.reactor import reactor
from reactors.reporting.reports import KEY_PREFIX, REPORT_TYPE
from tests.reporting.armada import CASES, PREEMPTED, STUCK, pod, report


def kept(world):
    runs = [value for key, value in world.state.items() if key.startswith(KEY_PREFIX)]
    return sorted((run["run_id"], run["pod_uid"], run["state"]) for run in runs)


def receive(world, *payloads):
    return [world.deliver_emitted(REPORT_TYPE, each, id=str(n)) for n, each in enumerate(payloads)]


@pytest.mark.parametrize(
    "case", [case for case in CASES if case["outcome"] != "ignore"], ids=lambda c: c["name"]
)
def test_cases_of_armada_pods(harness, case):
    result = harness(reactor).deliver(case["object"], deleted="DELETED" in case["outcome"])
    [write] = result.writes
    if case["outcome"] == "skip and warn":
        assert (write.verb, write.body["type"]) == ("report", "Warning")
        assert all(path in write.body["message"] for path in [case["field"], *case.get("also", [])])
    else:
        states = {
            "report RUNNING": "RUNNING",
            "no FAILED report": "STOPPED",
            "stays SUCCEEDED on a DELETED event": "SUCCEEDED",
        }
        assert (write.verb, write.body["state"]) == ("emit", states[case["outcome"]])


@pytest.mark.parametrize(
    "case", [case for case in CASES if case["outcome"] == "ignore"], ids=lambda c: c["name"]
)
def test_cases_of_other_pods(harness, case):
    # The selector keeps them off the bus, unless they have just lost the label.
    [watch] = load("reporting").declaration().watches
    assert not watch.selects(case["object"])
    result = harness(reactor).deliver(case["object"], left=True)
    assert (result.outcome, result.writes) == ("done", [])


def test_the_bus_carries_what_shows_a_preemption(harness):
    [write] = harness(reactor).deliver(PREEMPTED).writes
    assert (write.body["state"], write.body["cause"]) == ("FAILED", "Preempted")
    assert write.body["exit_codes"] == [{"container": "main", "code": 137}]


def test_a_report_holds_no_credential_of_its_pod_and_is_not_refused_for_one(harness):
    failed = copy.deepcopy(PREEMPTED)
    failed["spec"]["containers"] = [{"name": "a", "env": [{"name": "DB_PASS", "value": "swordfish"}]}]
    for condition in [failed["status"], *failed["status"]["conditions"]]:
        condition["message"] = "cannot pull https://swordfish@git.example with token=swordfish"
    [write] = harness(reactor).deliver(failed).writes
    assert write.body["message"] == "cannot pull https://***masked***@git.example with token=***masked***"
    assert "swordfish" not in str(write)


def test_a_pod_is_warned_about_once_whatever_changes(harness):
    world = harness(reactor)
    assert [write.verb for write in world.deliver(pod("Pending", run="")).writes] == ["report"]
    assert world.deliver(pod("Running", run=None)).writes == []
    assert world.deliver(pod("Failed", run=None), deleted=True).writes == []
    assert [write.verb for write in world.deliver(pod(run="", uid="pod-2")).writes] == ["report"]


def test_a_report_has_one_id_for_each_run_pod_and_state(harness):
    def id_of(given):
        return harness(reactor).deliver(given).writes[0].name

    assert id_of(pod()) == id_of(pod(annotations={"edited": "yes"}))
    assert len({id_of(each) for each in (pod(), pod("Failed"), pod(run="run-2"), pod(uid="pod-2"))}) == 4


@pytest.mark.parametrize("last", ["RUNNING", "UNKNOWN", "SUCCEEDED", "FAILED", "STOPPED"])
def test_the_order_of_reports_does_not_matter(harness, last):
    steps = ["PENDING", "RUNNING", "UNKNOWN"]
    earlier = steps[: steps.index(last)] if last in steps else steps
    for order in itertools.permutations([*earlier, last]):
        world = harness(reactor)
        receive(world, *map(report, order))
        assert kept(world) == [("run-1", "pod-1", last)], order


def test_the_first_real_outcome_stands(harness):
    world = harness(reactor)
    receive(world, report("SUCCEEDED"), report("FAILED"), report("STOPPED"))
    assert kept(world) == [("run-1", "pod-1", "SUCCEEDED")]


def test_ids_that_would_join_to_the_same_text_stay_apart(harness):
    world = harness(reactor)
    receive(world, report(run_id="a/b", pod_uid="c"), report(run_id="a", pod_uid="b/c"))
    assert len(kept(world)) == 2


@pytest.mark.parametrize("field", ["job_id", "run_id", "queue", "job_set", "pod_uid", "state"])
@pytest.mark.parametrize("value", ["", " \n", None, 7, "x" * 513])
def test_a_bad_report_is_rejected_with_its_field(harness, field, value):
    world = harness(reactor)
    [result] = receive(world, report() | {field: value})
    assert result.outcome == "rejected"
    assert field in result.error
    assert kept(world) == []


def test_the_largest_valid_report_can_be_kept(harness):
    widest = "\x01"
    texts = ("job_id", "run_id", "queue", "job_set", "pod_uid", "namespace", "pod", "node", "cause")
    largest = report(
        **dict.fromkeys(texts, widest * reports.LONGEST_ID),
        message=widest * reports.LONGEST_MESSAGE,
        exit_codes=[{"container": widest * 63, "code": -(2**31)}] * reports.MOST_EXITS,
    )
    world = harness(reactor)
    assert [result.outcome for result in receive(world, largest)] == ["done"]
    assert len(kept(world)) == 1


def test_a_run_expires_after_its_last_change(harness):
    world = harness(reactor, settings={"keep": "1h"})
    receive(world, report("RUNNING"))
    world.advance(3000)
    world.deliver_emitted(REPORT_TYPE, report("FAILED"), id="later")
    world.advance(3000)
    assert kept(world) == [("run-1", "pod-1", "FAILED")]
    world.advance(601)
    assert kept(world) == []


def test_a_pod_that_is_stuck_terminating_fails_its_run_without_another_event(harness):
    def states(*results):
        return [(write.body["state"], write.body["cause"]) for result in results for write in result.writes]

    late = harness(reactor, now=datetime.datetime.fromisoformat(STUCK["now"]))
    assert states(late.deliver(STUCK["object"])) == [("FAILED", "StuckTerminating")]
    world = harness(reactor, now=datetime.datetime.fromisoformat("2024-09-25T11:01:30Z"))
    assert states(world.deliver(STUCK["object"]), *world.advance(59)) == [("RUNNING", "")]
    assert states(*world.advance(1)) == [("FAILED", "StuckTerminating")]
