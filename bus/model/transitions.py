"""Every change of a record, and what a replica does next about one. All of it is pure.

docs/internals/architecture.md draws the states.
"""

import random
from typing import NamedTuple

from msgspec.structs import replace

from bus.model.declarations import FORMAT
from bus.model.outcomes import SUCCESSES, UNAPPROVED, WAITS, Outcome, Result
from bus.model.settings import CoreSettings
from bus.model.stored import Record

FREE_CONFLICTS = 5
DEATHS_ALLOWED = 3
LONGEST_RETRY = 300.0
LONGEST_ASKED_RETRY = 3600.0
"""The most that an outside service's Retry-After can delay a retry."""
LONGEST_TIMER = 100 * 365 * 86400.0
WAKE_WAITS = 300.0
"""How long a wake waits for its object, which it can overtake while the bridge is listing that kind."""
LONGEST_BURST = 10
"""In units of a handler's `debounce`: the longest that it waits for an object to be quiet."""
REPLAYED = "its dead letter was replayed"
"""The cause of a replay. That of its retries ends with it."""
_RETRIES_UNTIL_A_CHANGE_RUNS = 5
"""In units of KUBEREACTOR_RETRY: the longest that a change of a failing object waits."""
_OWN_VERSIONS_KEPT = 20
_COMMAND_MAY_RUN = "an earlier attempt's command may still be running, so the next waits out its timeout"


class Arrival(NamedTuple):
    """The latest event that a replica knows of."""

    sequence: int
    checksum: int
    version: str
    """Of the reactor."""
    object_version: str = ""
    """Its resourceVersion, where that was looked up."""
    fingerprint: str = ""
    revision: int = 0
    restates: tuple[int, int] | None = None
    """The sequence and checksum of the event that this one replaced only to mask more of it."""

    def is_for_the_code_of(self, record: Record) -> bool:
        """A replica that is being replaced leaves alone what its successor has handled."""
        return self.version == record.version and self.revision <= record.revision

    def is_recorded_in(self, record: Record) -> bool:
        return record.sequence == self.sequence and record.checksum == self.checksum

    def seems_older_than(self, record: Record) -> bool:
        """Only the stream can say for sure, since one that was recreated counts from 1 again."""
        return record.sequence >= self.sequence and not self.is_recorded_in(record)

    def is_no_news(self, record: Record) -> bool:
        """Whether it only shows what the handler wrote before it failed, or edits that it does not want."""
        if self.restates == (record.sequence, record.checksum):
            return record.gone or self.is_for_the_code_of(record)
        is_unchanged = bool(self.fingerprint) and self.fingerprint == record.fingerprint
        is_known = is_unchanged or self.object_version in record.own_versions
        return is_known and self.is_for_the_code_of(record)


def on_arrival(record: Record | None, arrival: Arrival) -> Record:
    """The record itself if the event is no news. Otherwise the attempts start again."""
    if record is None:
        return _reopened(Record(format=FORMAT), arrival)
    if arrival.is_recorded_in(record) and (arrival.is_for_the_code_of(record) or record.gone):
        return record
    if arrival.is_no_news(record):
        # Its timer, retry or dead letter stays as it is.
        return replace(
            record,
            sequence=arrival.sequence,
            checksum=arrival.checksum,
            fingerprint=arrival.fingerprint,
            echo="",
        )
    return _reopened(record, arrival)


def on_echo(record: Record, sequence: int, checksum: int) -> Record:
    """The record as it counts once the event in `Record.echo` has come. It need not be stored."""
    return replace(record, sequence=sequence, checksum=checksum, echo="")


def _reopened(record: Record, arrival: Arrival) -> Record:
    return Record(
        format=FORMAT,
        sequence=arrival.sequence,
        checksum=arrival.checksum,
        version=arrival.version,
        revision=arrival.revision,
        fingerprint=arrival.fingerprint,
        due=record.not_before,
        not_before=record.not_before,
        command_until=record.command_until,
        burst_began=record.burst_began,
        failures=record.failures,
        wake=record.wake,
        woken=record.woken,
        lettered=record.lettered,
        planned=record.planned,
        marks=record.marks,
        written=record.written,
        # A wake that has yet to be acted on is still the cause.
        cause=record.cause if record.woken and not record.outcome else "",
        # A killer that was dead-lettered gets one more run, alone.
        deaths=min(record.deaths, DEATHS_ALLOWED - 1) if record.done else record.deaths,
    )


def replacing(before: Record | None, fresh: Record) -> Record:
    """`fresh`, with what earlier runs have left behind: a wake, a letter, a plan or a running command."""
    if not before:
        return fresh
    left = {name: getattr(before, name) for name in ("wake", "lettered", "planned", "command_until")}
    return replace(fresh, **left)


def on_wake(
    record: Record | None, wake: int, *, version: str, replay_of: int | None = None, cause: str = ""
) -> Record:
    """The record itself if it has taken this wake, or if the wake is for a deletion that is handled.

    `replay_of` is the sequence of the event in a dead letter that a person wants tried again.
    """
    is_replay = replay_of is not None
    if record is None:
        record = Record(format=FORMAT, sequence=replay_of or 0, version=version)
    elif record.wake == wake or (record.gone and record.done and not is_replay):
        return record
    sequence = record.sequence or replay_of or 0
    same = Arrival(sequence, record.checksum, record.version, "", record.fingerprint, record.revision)
    woken = _reopened(record, same)
    woken.wake, woken.woken, woken.gone = wake, True, record.gone
    woken.cause, woken.next_tick = REPLAYED if is_replay else cause, record.next_tick
    if is_replay:
        woken.tick, woken.is_debounced = record.tick, True
        woken.lettered, woken.due, woken.not_before, woken.failures = True, 0, 0, 0
    elif not record.done:
        # Otherwise a failing object that is woken often would never reach the dead letters.
        woken.attempts, woken.first_failure = record.attempts, record.first_failure
        woken.own_versions = record.own_versions
    return woken


def debounced(record: Record, seconds: float, *, now: float, is_deletion: bool) -> Record:
    """Puts off the run for an edit or a wake. Otherwise, as for a retry or a timer, it is the record itself.

    Nothing can follow a deletion, so that does not wait.
    """
    if not seconds or is_deletion or record.is_debounced or record.outcome:
        return record
    began = record.burst_began or now
    due = min(now + seconds, began + LONGEST_BURST * seconds)
    return replace(record, due=max(due, record.due), is_debounced=True, burst_began=began)


def on_answer(record: Record | None, now: float) -> Record | None:
    """A person has approved or denied a write. Unlike a wake, this does not show as `event.woken`."""
    return (
        replace(record, due=now) if record and record.outcome in UNAPPROVED and record.due > now else record
    )


def on_brake(record: Record | None, brake: str, now: float) -> Record | None:
    """The record as it counts for a replica with this `Record.brake`: a wait under another one is over.

    A denial holds under every brake. To run its handler again would repeat the rest of a tick or a webhook.
    """
    is_over = record and record.brake != brake and record.outcome != Outcome.DENIED
    return on_answer(record, now) if is_over else record


def on_emitted(receipt: Record | None, sequence: int) -> Record:
    """A repeat is not handled again, but its sequence is kept, or it would count as backlog for ever."""
    if receipt is None or not receipt.sequence:
        return Record(format=FORMAT, sequence=sequence)
    is_noted = sequence <= receipt.sequence if receipt.done else sequence == receipt.sequence
    return receipt if is_noted else replace(receipt, sequence=sequence)


def on_result(record: Record, result: Result, *, now: float, attempts: int, settings: CoreSettings) -> Record:
    """The record after an attempt: done, or asleep until `due`. With the outcome `dead` it needs a letter."""
    outcome = result.outcome
    after = replace(
        record,
        holder="",
        deaths=0,
        due=0,
        not_before=0,
        burst_began=0,
        started_at=0,
        at=now,
        outcome=outcome,
        explanation=result.error or result.explanation,
        trace_id=result.trace_id,
        fingerprint="" if result.saw_other_fields else record.fingerprint,
        wrote=result.own_versions[-1] if result.own_versions and outcome in SUCCESSES else "",
    )
    if outcome in SUCCESSES:
        after.attempts = after.conflicts = after.waits = after.failures = 0
        after.first_failure, after.traceparent, after.own_versions, after.lettered = 0, "", (), False
        after.done = outcome != Outcome.AGAIN
        after.due = 0 if after.done else now + min(result.after or 0, LONGEST_TIMER)
        after.echo = result.echo if after.done and after.fingerprint else ""
    else:
        after.traceparent = result.traceparent
        after.own_versions = (*record.own_versions, *result.own_versions)[-_OWN_VERSIONS_KEPT:]
        if result.lost_race:
            after.waits += 1
            after.due = now + _pause_after_a_race(record, settings.retry)
        elif outcome == Outcome.CONFLICT and record.conflicts < FREE_CONFLICTS:
            after.conflicts += 1
            after.due = now
        elif outcome in WAITS or outcome in UNAPPROVED:
            after.waits += 1
            after.due = now + (result.after or _backoff(settings.retry, record.waits, settings.parked_retry))
            after.not_before = min(after.due, now + settings.retry)
        else:
            _count_failure(after, result, now, attempts, settings.retry)
    if record.deaths >= DEATHS_ALLOWED:
        # No handler ran.
        after.deaths, after.attempts = record.deaths, record.attempts
    after.woken = after.woken and not after.done
    return after


def _count_failure(record: Record, result: Result, now: float, attempts: int, retry: float) -> None:
    pause = max(_backoff(retry, record.attempts, LONGEST_RETRY), min(result.after or 0, LONGEST_ASKED_RETRY))
    record.not_before = now + _backoff(retry, record.failures, _RETRIES_UNTIL_A_CHANGE_RUNS * retry)
    record.attempts += 1
    record.failures += 1
    record.first_failure = record.first_failure or now
    is_spent = result.outcome == Outcome.REJECTED or record.attempts >= attempts
    # An object that others keep changing never spends its attempts, and must show up all the same.
    if is_spent or record.failures >= attempts:
        record.outcome, record.lettered = Outcome.DEAD, True
    record.done = is_spent and not result.can_pass
    record.due = 0 if record.done else now + pause


def _pause_after_a_race(record: Record, retry: float) -> float:
    """Different for each record and each try, or those who lost together would collide again."""
    spread = random.Random(f"{record.sequence} {record.checksum} {record.at}").random()
    return _backoff(retry / 20, record.waits, _RETRIES_UNTIL_A_CHANGE_RUNS * retry) * spread


def _backoff(first: float, repeats: int, longest: float) -> float:
    return min(first * 2.0 ** min(repeats, 30), longest)


def on_turn(record: Record, now: float) -> Record:
    """The cap has room for held work. It is not a wake, which the handler would see as `event.woken`."""
    return replace(record, due=now)


def on_reload(record: Record, now: float) -> Record:
    """Under `dev`: work that was running, failing or dead-lettered is due at once, with all its attempts."""
    if not (record.holder or record.lettered or record.failures or record.waits or record.deaths):
        return record
    fresh = replace(record, attempts=0, failures=0, first_failure=0, waits=0, conflicts=0, deaths=0)
    return replace(fresh, holder="", done=False, due=now, not_before=0, started_at=0)


def on_death(record: Record) -> Record:
    """The record after its holder vanished, perhaps between storing a dead letter and saying so."""
    return replace(record, holder="", deaths=record.deaths + 1, lettered=True, due=0)


class Finish(NamedTuple):
    """Nothing is left to do."""


class Sleep(NamedTuple):
    until: float


class WaitForHolder(NamedTuple):
    """Another replica is running the handler. If the record has not changed by then, that replica is dead."""

    until: float


class Refresh(NamedTuple):
    """Ask the stream for the latest event."""


class StoreRecord(NamedTuple):
    """Store this record without running the handler."""

    record: Record


class Run(NamedTuple):
    """Take the lease in this record, and run the handler."""

    record: Record


Step = Finish | Sleep | WaitForHolder | Refresh | StoreRecord | Run


def next_step(
    record: Record | None,
    arrival: Arrival | None,
    *,
    checked: bool,
    has_body: bool,
    silence: float,
    process: str,
    now: float,
    settings: CoreSettings,
) -> Step:
    """What to do about one record (P3, P4).

    The record may be stale, since `StoreRecord` and `Run` are compare-and-set. So may the event, unless it is
    `checked`: read from the stream after this record was known. `silence` is how long the record has been
    known to be as it is.
    """
    if record is not None:
        if record.format > FORMAT:
            return Sleep(now + settings.parked_retry)
        if record.holder not in ("", process):
            if silence > settings.lease:
                return StoreRecord(on_death(record))
            return WaitForHolder(now + settings.lease - silence + settings.heartbeat / 20)
    if arrival is None:
        return _without_event(record, checked, now)
    if record is not None and arrival.seems_older_than(record) and not checked:
        return Refresh()
    wanted = on_arrival(record, arrival)
    if record is not None and wanted is not record and arrival.is_no_news(record):
        return StoreRecord(wanted)
    if wanted.done:
        return Finish()
    if wanted.due > now:
        return Sleep(wanted.due)
    if wanted.command_until > now:
        return StoreRecord(_waiting_for_command(wanted))
    return Run(wanted) if has_body else Refresh()


def _waiting_for_command(record: Record) -> Record:
    """Stored, so that the work counts as asleep and not as backlog, and says why."""
    told = record.explanation
    if _COMMAND_MAY_RUN not in told:
        told = f"{told}; {_COMMAND_MAY_RUN}" if told else _COMMAND_MAY_RUN
    return replace(record, holder="", due=record.command_until, explanation=told)


def awaits_first_event(record: Record) -> bool:
    """A schedule with new selectors has inherited it, and the bridge has yet to list the new watch."""
    return bool(record.next_tick and record.fingerprint and not record.sequence)


def _without_event(record: Record | None, checked: bool, now: float) -> Step:
    if record is None or record.done or awaits_first_event(record):
        return Finish()
    if record.due > now:
        return Sleep(record.due)
    if not checked:
        return Refresh()
    if record.woken and now < (patience := record.wake / 1e6 + WAKE_WAITS):
        return StoreRecord(replace(record, holder="", due=patience))
    # The event has expired or never came. Without a sequence, it is news if it does come.
    return StoreRecord(replace(record, holder="", done=True, woken=False, due=0, sequence=0, fingerprint=""))
