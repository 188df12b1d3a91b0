"""How an attempt can end."""

import dataclasses
import enum
import math

from bus.model import errors
from bus.model.envelope import NewerFormat
from bus.model.stored import PlannedWrite, Write


class Outcome(enum.StrEnum):
    DONE = "done"
    AGAIN = "again"
    IGNORED = "ignored"
    OUTAGE = "outage"
    PARKED = "parked"
    HELD = "held"
    UPGRADE = "upgrade"
    APPROVAL = "approval"
    """A destructive write waits for a person."""
    DENIED = "denied"
    CONFLICT = "conflict"
    FAILED = "failed"
    REJECTED = "rejected"
    """Only of a result: its record says `dead`."""
    SKIPPED = "skipped"
    """Only in the harness: no field changed that the handler wants."""
    DEAD = "dead"
    """Only of a record: there is a dead letter."""

    def __repr__(self) -> str:
        # Results appear in the reports of users' tests.
        return repr(self.value)


NOBODY_TO_WAKE = "it concerns no handled object"
"""The explanation of a relay that had nothing to do, which `why` leaves out."""
SUCCESSES = (Outcome.DONE, Outcome.AGAIN, Outcome.IGNORED)
WAITS = (Outcome.OUTAGE, Outcome.PARKED, Outcome.HELD, Outcome.UPGRADE)
"""Not the event's fault, so they spend no attempt (P5)."""
UNAPPROVED = (Outcome.APPROVAL, Outcome.DENIED)
"""These spend no attempt either, and are no sign of trouble."""
RECORDED = (*SUCCESSES, *WAITS, *UNAPPROVED, Outcome.CONFLICT, Outcome.FAILED, Outcome.DEAD)
_OUTCOME_OF_ERROR = (
    (errors.Reject, Outcome.REJECTED),
    (errors.Conflict, Outcome.CONFLICT),
    (errors.Unavailable, Outcome.OUTAGE),
    (errors.Forbidden, Outcome.PARKED),
    (errors.Held, Outcome.HELD),
    (NewerFormat, Outcome.UPGRADE),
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

    outcome: Outcome
    after: float | None = None
    error: str = ""
    traceback: str = ""
    explanation: str = ""
    writes: list[Write] = dataclasses.field(default_factory=list)
    requests: list[Write] = dataclasses.field(default_factory=list)
    trace_id: str = ""
    traceparent: str = ""
    can_pass: bool = False
    """The failure may end by itself (P13)."""
    lost_race: bool = False
    """The conflict was a `LostRace`."""
    own_versions: tuple[str, ...] = ()
    """Versions of the event's object that differ from the event only by the handler's own writes."""
    echo: str = ""
    """The id of the event that the last of them causes, if the handler does not want to run for it."""
    permitted: list[PlannedWrite] = dataclasses.field(default_factory=list, repr=False, compare=False)
    """Its destructive writes, with their ids."""
    unapproved: list[PlannedWrite] = dataclasses.field(default_factory=list, repr=False)
    saw_other_fields: bool = False
    """It read or wrote a version whose wanted fields are not the event's, so a return to these is news."""


def outcome_of(error: BaseException) -> Outcome:
    return next((outcome for kind, outcome in _OUTCOME_OF_ERROR if isinstance(error, kind)), Outcome.FAILED)
