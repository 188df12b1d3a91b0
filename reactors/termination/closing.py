"""Gives each open step and sidecar of a finished run its outcome. Closed entries are never touched."""

import re
from datetime import datetime

from reactors._shared.conventions import timestamp
from reactors.termination import messages
from reactors.termination.models import KILL_REASONS, Entry, Pod, TaskRun, is_open

INFERRED = "Inferred by kubereactor"


def close_steps(run: TaskRun, pod: Pod | None, *, may_infer: bool) -> tuple[Entry, ...]:
    steps: list[Entry] = []
    for step in run.status.steps:
        if not is_open(step):
            steps.append(step)
        elif real := _real_exit(step, "step", pod):
            steps.append(_from_container(step, real))
        elif not may_infer or run.succeeded:
            steps.append(step)
        elif run.verdict.reason not in KILL_REASONS and any(map(_really_failed, steps)):
            steps.append(_inferred(step, "step", run, "Error") | {"terminationReason": "Skipped"})
        else:
            steps.append(_inferred(step, "step", run, _cause(run)) | {"terminationReason": _cause(run)})
    return tuple(steps)


def close_sidecars(run: TaskRun, pod: Pod | None, *, may_infer: bool) -> tuple[Entry, ...]:
    def close(sidecar: Entry) -> Entry:
        if real := _real_exit(sidecar, "sidecar", pod):
            return _closed(sidecar, real)
        return _inferred(sidecar, "sidecar", run, _cause(run)) if may_infer and not run.succeeded else sidecar

    return tuple(close(sidecar) if is_open(sidecar) else sidecar for sidecar in run.status.sidecars)


def _cause(run: TaskRun) -> str:
    return run.verdict.reason or "Failed"


def _real_exit(entry: Entry, role: str, pod: Pod | None) -> Entry | None:
    return pod.exit_of(entry.get("container") or f"{role}-{entry.get('name')}") if pod else None


def _closed(entry: Entry, terminated: Entry) -> Entry:
    kept = {key: value for key, value in entry.items() if key not in ("running", "waiting")}
    return kept | {"terminated": {key: value for key, value in terminated.items() if value not in (None, "")}}


def _from_container(step: Entry, real: Entry) -> Entry:
    internal, message = messages.split(real.get("message") or "")
    terminated = real | {"message": message}
    reason = real.get("reason")
    # Under `onError: continue` the container exits 0, and the message holds the step's own code.
    if re.fullmatch(r"-?[0-9]{1,9}", internal.get("ExitCode", "")):
        terminated["exitCode"] = int(internal["ExitCode"])
        reason = "Continued"
    reason = internal.get("Reason") or reason
    return _closed(step, terminated) | ({"terminationReason": reason} if reason else {})


def _really_failed(step: Entry) -> bool:
    ended = step.get("terminated") or {}
    if str(ended.get("message")).startswith(INFERRED):
        return False
    return ended.get("reason") == "OOMKilled" or bool(
        ended.get("exitCode") and ended.get("reason") != "Completed"
    )


def _inferred(entry: Entry, role: str, run: TaskRun, reason: str) -> Entry:
    where = f" in pod {run.status.pod_name}" if run.status.pod_name else ""
    message = f"{INFERRED}: {role} {entry.get('name')}{where} was open when the run ended ({_cause(run)})."
    if waiting := (entry.get("waiting") or {}).get("message"):
        message += f" It was waiting: {waiting}"
    started = (entry.get("running") or {}).get("startedAt") or _timestamp(run.metadata.creation_timestamp)
    times = {"startedAt": started, "finishedAt": _timestamp(run.ended_at)}
    return _closed(entry, {"exitCode": 1, "reason": reason, "message": message, **times})


def _timestamp(moment: datetime | None) -> str | None:
    return timestamp(moment) if moment else None
