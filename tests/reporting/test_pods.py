import pytest

from reactors.reporting.pods import id_problems, report_of
from tests.reporting.armada import exited, pod

REQUESTED = {"deletion_requested": "2024-01-01 00:00:00 +0000 UTC"}
SEEN, INFERRED = {"deleted": True}, {"deleted": True, "inferred": True}
OOM = [exited("main", 137, "OOMKilled")]
VICTIM = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
BY_ARMADA = REQUESTED | {"reported_preempted": "x", "Failed": "x"}


@pytest.mark.parametrize(
    ("given", "how", "state", "cause"),
    [
        (pod("Pending"), {}, "PENDING", ""),
        (pod() | {"status": None}, {}, "PENDING", ""),
        (pod("Running"), {}, "RUNNING", ""),
        (pod("Succeeded"), {}, "SUCCEEDED", ""),
        (pod("Failed"), {}, "FAILED", "AppError"),
        (pod("Failed", containerStatuses=OOM), {}, "FAILED", "OOMKilled"),
        (pod("Failed", initContainerStatuses=OOM), {}, "FAILED", "OOMKilled"),
        (pod("Failed", reason="Evicted", containerStatuses=OOM), {}, "FAILED", "Evicted"),
        (pod("Failed", reason="DeadlineExceeded", containerStatuses=OOM), {}, "FAILED", "DeadlineExceeded"),
        (pod("Running", annotations=REQUESTED), {}, "STOPPED", "DeletionRequested"),
        (pod("Failed", annotations=REQUESTED), SEEN, "STOPPED", "DeletionRequested"),
        (pod("Failed", annotations=REQUESTED | {"Failed": "x"}), SEEN, "FAILED", "AppError"),
        (pod("Succeeded", annotations=REQUESTED), SEEN, "SUCCEEDED", ""),
        (pod("Failed", conditions=[VICTIM], containerStatuses=OOM), {}, "FAILED", "Preempted"),
        (pod("Failed", conditions=[VICTIM | {"status": "False"}]), {}, "FAILED", "AppError"),
        (pod("Failed", conditions=[VICTIM | {"reason": "DeletionByPodGC"}]), {}, "FAILED", "AppError"),
        (pod("Failed", reason="Preempting"), {}, "FAILED", "Preempted"),
        (pod("Failed", annotations=BY_ARMADA), SEEN, "FAILED", "Preempted"),
        (pod("Running", annotations=BY_ARMADA), {}, "STOPPED", "Preempted"),
        (pod("Running", conditions=[VICTIM]), {}, "RUNNING", ""),
        (pod("Running", conditions=[VICTIM]), SEEN, "FAILED", "Preempted"),
        (pod("Running", conditions=[VICTIM]), INFERRED, "UNKNOWN", "Vanished"),
        (pod("Succeeded", conditions=[VICTIM]), SEEN, "SUCCEEDED", ""),
        (pod("Running"), {"stuck": True}, "FAILED", "StuckTerminating"),
        (pod("Unknown"), {"stuck": True}, "FAILED", "StuckTerminating"),
        (pod("Running", conditions=[VICTIM]), {"stuck": True}, "FAILED", "Preempted"),
        (pod("Running", annotations=REQUESTED), {"stuck": True}, "STOPPED", "DeletionRequested"),
        (pod("Succeeded"), {"stuck": True}, "SUCCEEDED", ""),
        (pod("Running"), SEEN, "FAILED", "Deleted"),
        (pod("Unknown"), SEEN, "FAILED", "Deleted"),
        (pod("Running"), INFERRED, "UNKNOWN", "Vanished"),
        (pod("Pending"), INFERRED, "UNKNOWN", "Vanished"),
        (pod("Succeeded"), INFERRED, "SUCCEEDED", ""),
        (pod("Failed", containerStatuses=OOM), INFERRED, "FAILED", "OOMKilled"),
    ],
)
def test_state_and_cause(given, how, state, cause):
    report = report_of(given, **how)
    assert (report.state, report.cause) == (state, cause)


def test_a_pod_out_of_contact_has_no_report():
    assert report_of(pod("Unknown")) is None


def test_the_message_is_the_pods_own_or_else_the_failed_exits():
    containers = [exited("side", 0), exited("main", 3), {"name": "slow", "state": {"running": {}}}]
    assert report_of(pod("Failed", containerStatuses=containers)).message == "main exited with 3 (Error)"
    containers[1]["state"]["terminated"]["message"] = "no such table\n"
    said = report_of(pod("Failed", containerStatuses=containers)).message
    assert said == "main exited with 3 (Error): no such table"
    assert report_of(pod("Failed", containerStatuses=containers, message="no disk")).message == "no disk"


def test_a_huge_pod_still_makes_a_valid_report_that_keeps_the_failure():
    containers = [*(exited(f"c{number}", 0) for number in range(100)), exited("last", 9)]
    report = report_of(pod("Failed", containerStatuses=containers, message="é" * 100_000))
    assert (report.exit_codes[0].container, report.exit_codes[0].code) == ("last", 9)


@pytest.mark.parametrize(("value", "problem"), [(" ", "empty"), ("x" * 513, "longer than"), (7, "not text")])
def test_an_unusable_job_set_is_named(value, problem):
    [found] = id_problems(pod(annotations={"armada_jobset_id": value}))
    assert found.startswith(f"metadata.annotations[armada_jobset_id] is {problem}")
