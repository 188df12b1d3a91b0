"""How an attempt ends, and the one function that turns that into a record."""

import dataclasses
import math

import msgspec

from bus.model import errors
from bus.model.envelope import NewerFormat
from bus.model.settings import CoreSettings
from bus.model.stored import Record, Write

FREE_CONFLICTS = 5
DEATHS_ALLOWED = 3
LONGEST_RETRY = 300.0
LONGEST_TIMER = 100 * 365 * 86400.0
SUCCESSES = ("done", "again", "ignored")
WAITS = ("outage", "parked", "held", "upgrade")
OUTCOMES = (*SUCCESSES, *WAITS, "conflict", "failed", "dead")
_OUTCOME_OF_ERROR = (
    (errors.Reject, "rejected"),
    (errors.Conflict, "conflict"),
    (errors.Unavailable, "outage"),
    (errors.Forbidden, "parked"),
    (errors.Held, "held"),
    (NewerFormat, "upgrade"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Again:
    """Returned by a handler to run again after this many seconds, or sooner on a newer version."""

    after: float

    def __post_init__(self) -> None:
        if not isinstance(self.after, int | float) or not math.isfinite(self.after):
            raise TypeError(f"Again(after=...) takes a number of seconds, not {self.after!r}")


@dataclasses.dataclass
class Result:
    """What one run of a handler did. Its texts are masked."""

    outcome: str
    after: float | None = None
    error: str = ""
    traceback: str = ""
    explanation: str = ""
    writes: list[Write] = dataclasses.field(default_factory=list)
    requests: list[Write] = dataclasses.field(default_factory=list)
    trace_id: str = ""
    traceparent: str = ""


def outcome_of(error: BaseException) -> str:
    return next((outcome for kind, outcome in _OUTCOME_OF_ERROR if isinstance(error, kind)), "failed")


def settled(record: Record, result: Result, *, now: float, attempts: int, settings: CoreSettings) -> Record:
    """The record after an attempt: done, asleep until `due`, or with the outcome `dead`."""
    after = msgspec.structs.replace(
        record,
        holder="",
        deaths=0,
        due=0,
        at=now,
        outcome=result.outcome,
        explanation=result.error or result.explanation,
        trace_id=result.trace_id,
        traceparent="" if result.outcome in SUCCESSES else result.traceparent,
    )
    if result.outcome in SUCCESSES:
        after.attempts = after.conflicts = after.waits = 0
        after.first_failure = 0
        after.lettered = False
        after.done = result.outcome != "again"
        after.due = 0 if after.done else now + min(result.after or 0, LONGEST_TIMER)
    elif result.outcome == "conflict" and record.conflicts < FREE_CONFLICTS:
        after.conflicts += 1
        after.due = now
    elif result.outcome in ("conflict", "failed", "rejected"):
        after.attempts += 1
        after.first_failure = record.first_failure or now
        if result.outcome == "rejected" or after.attempts >= attempts:
            after.outcome, after.done, after.lettered = "dead", True, True
        else:
            after.due = now + _backoff(settings.retry, record.attempts, LONGEST_RETRY)
    else:
        after.waits += 1
        after.due = now + (result.after or _backoff(settings.retry, record.waits, settings.parked_retry))
    after.woken = after.woken and not after.done
    return after


def _backoff(first: float, repeats: int, longest: float) -> float:
    return min(first * 2.0 ** min(repeats, 30), longest)


def died(record: Record) -> Record:
    """The record after its holder vanished, perhaps between storing a dead letter and saying so."""
    return msgspec.structs.replace(record, holder="", deaths=record.deaths + 1, lettered=True, due=0)
