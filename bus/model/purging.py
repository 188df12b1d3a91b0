"""What purging a dead letter means for its record: the replay or retry of that letter does not happen.

Other work on the same object, such as a newer version or a wake, is not the letter's, and stays.
"""

from msgspec.structs import replace

from bus.model import ticks, transitions
from bus.model.declarations import Route
from bus.model.outcomes import Outcome
from bus.model.stored import Record


def is_unfinished(record: Record) -> bool:
    """A schedule's record is never done, but may be waiting only for its next tick."""
    return not record.done and not (record.next_tick and record.due >= record.next_tick)


def is_for_letter(record: Record, route: Route, sequence: int) -> bool:
    """Whether the record's unfinished work is only that of its letter, whose event has this sequence."""
    if record.outcome == Outcome.DEAD or route.source.in_log:
        return True
    if not route.source.changes_of:
        return record.cause.endswith(transitions.REPLAYED)
    return record.sequence == sequence and (record.cause.endswith(transitions.REPLAYED) or not record.woken)


def needs_its_letter(record: Record | None, route: Route) -> bool:
    """Whether it awaits a replay that is void without its letter.

    A replay of a living object may have met a newer version, whose retries are then not the letter's.
    """
    if not record or record.holder or not record.lettered or not record.cause.endswith(transitions.REPLAYED):
        return False
    may_be_newer = route.source.changes_of is not None
    return is_unfinished(record) and not (
        may_be_newer and not record.gone and (record.outcome or record.deaths)
    )


def on_void_replay(record: Record | None, wake: int, *, route: Route) -> Record | None:
    """For a replay that arrives after its letter has gone. The record's timer or retry stays as it is.

    If a success cleared the letter, it counts as a wake, since `Inbox.put` lets it stand for later ones.
    """
    if not record or not route.watch or route.schedule or (record.lettered and not record.holder):
        return record
    return transitions.on_wake(record, wake, version=record.version, cause="a replay was asked for")


def on_purge(record: Record) -> Record:
    """A later change of the object, a wake or a tick runs the handler as usual."""
    given_up = replace(record, done=True, woken=False, due=0, outcome=Outcome.DEAD, brake="")
    return ticks.after_run(replace(given_up, explanation="its dead letter was purged"))
