"""Notices runs that Tekton should have finished by now. They are only reported."""

from collections.abc import Iterator
from datetime import datetime

import durationpy
from pydantic import AwareDatetime, TypeAdapter, ValidationError

from reactors.termination.models import TaskRun, is_open
from reactors.termination.plan import Notice, Plan

_MOMENT: TypeAdapter[datetime] = TypeAdapter(AwareDatetime)
_SIGKILL_EXIT = 137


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
    """A killed entrypoint leaves no message, and never tells the next step to start."""
    if run.has_breakpoints:
        return
    for index, step in enumerate(run.status.steps):
        ended = step.get("terminated") or {}
        killed = ended.get("exitCode") == _SIGKILL_EXIT and not step.get("terminationReason")
        if killed and any(map(is_open, run.status.steps[index + 1 :])):
            try:
                killed_at = _MOMENT.validate_python(ended.get("finishedAt"))
            except ValidationError:
                continue
            message = f"Step {step.get('name')} was killed, and later steps wait for it. Cancel the run."
            yield Notice("StepsBlocked", message), (now - killed_at).total_seconds()
