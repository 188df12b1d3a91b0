"""What an attempt leaves behind besides its record: dead letters, the journal, logs and metrics."""

import contextlib
import time
from typing import Any

import msgspec

from bus.handler.attempt import Attempt
from bus.model.declarations import Declaration
from bus.model.errors import ApiError
from bus.model.keys import digest, journal_key, text_of
from bus.model.masking import masked
from bus.model.objects import decode_json
from bus.model.outcomes import OUTCOMES, SUCCESSES, Result
from bus.model.stored import DeadLetter, JournalEntry, Record
from bus.model.text import clip, timestamp
from bus.replica.delivery import Delivery
from bus.store.streams import Store
from bus.telemetry import metrics
from bus.telemetry.log import log

_LARGEST_EVENT_KEPT = 256 * 1024
_WRITES_PER_ENTRY = 20
_CLUSTER_VERBS = ("create", "update", "status", "delete", "report")


class Aftermath:
    def __init__(self, store: Store, declaration: Declaration) -> None:
        self._store, self._declaration, self._instance = store, declaration, declaration.instance
        # So that a rate sees the first failure.
        for outcome in OUTCOMES:
            metrics.outcomes.record(0, reactor=self._instance, outcome=outcome)

    async def bury(self, delivery: Delivery, attempt: Attempt, record: Record, result: Result) -> None:
        assert delivery.event
        kind, namespace, name, uid = _identity(delivery, attempt)
        letter = DeadLetter(
            id=digest(delivery.key.encode()),
            reactor=self._declaration.name,
            dry_run=self._declaration.dry_run,
            handler=delivery.route.handler,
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
            sequence=delivery.event.sequence,
            event=_kept(delivery.event.data, attempt),
        )
        await self._store.dead.put(delivery.key, msgspec.json.encode(letter))

    async def clear_letter(self, delivery: Delivery) -> None:
        # Reactors may not delete messages, so an empty one takes its place until the bridge sweeps.
        if (letter := await self._store.dead.last(delivery.key)) and letter.data:
            await self._store.dead.put(delivery.key, b"")

    async def tell(
        self, delivery: Delivery, attempt: Attempt, before: Record, after: Record, result: Result
    ) -> None:
        metrics.outcomes.record(reactor=self._instance, outcome=after.outcome)
        if after.outcome in SUCCESSES and before.outcome != "again" and not before.woken and delivery.event:
            metrics.event_to_done.record(time.time() - delivery.event.stored_at, reactor=self._instance)
        still_waiting = after.waits > 1 and before.outcome == after.outcome
        is_old_plan = after.plan and (after.plan, after.explanation) == (before.plan, before.explanation)
        has_written = any(write.verb != "wake" for write in result.writes)
        if (not has_written or is_old_plan) and (after.outcome in SUCCESSES or still_waiting):
            return
        kind, namespace, name, _ = identity = _identity(delivery, attempt)
        entry = attempt.guard.entry(after.outcome, after.explanation, result.writes[:_WRITES_PER_ENTRY])
        entry.object = entry.object or f"{kind} {'/'.join(filter(None, identity[1:3]))}"
        write_log = log.error if after.outcome == "dead" else log.warning if result.error else log.info
        write_log(
            "handled" if after.outcome in SUCCESSES else "not handled",
            reactor=entry.reactor,
            object=entry.object,
            outcome=after.outcome,
            explanation=after.explanation,
            writes=[f"{write.verb} {write.kind} {write.name}" for write in entry.writes],
            dry_run=entry.dry_run,
            trace_id=result.trace_id,
        )
        entries: dict[str, JournalEntry] = {}
        for write in result.writes:
            if write.verb in _CLUSTER_VERBS:
                key = journal_key(write.kind, write.namespace, write.name)
                entries.setdefault(key, attempt.guard.entry(after.outcome, after.explanation, []))
                entries[key].writes.append(msgspec.structs.replace(write, body=None))
        entries[journal_key(kind, namespace, name)] = entry
        # The journal explains; losing a line of it must not repeat the work.
        with contextlib.suppress(ApiError, ValueError):
            for key, each in entries.items():
                await self._store.journal.put(f"{key}.{self._instance}", msgspec.json.encode(each))


def _identity(delivery: Delivery, attempt: Attempt) -> tuple[str, str | None, str, str]:
    """From the subject, which is there even when the event is garbage."""
    if not delivery.route.watch:
        event_id = clip(attempt.sent.id, 256) if attempt.sent else delivery.tail
        return delivery.route.emitted_type, None, event_id, ""
    tokens = [text_of(part) for part in delivery.tail.split(".")]
    namespace, name, uid = tokens if len(tokens) == 3 else ("", delivery.tail, "")
    return delivery.route.watch.kind, namespace or None, name, uid


def _kept(data: bytes, attempt: Attempt) -> Any:
    if attempt.sent and len(data) <= _LARGEST_EVENT_KEPT:
        event = decode_json(data)
        return event | {"data": masked(event.get("data"))}
    return attempt.guard.scrub(clip(data.decode(errors="replace"), 4096))
