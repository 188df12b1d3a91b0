"""The shared cases, whose expectations are model-labelled, and ways to compare with them."""

import copy
import json
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path(__file__).parents[1] / "cases"
CASES = {
    case["name"]: case
    for file in ("termination.json", "termination-more.json")
    for case in json.loads((_FOLDER / file).read_text())
}
LONG_AFTER = datetime(2024, 9, 26, tzinfo=UTC)


# What Tekton v1.15.0 and kubelet 1.34.3 really left. It is moved to a day that is past on any clock.
_RECORDING = (_FOLDER / "tekton-recorded.json").read_text().replace("2026-12-25T", "2024-09-25T")
RECORDED = {case["name"]: case for case in json.loads(_RECORDING)}


class Due(NamedTuple):
    """A case's `right_outcome`, in a form that can be compared."""

    closed: tuple = ()
    """The container, exit code and reason of each entry that is closed."""
    pods: tuple = ()
    """What is done to each pod, in the case's order."""
    event: str | None = None


_SKIPPED, _CANCELLED = (("step-after", 1, "Skipped"),), (("sidecar-db", 1, "TaskRunCancelled"),)
DUE = {
    name: Due() for name, case in RECORDED.items() if case["right_outcome"].startswith("Nothing to do")
} | {
    "cancel-delete-refused": Due(_CANCELLED, ("delete",)),
    "cancel-sidecar": Due(_CANCELLED),
    "oom": Due(_SKIPPED, ("stop",)),
    "oom-retries": Due(_SKIPPED, ("stop", "stop")),
    "oom-sidecar": Due(_SKIPPED, ("stop",)),
    "sidecar-survives-nop": Due(pods=("stop",)),
    "sigkill": Due(event="StepsBlocked"),
    "timeout-delete-refused-pod-alive": Due(pods=("delete",)),
}


def recorded(name):
    """Fresh copies of a recorded TaskRun and its pods."""
    return copy.deepcopy((RECORDED[name]["taskrun"], RECORDED[name]["pods"]))


def closed_between(before, after):
    pairs = (
        pair
        for name in ("steps", "sidecars")
        for pair in zip(before.get(name, []), after.get(name, []), strict=True)
    )
    return tuple(
        (
            new["container"],
            new["terminated"]["exitCode"],
            new.get("terminationReason") or new["terminated"]["reason"],
        )
        for old, new in pairs
        if new != old
    )


def objects_of(name):
    """Fresh copies of a case's TaskRun and pod."""
    return copy.deepcopy((CASES[name]["taskrun"], CASES[name]["pod"]))


def now_of(name):
    return datetime.fromisoformat(CASES[name]["now"]) if "now" in CASES[name] else LONG_AFTER


def state_of(entry):
    states = [state for state in ("waiting", "running", "terminated") if state in entry]
    return "+".join(states) or None


def summary(status):
    steps = [
        {
            "name": step["name"],
            "state": state_of(step),
            "terminationReason": step.get("terminationReason"),
            "exitCode": step.get("terminated", {}).get("exitCode"),
        }
        for step in status.get("steps", [])
    ]
    return steps, [{"name": each["name"], "state": state_of(each)} for each in status.get("sidecars", [])]


def expected_summary(name):
    expect = CASES[name]["expect"]
    _, unchanged_sidecars = summary(CASES[name]["taskrun"]["status"])
    return expect["steps"], expect.get("sidecars", unchanged_sidecars)


def without_states(status):
    """All that a repair must leave as it is."""
    changing = ("waiting", "running", "terminated", "terminationReason")
    return status | {
        name: [{key: value for key, value in entry.items() if key not in changing} for entry in status[name]]
        for name in ("steps", "sidecars")
        if name in status
    }
