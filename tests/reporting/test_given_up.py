"""The thresholds are the defaults in Armada's config/executor/config.yaml."""

import pytest

from bus.model.objects import merged
from reactors.reporting.pods import report_of
from reactors.reporting.reactor import reactor
from tests.reporting.armada import pod

BEGAN = "2024-01-01T00:00:00Z"
MISSING = 'rpc error: code = NotFound desc = failed to pull and unpack image "shop:9": not found'
CANCELLED = ("STOPPED", "DeletionRequested")
FAILED, RETRIED = ("FAILED", "StuckStartingUp"), ("STOPPED", "StuckStartingUp")


def waiting(reason, message=""):
    return {"name": "main", "state": {"waiting": {"reason": reason, "message": message}}}


def init(ready=False):
    return {"name": "fetch", "ready": ready, "state": {"running": {"startedAt": BEGAN}}}


def requested(after, phase="Pending", spec=None, **status):
    mark = f"2024-01-01 01:{after // 60:02}:{after % 60:02}.25 +0100 CET m=+12.5"
    given = pod(phase, annotations={"deletion_requested": mark}, **status)
    return merged(
        given, {"metadata": {"creationTimestamp": BEGAN}, "spec": {"nodeName": "a", **(spec or {})}}
    )


@pytest.mark.parametrize(
    ("given", "expected", "fact"),
    [
        (requested(1, containerStatuses=[waiting("InvalidImageName", "https://x")]), FAILED, "https://x"),
        (requested(89, containerStatuses=[waiting("ErrImagePull", MISSING)]), CANCELLED, ""),
        (requested(91, containerStatuses=[waiting("ErrImagePull", MISSING)]), FAILED, "shop:9"),
        (requested(899, containerStatuses=[waiting("ImagePullBackOff")]), CANCELLED, ""),
        (requested(901, containerStatuses=[waiting("ImagePullBackOff")]), RETRIED, "ImagePullBackOff"),
        (requested(301, containerStatuses=[waiting("ContainerCreating")]), RETRIED, "main"),
        (requested(301, conditions=[{"lastTransitionTime": "2024-01-01T00:01:00Z"}]), CANCELLED, ""),
        (requested(301), RETRIED, "its node"),
        (requested(301, spec={"nodeName": None}), ("STOPPED", "Unschedulable"), "no node"),
        (requested(299, initContainerStatuses=[init()]), CANCELLED, ""),
        (requested(301, initContainerStatuses=[init()], containerStatuses=[waiting("")]), FAILED, "fetch"),
        (requested(301, initContainerStatuses=[init(ready=True)]), CANCELLED, ""),
        (requested(901, "Running", containerStatuses=[waiting("InvalidImageName")]), CANCELLED, ""),
        (pod("Pending", containerStatuses=[waiting("InvalidImageName")]), ("PENDING", ""), ""),
        (pod("Pending", annotations={"deletion_requested": "2024-19-01 00:00:00 +0000"}), CANCELLED, ""),
    ],
)
def test_a_pending_pod_is_judged_as_the_executor_did(given, expected, fact):
    report = report_of(given)
    assert ((report.state, report.cause), fact in report.message) == (expected, True)


@pytest.mark.parametrize(("after", "expected"), [(99, CANCELLED), (101, ("FAILED", "DeadlineExceeded"))])
def test_a_pod_that_outlives_its_deadline_fails_its_run(harness, after, expected):
    spec = {"activeDeadlineSeconds": 60, "terminationGracePeriodSeconds": 10}
    [write] = harness(reactor).deliver(requested(after, "Running", spec, startTime=BEGAN)).writes
    assert (write.body["state"], write.body["cause"]) == expected
