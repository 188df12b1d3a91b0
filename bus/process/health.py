"""What the probes report. Loops beat during an outage too, so only a stuck process fails liveness."""

import time

# Readers go through copies, since a standalone process writes these from two threads.
_deadlines: dict[str, float] = {}
_problems: dict[str, str] = {}
_polled_at: dict[str, float] = {}
_POLLED_WITHIN, _MOST_POLLED = 600.0, 200


def beat(loop: str, *, next_within: float) -> None:
    _deadlines[loop] = time.monotonic() + next_within


def retire(loop: str) -> None:
    _deadlines.pop(loop, None)
    _problems.pop(loop, None)


def set_problem(part: str, problem: str) -> bool:
    """An empty problem means that the part works. Returns whether this is news."""
    changed = _problems.get(part, "") != problem
    _problems[part] = problem
    return changed


def note_autoscaler(reactor: str) -> None:
    """It has asked whether the reactor has work, and so will start a replica when there is some."""
    _polled_at.pop(reactor, None)
    _polled_at[reactor] = time.monotonic()
    if len(_polled_at) > _MOST_POLLED:
        del _polled_at[next(iter(_polled_at))]


def autoscaled() -> list[str]:
    return [reactor for reactor, at in _polled_at.copy().items() if time.monotonic() - at < _POLLED_WITHIN]


def stuck() -> list[str]:
    now = time.monotonic()
    return [f"{loop}: no progress" for loop, deadline in _deadlines.copy().items() if deadline < now]


def problems() -> list[str]:
    return stuck() + [f"{part}: {problem}" for part, problem in _problems.copy().items() if problem]
