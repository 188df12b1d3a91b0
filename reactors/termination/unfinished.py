"""Notices runs that Tekton should have finished by now. They are only reported."""

from collections.abc import Iterator
from datetime import datetime

import durationpy
from pydantic import AwareDatetime, TypeAdapter, ValidationError

from reactors.termination.models import TaskRun, is_open
from reactors.termination.plan import Notice, Plan

_MOMENT: TypeAdapter[datetime] = TypeAdapter(AwareDatetime)


def watch_over(run: TaskRun, now: datetime, grace: float) -> Plan:
    troubles = [(notice, grace - age) for notice, age in (*_overdue(run, now), *_blocked(run, now))]
    return Plan(
        "not finished, so left to Tekton",
        notices=tuple(notice for notice, wait in troubles if wait <= 0),
        look_again=min((wait for _, wait in troubles if wait > 0), default=None),
    )


def _overdue(run: TaskRun, now: datetime) -> Iterator[tuple[Notice, float]]:
    """The notice, with the seconds since the time-out: negative while that lies ahead."""
    try:
        timeout = durationpy.from_str(run.spec.timeout).total_seconds()
    except (ValueError, OverflowError):
        return
    if timeout > 0 and run.status.start_time:
        message = (
            f"The run has no verdict after its timeout of {run.spec.timeout}. Check Tekton's controller."
        )
        yield Notice("RunOverdue", message), (now - run.status.start_time).total_seconds() - timeout


def _blocked(run: TaskRun, now: datetime) -> Iterator[tuple[Notice, float]]:
    """An entrypoint that was killed or never started leaves no message, and never lets the next step run."""
    started = run.status.start_time
    if run.has_breakpoints or started is None:
        return
    steps = run.status.steps
    last_open = max((index for index, step in enumerate(steps) if is_open(step)), default=0)
    for step in steps[:last_open]:
        ended = step.get("terminated") or {}
        # Before v0.57 no step has a terminationReason, and `onError: continue` shows only as Completed.
        if step.get("terminationReason") or not ended.get("exitCode") or ended.get("reason") == "Completed":
            continue
        died = _moment(ended.get("finishedAt")) or started
        # After a retry, the status shows the earlier attempt's steps until the new pod has containers.
        if run.status.retries_status and died <= started:
            continue
        how = f"{ended.get('reason') or 'no reason given'}, exit code {ended['exitCode']}"
        message = f"Step {step.get('name')} died ({how}), and later steps wait for it. Cancel the run."
        yield Notice("StepsBlocked", message), (now - max(died, started)).total_seconds()
        return


def _moment(value: object) -> datetime | None:
    try:
        return _MOMENT.validate_python(value)
    except ValidationError:
        return None
