"""How a replica gets the events of one route: from a watch, from the log, or from the clock."""

import abc
import contextlib
import dataclasses
import zlib

import msgspec

from bus.jetstream.stream import Message
from bus.model import causes, envelope, keys, relevance, stored, ticks
from bus.model.declarations import Declaration, Route
from bus.model.keys import EventKey, ObjectKey, RecordKey
from bus.model.sources import Scheduled
from bus.model.stored import Record, Wake
from bus.model.text import seconds_of
from bus.model.transitions import Arrival, Run, StoreRecord, debounced
from bus.store.events import Selected
from bus.store.streams import Store

_FINGERPRINTS_KEPT = 64


class Feed(abc.ABC):
    def __init__(self, store: Store, declaration: Declaration, route: Route) -> None:
        self._store, self._declaration, self.route = store, declaration, route
        self.records, (self.version, self._revision) = store.records_of(route), declaration.code_for(route)
        self.watch_id = route.watch.id if route.watch else ""

    async def latest(self, key: RecordKey, record: Record | None) -> Message | None:
        """The event that the handler should get now, as the stream's leader has it."""
        if found := await self._stored(key, record):
            return found
        # A replay can come long after its event was swept or has expired.
        is_replay = record and record.woken and record.lettered and not record.done
        letter = await self._store.dead.get(key) if is_replay else None
        if letter and isinstance(letter.event, dict):
            return Message("", letter.sequence, 0, msgspec.json.encode(letter.event))
        return None

    async def has_letter(self, key: RecordKey) -> bool:
        return await self._store.dead.get(key) is not None

    @abc.abstractmethod
    async def _stored(self, key: RecordKey, record: Record | None) -> Message | None: ...

    @abc.abstractmethod
    def arrival(self, sequence: int, checksum: int, body: bytes | None, record: Record | None) -> Arrival: ...

    def lane(self, key: RecordKey) -> tuple[str, str]:
        """Work in one lane is done in order, and lanes take turns."""
        return key.route, keys.namespace_token(key.tail)

    def takes(self, wake: Wake) -> bool:
        return not wake.tick

    def before_run(
        self, before: Record | None, record: Record, message: Message, now: float
    ) -> Run | StoreRecord:
        """What to do about a record that is due."""
        return Run(record)

    def explained(self, before: Record | None, record: Record, message: Message) -> Record:
        """The record of a run, with its cause."""
        return msgspec.structs.replace(record, cause=causes.of_any(record, "it arrived"))

    def for_attempt(self, key: RecordKey, record: Record, message: Message) -> Message:
        return message

    async def refusal(self, record: Record, now: float) -> str:
        """If anything, the run becomes a dead letter instead."""
        return ""

    def after_run(self, record: Record) -> Record:
        return record


class WatchFeed(Feed):
    def __init__(self, store: Store, declaration: Declaration, route: Route) -> None:
        super().__init__(store, declaration, route)
        self._fingerprints: dict[tuple[int, int], str] = {}

    def _fingerprint(self, sequence: int, checksum: int, body: bytes) -> str:
        """The next step of one event is worked out several times in a row. No body is kept for that."""
        kept = self._fingerprints
        if (sequence, checksum) not in kept:
            if len(kept) >= _FINGERPRINTS_KEPT:
                del kept[next(iter(kept))]
            kept[sequence, checksum] = relevance.fingerprint_of_event(self.route, body)
        return kept[sequence, checksum]

    async def _stored(self, key: RecordKey, record: Record | None) -> Message | None:
        return await self._store.events.latest(EventKey(self.watch_id, key.tail))

    def arrival(self, sequence: int, checksum: int, body: bytes | None, record: Record | None) -> Arrival:
        if not body:
            return Arrival(sequence, checksum, self.version, revision=self._revision)
        is_unrecorded = record and record.sequence != sequence
        could_echo = is_unrecorded and record and record.own_versions
        return Arrival(
            sequence,
            checksum,
            self.version,
            resource_version_in(body) if could_echo else "",
            self._fingerprint(sequence, checksum, body) if self.route.changes else "",
            self._revision,
            envelope.restated_in(body) if is_unrecorded else None,
        )

    def before_run(
        self, before: Record | None, record: Record, message: Message, now: float
    ) -> Run | StoreRecord:
        if not self.route.debounce:
            return Run(record)
        is_deletion = message.event_header.startswith(envelope.DELETED)
        waiting = debounced(record, self.route.debounce, now=now, is_deletion=is_deletion)
        if waiting.due <= now:
            return Run(waiting)
        # Once the record has this event, it no longer shows what was new about it.
        return StoreRecord(
            msgspec.structs.replace(waiting, cause=causes.of_object(before, record, message.data)[0])
        )

    def explained(self, before: Record | None, record: Record, message: Message) -> Record:
        cause, marks = causes.of_object(before, record, message.data)
        return msgspec.structs.replace(record, cause=cause, marks=marks)


class LogFeed(Feed):
    async def _stored(self, key: RecordKey, record: Record | None) -> Message | None:
        found = await self._store.emitted.at(record.sequence) if record and record.sequence else None
        return found if found and envelope.receipt_key(found.data) == key.tail else None

    def arrival(self, sequence: int, checksum: int, body: bytes | None, record: Record | None) -> Arrival:
        # An emitted event never changes: under one key, another sequence is only a repeat.
        return Arrival(record.sequence if record and record.sequence else sequence, 0, "")

    def lane(self, key: RecordKey) -> tuple[str, str]:
        return key.route, ""


class ScheduleFeed(WatchFeed):
    """One record for each of the watch's objects, or without a watch just one."""

    def __init__(self, store: Store, declaration: Declaration, route: Route, since: float) -> None:
        super().__init__(store, declaration, route)
        assert route.schedule
        self._schedule, self._since = route.schedule, since
        event = msgspec.json.encode(ticks.clock_event(declaration.name))
        self.own_event = None if self.watch_id else Message("", 1, 0, event)

    async def _stored(self, key: RecordKey, record: Record | None) -> Message | None:
        return self.own_event or await super()._stored(key, record)

    def arrival(self, sequence: int, checksum: int, body: bytes | None, record: Record | None) -> Arrival:
        if self.own_event:
            return Arrival(1, 0, "", "", ticks.FINGERPRINT)
        fingerprint = ticks.FINGERPRINT if body and _exists(body) else ""
        restates = envelope.restated_in(body) if body else None
        return Arrival(sequence, checksum, "", "", fingerprint, restates=restates)

    def takes(self, wake: Wake) -> bool:
        return wake.tick or wake.replay or wake.answered

    def before_run(
        self, before: Record | None, record: Record, message: Message, now: float
    ) -> Run | StoreRecord:
        by, after = (0.0, 0.0) if record.next_tick else self._selected(message)
        since = max(self._since, after)
        return ticks.before_run(record, self._schedule, now=now, since=since, doubted_until=by)

    def _selected(self, message: Message) -> Selected:
        """The event may be later than a tick that came while the reactor or the bridge was stopped."""
        if self.route.watch and not self.route.watch.can_be_left:
            event = stored.decode(message.data, _Event)
            if created_at := seconds_of(event and event.data.metadata.creation_timestamp):
                return Selected(at := min(message.stored_at, created_at), at)
        return Selected.of(message)

    def explained(self, before: Record | None, record: Record, message: Message) -> Record:
        return msgspec.structs.replace(record, cause=causes.of_any(record, "it is gone"))

    def for_attempt(self, key: RecordKey, record: Record, message: Message) -> Message:
        with contextlib.suppress(ValueError, envelope.NewerFormat):
            if record.tick:
                uid = ObjectKey.parse(key.tail).uid
                event = ticks.at_tick(envelope.decode(message.data), self.route, record.tick, uid)
                return dataclasses.replace(message, data=msgspec.json.encode(event), stored_at=record.tick)
        return message

    async def refusal(self, record: Record, now: float) -> str:
        too_late = ticks.why_too_late_unasked(record, self._schedule, now)
        if too_late and not await self._asks_a_person():
            return too_late
        return ticks.why_missed(record, self._schedule, now)

    async def _asks_a_person(self) -> bool:
        if self._declaration.ceiling is None:
            return self._declaration.requires_approval
        return bool(await self._store.control.ceiling_reached_at(self._declaration.name))

    def after_run(self, record: Record) -> Record:
        return ticks.after_run(record)


def feeds_of(store: Store, declaration: Declaration, scheduled_at: dict[str, float]) -> dict[str, Feed]:
    """By the id of the route."""

    def feed_of(route: Route) -> Feed:
        if isinstance(route.source, Scheduled):
            return ScheduleFeed(store, declaration, route, scheduled_at[route.id])
        return (LogFeed if route.source.in_log else WatchFeed)(store, declaration, route)

    return {route.id: feed_of(route) for route in declaration.routes}


def checksum_of(message: Message) -> int:
    return zlib.crc32(message.data)


class _Metadata(msgspec.Struct, rename="camel"):
    resource_version: str
    creation_timestamp: str | None = None


class _Object(msgspec.Struct):
    metadata: _Metadata


class _Event(msgspec.Struct):
    type: str
    data: _Object


class _Typed(msgspec.Struct):
    type: str


def _exists(body: bytes) -> bool:
    return (event := stored.decode(body, _Typed)) is not None and event.type == envelope.CHANGED


def resource_version_in(body: bytes) -> str:
    """Empty for a deletion, which can carry the version of the last write."""
    event = stored.decode(body, _Event)
    return event.data.metadata.resource_version if event and event.type == envelope.CHANGED else ""
