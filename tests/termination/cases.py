"""The shared cases, whose expectations are model-labelled, and ways to compare with them."""

import copy
import json
from datetime import UTC, datetime
from pathlib import Path

CASES = {
    case["name"]: case
    for case in json.loads((Path(__file__).parents[1] / "cases" / "termination.json").read_text())
}
LONG_AFTER = datetime(2024, 9, 26, tzinfo=UTC)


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
