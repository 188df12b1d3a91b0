"""Gives each open step and sidecar of a finished run its outcome. Closed entries are never touched."""

import re
from datetime import datetime

from reactors._shared.conventions import timestamp
from reactors.termination import messages
from reactors.termination.models import KILL_REASONS, Entry, Pod, TaskRun, is_open

INFERRED = "Inferred by kubereactor"
_STOPPED_BY_TEKTON = "Sidecar container successfully stopped by nop image"
# What the entrypoint, a Go program, exits with when it is stopped while it waits for its turn.
_STOPPED_WHILE_WAITING = 2


def close_steps(run: TaskRun, pod: Pod | None, *, may_infer: bool) -> tuple[Entry, ...]:
    steps: list[Entry] = []
    follows_failure = False
    for step in run.status.steps:
        steps.append(_close_step(step, run, pod, may_infer, follows_failure) if is_open(step) else step)
        follows_failure = follows_failure or _really_failed(steps[-1])
    return tuple(steps)


def _close_step(step: Entry, run: TaskRun, pod: Pod | None, may_infer: bool, follows_failure: bool) -> Entry:
    container = pod.container(_container_of(step, "step")) if pod else None
    if pod and container and (real := container.state.terminated):
        if run.succeeded or not _never_ran(real, pod, follows_failure):
            return _from_container(step, real)
    elif not may_infer or run.succeeded:
        return step
    if follows_failure and run.verdict.reason not in KILL_REASONS:
        return _inferred(step, "step", run, "Error") | {"terminationReason": "Skipped"}
    return _inferred(step, "step", run, _cause(run)) | {"terminationReason": _cause(run)}


def _never_ran(real: Entry, pod: Pod, follows_failure: bool) -> bool:
    """The container was killed while it waited for its turn, so its exit says nothing of the step."""
    internal, _ = messages.split(real.get("message") or "")
    if internal or real.get("reason") not in ("Error", "ContainerStatusUnknown"):
        return False
    return follows_failure or (pod.told_to_stop and real.get("exitCode") == _STOPPED_WHILE_WAITING)


def close_sidecars(run: TaskRun, pod: Pod | None, *, pod_is_over: bool) -> tuple[Entry, ...]:
    """`pod_is_over`: it has exited, is being deleted or is gone, so nothing in it will go on running."""

    def close(sidecar: Entry) -> Entry:
        if pod and (ended := _end_of_sidecar(sidecar, pod, pod_is_over)):
            return _closed(sidecar, ended)
        if pod_is_over and not run.succeeded:
            return _inferred(sidecar, "sidecar", run, _cause(run))
        return sidecar

    return tuple(close(sidecar) if is_open(sidecar) else sidecar for sidecar in run.status.sidecars)


def _end_of_sidecar(sidecar: Entry, pod: Pod, pod_is_over: bool) -> Entry | None:
    name = _container_of(sidecar, "sidecar")
    if native := pod.init_container(name):
        # The kubelet restarts a native sidecar for as long as its pod lives.
        return native.state.terminated if pod_is_over else None
    container = pod.container(name)
    if container is None or (container.state.running is not None and not pod_is_over):
        return None
    # Any other sidecar restarts only when Tekton swaps in its nop image. `state` is then that image's,
    # and usually 128/StartError, since it lacks the sidecar's command.
    if last := container.last_state.terminated:
        kept = {key: last.get(key) for key in ("exitCode", "startedAt", "finishedAt", "containerID")}
        return kept | {"reason": "Completed", "message": _STOPPED_BY_TEKTON}
    if container.restart_count:
        return {
            "exitCode": 0,
            "reason": "Completed",
            "message": f"{INFERRED}: Tekton stopped the sidecar, and the pod no longer has its exit code.",
            "startedAt": (sidecar.get("running") or {}).get("startedAt"),
            "finishedAt": (container.state.terminated or {}).get("finishedAt"),
        }
    return container.state.terminated


def _cause(run: TaskRun) -> str:
    return run.verdict.reason or "Failed"


def _container_of(entry: Entry, role: str) -> str:
    return entry.get("container") or f"{role}-{entry.get('name')}"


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
    """Its own failure, not one that we inferred, keeps later steps from running."""
    ended = step.get("terminated") or {}
    is_forgiven = ended.get("reason") == "Completed" or step.get("terminationReason") == "Continued"
    return (
        bool(ended.get("exitCode")) and not is_forgiven and not str(ended.get("message")).startswith(INFERRED)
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
