"""The one place that turns a result into its record, dead letter, journal entry, log line and metric."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

import msgspec

from bus.attempt.run import Attempt
from bus.jetstream.stream import Message
from bus.model import envelope, verbs
from bus.model.declarations import Declaration
from bus.model.errors import ApiError, Held, Unavailable
from bus.model.keys import ObjectKey, RecordKey
from bus.model.outcomes import RECORDED, SUCCESSES, UNAPPROVED, Outcome, Result
from bus.model.stored import DeadLetter, JournalEntry, Record, Write
from bus.model.text import clip, object_title, timestamp
from bus.model.transitions import on_result
from bus.process.clock import Clock
from bus.replica.feeds import Feed
from bus.replica.lease import Lease, LeaseLost
from bus.replica.planning import Planning
from bus.store.dead_letters import letter_id
from bus.store.journal import Subject
from bus.store.records import Known
from bus.store.streams import Store
from bus.telemetry import metrics
from bus.telemetry.log import log

T = TypeVar("T")
_LARGEST_OBJECT_KEPT = 256 * 1024
_LONGEST_EXCERPT = 4096
_LARGEST_ESCAPE = len("\\u0000")
_WRITES_PER_ENTRY = 20


class EndedAttempt(NamedTuple):
    """An attempt that has ended."""

    key: RecordKey
    feed: Feed
    message: Message
    attempt: Attempt
    record: Record
    """As it was before the attempt."""


class AttemptReport(NamedTuple):
    handler: str
    object: str
    record: Record
    """As it is after the attempt."""
    result: Result


class Settlement:
    def __init__(
        self,
        store: Store,
        declaration: Declaration,
        attempts: int,
        clock: Clock,
        on_attempt: Callable[[AttemptReport], None] | None = None,
    ) -> None:
        self._on_attempt, self._planning = on_attempt, Planning(store, declaration, clock)
        self._store, self._declaration, self._attempts, self._clock = store, declaration, attempts, clock
        self.instance = declaration.instance
        # So that a rate sees the first failure.
        for outcome in RECORDED:
            metrics.outcomes.record(0, reactor=self.instance, outcome=outcome.value)
        metrics.journal_failures.record(0, reactor=self.instance)
        for verb in verbs.COUNTED:
            for counter in (metrics.writes, metrics.destructive_writes):
                counter.record(0, reactor=self.instance, verb=verb)

    async def settle(self, lease: Lease, ended: EndedAttempt, result: Result) -> Known:
        """The record is written last, so a crash on the way repeats the attempt and loses no dead letter."""
        before, event, dead = ended.record, ended.attempt.event, self._store.dead
        after = await self._planned(ended, result)
        if after.outcome == Outcome.DEAD:
            await ended.attempt.report_failure(result)
            letter = self._dead_letter(ended, after, result)
            try:
                await retry_during_outage(lambda: dead.put(ended.key, letter, lease.confirm))
            except Held as error:
                held = Result(Outcome.HELD, error=f"{error}. The cause: {result.error}")
                held.own_versions = result.own_versions
                after = msgspec.structs.replace(self._record_after(before, held), planned=after.planned)
        elif before.lettered and after.outcome in SUCCESSES:
            await retry_during_outage(lambda: dead.clear(ended.key, lease.confirm))
        after.gone = bool(event and (event.deleted or event.left))
        after.written = ended.attempt.fights.packed() if ended.attempt.fights else b""
        after.took = round(self._clock.monotonic() - lease.taken_at, 4)
        after = ended.feed.after_run(after)
        self._measure(ended, after, result)
        if self._on_attempt:
            self._on_attempt(AttemptReport(ended.feed.route.handler, _shown(ended), after, result))
        if _is_news(before, after, result, dry_run=self._declaration.dry_run):
            await self._report(ended, after, result)
        try:
            return await retry_during_outage(lambda: lease.end(after))
        except LeaseLost:
            if after.outcome == Outcome.DEAD:
                await retry_during_outage(lambda: dead.clear(ended.key, lambda: self._is_not_dead(ended)))
            raise

    async def _planned(self, ended: EndedAttempt, result: Result) -> Record:
        """The record after the attempt, once its plan is stored."""
        before, about = ended.record, (ended.feed.route.handler, _shown(ended))
        after = self._record_after(before, result)
        try:
            after.planned = await retry_during_outage(
                lambda: self._planning.update(ended.key, about, before, after, result)
            )
        except Held as error:
            return self._record_after(
                before, Result(Outcome.HELD, error=f"its plan cannot be stored: {error}")
            )
        return after

    async def _is_not_dead(self, ended: EndedAttempt) -> bool:
        """We may have stood still just before writing our letter, while a successor succeeded."""
        record = (await ended.feed.records.read(ended.key)).record
        return not record or not (record.outcome == Outcome.DEAD or record.holder)

    def _record_after(self, before: Record, result: Result) -> Record:
        settings = self._store.settings
        after = on_result(before, result, now=self._clock.now(), attempts=self._attempts, settings=settings)
        # A record that NATS refuses would run its handler for ever, as would a letter.
        after.explanation = clip(
            after.explanation, self._store.connection.largest_body // (2 * _LARGEST_ESCAPE)
        )
        after.brake = self._declaration.brake if result.unapproved else ""
        return after

    def _dead_letter(self, ended: EndedAttempt, record: Record, result: Result) -> DeadLetter:
        kind, namespace, name, uid = _identity(ended)
        return DeadLetter(
            id=letter_id(ended.key),
            reactor=self._declaration.name,
            dry_run=self._declaration.dry_run,
            handler=ended.feed.route.handler,
            kind=kind,
            namespace=namespace,
            name=name,
            uid=uid,
            cause=result.error,
            traceback=result.traceback,
            attempts=record.attempts,
            deaths=record.deaths,
            first_failure=timestamp(record.first_failure or record.at),
            last_failure=timestamp(record.at),
            trace_id=result.trace_id,
            sequence=ended.message.sequence,
            event=_kept(ended),
        )

    def _measure(self, ended: EndedAttempt, after: Record, result: Result) -> None:
        if not metrics.are_on():
            return
        before = ended.record
        for write in result.writes:
            if write.verb != "wake":
                metrics.writes.record(reactor=self.instance, verb=write.verb)
            if write.reason:
                metrics.destructive_writes.record(reactor=self.instance, verb=write.verb)
        metrics.outcomes.record(reactor=self.instance, outcome=str(after.outcome))
        if after.outcome in SUCCESSES and before.outcome != Outcome.AGAIN and not before.woken:
            metrics.event_to_done.record(after.at - ended.message.stored_at, reactor=self.instance)

    async def _report(self, ended: EndedAttempt, after: Record, result: Result) -> None:
        kind, namespace, name, _ = _identity(ended)
        shown = _shown(ended)
        own_writes = result.writes[:_WRITES_PER_ENTRY]
        write_log = log.error if after.outcome == Outcome.DEAD else log.warning if result.error else log.info
        write_log(
            "handled" if after.outcome in SUCCESSES else "not handled",
            reactor=self._declaration.name,
            object=shown,
            outcome=after.outcome,
            explanation=after.explanation,
            writes=[f"{write.verb} {write.kind} {write.name}" for write in own_writes],
            dry_run=self._declaration.dry_run,
            trace_id=result.trace_id,
        )
        writes: dict[Subject, list[Write]] = {}
        for write in result.writes:
            if verbs.named(write.verb).reaches == "cluster":
                writes.setdefault((write.kind, write.namespace, write.name), []).append(write)
        writes[kind, namespace, name] = own_writes
        for subject, each in writes.items():
            entry = JournalEntry(
                at=after.at,
                reactor=self._declaration.name,
                dry_run=self._declaration.dry_run,
                handler=ended.feed.route.handler,
                object=shown,
                outcome=after.outcome,
                explanation=after.explanation,
                writes=[msgspec.structs.replace(write, body=None) for write in each],
                trace_id=result.trace_id,
                cause=after.cause,
            )
            await self._journal(subject, entry)

    async def _journal(self, subject: Subject, entry: JournalEntry) -> None:
        """The journal only explains, so losing an entry must not repeat the work. The log takes its place."""
        try:
            await self._store.journal.add(subject, entry)
        except (ApiError, ValueError) as error:
            metrics.journal_failures.record(reactor=self.instance)
            log.error(
                "cannot write the journal",
                reactor=entry.reactor,
                object=entry.object,
                outcome=entry.outcome,
                writes=[f"{write.verb} {write.kind} {write.name}" for write in entry.writes],
                cause=str(error),
                trace_id=entry.trace_id,
            )


def _identity(ended: EndedAttempt) -> tuple[str, str | None, str, str]:
    """The kind, namespace, name and uid. There is no event if it was garbage."""
    event, uid = ended.attempt.event, ObjectKey.parse(ended.key.tail).uid
    kind, namespace, name = ended.feed.route.source.identity(ended.key.tail, event.id if event else "")
    # The key has only the start of a very long name.
    return kind, namespace, event.name if event and uid else name, uid


def _shown(ended: EndedAttempt) -> str:
    return ended.attempt.subject or object_title(*_identity(ended)[:3])


def _is_news(before: Record, after: Record, result: Result, *, dry_run: bool) -> bool:
    """A new write is, and so is any failure but a wait that merely goes on."""
    is_old_plan = dry_run and after.planned and after.planned == before.planned
    if not is_old_plan and any(write.verb != "wake" for write in result.writes):
        return True
    if after.outcome in UNAPPROVED and after.planned == before.planned and not before.outcome:
        return False
    return after.outcome not in SUCCESSES and not (after.waits > 1 and before.outcome == after.outcome)


def _kept(ended: EndedAttempt) -> Any:
    """As it was sent, so that a replay gets the same. Whatever shows a letter masks its event."""
    data, attempt = ended.message.data, ended.attempt
    # An object can be read again, but a payload has no other source.
    if attempt.sent and (len(data) <= _LARGEST_OBJECT_KEPT or not ended.feed.route.watch):
        return envelope.as_kept(data)
    return attempt.scrub.clipped(data.decode(errors="replace"), _LONGEST_EXCERPT)


async def retry_during_outage(write: Callable[[], Awaitable[T]]) -> T:
    """Waits out an outage. An outcome that is never written would count as a death (P5)."""
    while True:
        try:
            return await write()
        except Unavailable:
            await asyncio.sleep(0.2)
