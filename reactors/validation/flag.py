"""Decides what an invalid job's status should say. Pure, and safe on a status of any shape."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from reactors._shared.conventions import timestamp
from reactors._shared.findings import Finding
from reactors.validation import trainjob
from reactors.validation.frameworks import MULTIKUEUE
from reactors.validation.place import Place

# A negative name, since kubectl prints the type of the last condition as the job's state.
CONDITION = "InvalidSpec"
EVENT_BYTES = 1000
CONDITION_BYTES = 16000
_TRAINJOB_CONDITIONS = 8  # its CRD refuses more


def is_over(job: dict[str, Any]) -> bool:
    has_ended = any(_holds(job, type_) for type_ in ("Succeeded", "Complete", "Failed"))
    return has_ended or bool(Place(job)["metadata"]["deletionTimestamp"])


def is_flagged(job: dict[str, Any]) -> bool:
    return any(condition["type"].text == CONDITION for condition in _conditions(job))


def summary(findings: Sequence[Finding], limit: int) -> str:
    """As many findings as fit in about `limit` bytes, one to a line, and a count of the rest."""
    lines: list[str] = []
    room = limit - 80
    for finding in findings:
        line = str(finding).encode(errors="replace")
        if lines and len(line) > room:
            lines.append(f"and {len(findings) - len(lines)} more; `kubereactor check` lists them all")
            break
        lines.append(line[:room].decode(errors="ignore"))
        room -= len(line) + 1
    return "\n".join(lines)


def status_patch(job: dict[str, Any], errors: Sequence[Finding], now: datetime) -> dict[str, Any] | None:
    """The fields of status to write, or None if it already says the right thing."""
    conditions = [condition.value for condition in _conditions(job)]
    ours = [index for index, condition in enumerate(_conditions(job)) if condition["type"].text == CONDITION]
    wanted = [condition.value for condition in _conditions(job) if condition["type"].text != CONDITION]
    is_trainjob = job["apiVersion"] == trainjob.API_VERSION
    spec = Place(job)["spec"]
    # MultiKueue copies the status from another cluster, and would undo each write.
    mirrored = (spec if is_trainjob else spec["runPolicy"])["managedBy"].text == MULTIKUEUE
    is_full = is_trainjob and len(wanted) >= _TRAINJOB_CONDITIONS
    if errors and not (_is_running(job) or mirrored or is_full):
        previous = conditions[ours[0]] if ours else {}
        condition = _condition(previous, errors, now)
        if is_trainjob:
            condition.pop("lastUpdateTime", None)  # its conditions are the standard ones, which lack it
        wanted.insert(ours[0] if ours else len(wanted), condition)
    if wanted == conditions:
        return None
    patch: dict[str, Any] = {"conditions": wanted}
    has_counts = not is_trainjob and job["apiVersion"] != "kubeflow.org/v1alpha2"
    if has_counts and not Place(job)["status"]["replicaStatuses"]:
        patch["replicaStatuses"] = {}  # the CRDs of training-operator 1.6 require it
    return patch


def _condition(previous: dict[str, Any], errors: Sequence[Finding], now: datetime) -> dict[str, Any]:
    verdict = {
        "type": CONDITION,
        "status": "True",
        "reason": CONDITION,
        "message": summary(errors, CONDITION_BYTES),
    }
    if previous | verdict == previous:
        return previous
    stamp = timestamp(now)
    since = previous.get("lastTransitionTime") if previous.get("status") == "True" else None
    return verdict | {"lastUpdateTime": stamp, "lastTransitionTime": since or stamp}


def _is_running(job: dict[str, Any]) -> bool:
    """A TrainJob has no such condition. Its `active` counts jobs whose pods cannot start, unlike `ready`."""
    counts = Place(job).at("status.jobsStatus.*.ready")
    return _holds(job, "Running") or any(count.integer for count in counts)


def _conditions(job: dict[str, Any]) -> Place:
    return Place(job)["status"]["conditions"]


def _holds(job: dict[str, Any], type_: str) -> bool:
    return any((item["type"].text, item["status"].text) == (type_, "True") for item in _conditions(job))
