"""Why Armada's executor has asked for the deletion of a pod that had not ended.

It marks a cancelled pod and one that it gives up alike. So the pod is judged as the executor's default checks
would have judged it at the time in that mark. Nothing is concluded before the executor has acted.
"""

import datetime
import re
from collections.abc import Iterator
from typing import Any

from reactors.reporting.reports import Verdict

Pod = dict[str, Any]

STUCK_AFTER = 30
"""Armada's `stuckTerminatingPodExpiry`, in seconds."""
# From its `pendingPodChecks`.
_PATIENCE, _PATIENCE_WITH_A_PULL, _PATIENCE_WITH_A_BAD_IMAGE = 300, 900, 90
_BAD_IMAGE = re.compile("failed to pull and unpack image|code = Unknown desc = Error response from daemon")
_GO_TIME = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)(?:\.\d+)? ([-+]\d{4})")


def verdict(pod: Pod, requested: str) -> Verdict | None:
    """`requested` is the annotation `deletion_requested`. None if the pod passed every check."""
    if not (found := _GO_TIME.match(requested)):
        return None
    try:
        then = datetime.datetime.fromisoformat(found[1] + found[2])
    except ValueError:
        return None
    spec, status = pod.get("spec") or {}, pod.get("status") or {}
    if (deadline := spec.get("activeDeadlineSeconds")) and status.get("startTime"):
        allowed = deadline + spec.get("terminationGracePeriodSeconds", 0) + STUCK_AFTER
        if _age(then, status["startTime"]) >= allowed:
            return Verdict("FAILED", "DeadlineExceeded", f"the pod outlived its deadline of {deadline}s")
    if (status.get("phase") or "Pending") not in ("Pending", "Unknown"):
        return None
    # A failure ends the job, and wins over what Armada would try again on another node.
    return min(_of_pending(pod, status, then), key=lambda each: each.state != "FAILED", default=None)


def _of_pending(pod: Pod, status: dict[str, Any], then: datetime.datetime) -> Iterator[Verdict]:
    inits = status.get("initContainerStatuses") or []
    containers = [*inits, *(status.get("containerStatuses") or ())]
    # A sidecar is ready while it runs, and an ordinary init container only once it has ended.
    running = [each["name"] for each in inits if _state(each, "running") and not each.get("ready")]
    started = [_state(each, key).get("startedAt") for each in inits for key in ("running", "terminated")]
    if running and _age(then, min(filter(None, started), default="")) >= _PATIENCE:
        message = f"the init containers did not end in {_PATIENCE}s, and {running[0]} is still running"
        yield Verdict("FAILED", "StuckStartingUp", message)
    changes = [pod["metadata"].get("creationTimestamp")]
    changes += (each.get("lastTransitionTime") for each in status.get("conditions") or ())
    changes += (_state(each, "running").get("startedAt") for each in containers)
    changes += (_state(each, "terminated").get("finishedAt") for each in containers)
    waited = _age(then, max(filter(None, changes), default=""))
    if waited >= _PATIENCE and not (pod.get("spec") or {}).get("nodeName"):
        yield Verdict("STOPPED", "Unschedulable", f"the pod got no node in {_PATIENCE}s")
    elif waited >= _PATIENCE and not containers:
        yield Verdict("STOPPED", "StuckStartingUp", f"its node said nothing of the pod for {_PATIENCE}s")
    for container in containers:
        if waiting := _state(container, "waiting"):
            reason, said = waiting.get("reason") or "", waiting.get("message") or ""
            message = f"{container['name']} is waiting ({reason})" + (f": {said}" if said else "")
            is_pulling = reason in ("ImagePullBackOff", "ErrImagePull")
            is_hopeless = is_pulling and waited >= _PATIENCE_WITH_A_BAD_IMAGE and _BAD_IMAGE.search(said)
            if reason == "InvalidImageName" or is_hopeless:
                yield Verdict("FAILED", "StuckStartingUp", message)
            elif waited >= (_PATIENCE_WITH_A_PULL if is_pulling else _PATIENCE):
                yield Verdict("STOPPED", "StuckStartingUp", message)


def _state(container: dict[str, Any], key: str) -> dict[str, Any]:
    return (container.get("state") or {}).get(key) or {}


def _age(then: datetime.datetime, since: str) -> float:
    return (then - datetime.datetime.fromisoformat(since)).total_seconds() if since else 0
