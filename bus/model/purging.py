"""What purging a dead letter means for its record: the replay or retry of that letter does not happen.

Other work on the same object, such as a newer version or a wake, is not the letter's, and stays.
"""

from msgspec.structs import replace

from bus.model import ticks
from bus.model.declarations import Route
from bus.model.outcomes import Outcome
from bus.model.stored import Record

_REPLAYED = "its dead letter was replayed"
"""The cause that `transitions.on_wake` gives a replay. That of its retries ends with it."""


def is_unfinished(record: Record) -> bool:
    """A schedule's record is never done, but may be waiting only for its next tick."""
    return not record.done and not (record.next_tick and record.due >= record.next_tick)


def is_for_letter(record: Record, route: Route, sequence: int) -> bool:
    """Whether the record's unfinished work is only that of its letter, whose event has this sequence."""
    if record.outcome == Outcome.DEAD or route.source.in_log:
        return True
    if not route.source.changes_of:
        return record.cause.endswith(_REPLAYED)
    return record.sequence == sequence and (record.cause.endswith(_REPLAYED) or not record.woken)


def needs_its_letter(record: Record | None, route: Route) -> bool:
    """Whether it awaits a replay that is void without its letter.

    A replay of a living object may have met a newer version, whose retries are then not the letter's.
    """
    if not record or record.holder or not record.lettered or not record.cause.endswith(_REPLAYED):
        return False
    may_be_newer = route.source.changes_of is not None
    return is_unfinished(record) and not (
        may_be_newer and not record.gone and (record.outcome or record.deaths)
    )


def on_purge(record: Record) -> Record:
    """A later change of the object, a wake or a tick runs the handler as usual."""
    given_up = replace(record, done=True, woken=False, due=0, outcome=Outcome.DEAD, brake="")
    return ticks.after_run(replace(given_up, explanation="its dead letter was purged"))
