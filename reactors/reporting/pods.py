"""What an Armada pod says about its run."""

import datetime
from typing import Any

from reactors.reporting import given_up
from reactors.reporting.reports import LONGEST_ID, LONGEST_MESSAGE, MOST_EXITS, Exit, RunReport, Verdict

Pod = dict[str, Any]

JOB_LABEL = "armada_job_id"
FIELDS = [
    "spec.nodeName",
    "status.phase",
    "status.reason",
    "status.message",
    "status.conditions",
    "status.initContainerStatuses",
    "status.containerStatuses",
]
_IDS = {
    "job_id": ("labels", JOB_LABEL),
    "run_id": ("labels", "armada_job_run_id"),
    "queue": ("labels", "armada_queue_id"),
    "job_set": ("annotations", "armada_jobset_id"),
}
_STUCK = "the pod is stuck terminating: its node has not confirmed the deletion"


def is_armada(pod: Pod) -> bool:
    return JOB_LABEL in _metadata(pod, "labels")


def id_problems(pod: Pod) -> list[str]:
    problems = []
    for section, key in _IDS.values():
        value, path = _metadata(pod, section).get(key), f"metadata.{section}[{key}]"
        if value is None:
            problems.append(f"{path} is missing")
        elif not isinstance(value, str):
            problems.append(f"{path} is not text")
        elif not value.strip():
            problems.append(f"{path} is empty")
        elif len(value) > LONGEST_ID:
            problems.append(f"{path} is longer than {LONGEST_ID} characters")
    return problems


def seconds_until_stuck(pod: Pod, now: datetime.datetime) -> float | None:
    """None unless the pod is terminating. It is negative once Armada gives the pod up."""
    if not (due := pod["metadata"].get("deletionTimestamp")):
        return None
    # A pod's deletionTimestamp is the end of its grace period.
    return (datetime.datetime.fromisoformat(due) - now).total_seconds() + given_up.STUCK_AFTER


def may_have_outlived_deadline(pod: Pod) -> bool:
    """The fields that tell are not in `FIELDS`, since they matter to so few pods."""
    is_going = "deletion_requested" in _metadata(pod, "annotations")
    return is_going and _status(pod).get("phase") not in ("Succeeded", "Failed")


def with_deadline(pod: Pod, live: Pod) -> Pod:
    started = {"startTime": _status(live).get("startTime")}
    return pod | {"spec": live["spec"], "status": _status(pod) | started}


def report_of(
    pod: Pod, *, deleted: bool = False, inferred: bool = False, stuck: bool = False
) -> RunReport | None:
    """For a pod with no `id_problems`. None while its node is out of contact."""
    if not (verdict := _verdict(pod, deleted, inferred, stuck)):
        return None
    metadata = pod["metadata"]
    exits = [Exit(container=name, code=end.get("exitCode", 0)) for name, end in _ended(pod)]
    return RunReport(
        **{field: metadata[section][key] for field, (section, key) in _IDS.items()},
        pod_uid=metadata["uid"],
        namespace=metadata.get("namespace", ""),
        pod=metadata["name"],
        node=(pod.get("spec") or {}).get("nodeName") or "",
        state=verdict.state,
        cause=verdict.cause,
        message=verdict.message[:LONGEST_MESSAGE],
        # Failures first, so that they are not the ones cut off.
        exit_codes=sorted(exits, key=lambda each: not each.code)[:MOST_EXITS],
    )


def _verdict(pod: Pod, deleted: bool, inferred: bool, stuck: bool) -> Verdict | None:
    phase, annotations = _status(pod).get("phase") or "Pending", _metadata(pod, "annotations")
    if phase == "Succeeded":
        return Verdict("SUCCEEDED")
    preemption = _preemption(pod)
    # Armada also asks for the deletion of pods that failed by themselves, after marking them `Failed`.
    if "deletion_requested" in annotations and not (phase == "Failed" and "Failed" in annotations):
        if preemption:
            return Verdict("STOPPED", "Preempted", preemption)
        found = given_up.verdict(pod, str(annotations["deletion_requested"]))
        return found or Verdict("STOPPED", "DeletionRequested", "Armada asked for the pod's deletion")
    if phase == "Failed":
        return _failure(pod, preemption)
    if deleted and inferred:
        return Verdict("UNKNOWN", "Vanished", "the pod went away while nothing was watching")
    if deleted and preemption:
        return Verdict("FAILED", "Preempted", preemption)
    if deleted:
        return Verdict("FAILED", "Deleted", "the pod was deleted before it finished, and not by Armada")
    if stuck:
        cause = "Preempted" if preemption else "StuckTerminating"
        return Verdict("FAILED", cause, "; ".join(filter(None, (preemption, _STUCK))))
    return {"Pending": Verdict("PENDING"), "Running": Verdict("RUNNING")}.get(phase)


def _preemption(pod: Pod) -> str | None:
    """What there is to say about it, if the scheduler, the kubelet or Armada preempted the pod."""
    status = _status(pod)
    for condition in status.get("conditions") or ():
        facts = tuple(condition.get(key) for key in ("type", "status", "reason"))
        if facts == ("DisruptionTarget", "True", "PreemptionByScheduler"):
            return condition.get("message") or "the scheduler preempted the pod"
    if status.get("reason") == "Preempting":
        return status.get("message") or "the kubelet preempted the pod"
    return "Armada preempted the pod" if "reported_preempted" in _metadata(pod, "annotations") else None


def _failure(pod: Pod, preemption: str | None) -> Verdict:
    status, ended = _status(pod), _ended(pod)
    if status.get("reason") in ("Evicted", "DeadlineExceeded"):
        cause = status["reason"]
    elif preemption:
        return Verdict("FAILED", "Preempted", preemption)
    elif any(end.get("reason") == "OOMKilled" for _, end in ended):
        cause = "OOMKilled"
    else:
        cause = "AppError"
    exits = ", ".join(_exit_text(name, end) for name, end in ended if end.get("exitCode"))
    return Verdict("FAILED", cause, status.get("message") or exits)


def _exit_text(name: str, end: dict[str, Any]) -> str:
    """The facts that Armada gives: the container, its code, the runtime's reason and its last message."""
    text = f"{name} exited with {end['exitCode']}"
    text += f" ({end['reason']})" if end.get("reason") else ""
    return f"{text}: {said}" if (said := (end.get("message") or "").strip()) else text


def _ended(pod: Pod) -> list[tuple[str, dict[str, Any]]]:
    return [
        (container["name"], end)
        for field in ("initContainerStatuses", "containerStatuses")
        for container in _status(pod).get(field) or ()
        if (end := (container.get("state") or {}).get("terminated"))
    ]


def _status(pod: Pod) -> dict[str, Any]:
    return pod.get("status") or {}


def _metadata(pod: Pod, section: str) -> dict[str, Any]:
    return pod["metadata"].get(section) or {}
