"""All that differs between a handler of watched objects and one of emitted events."""

import abc
import functools
import zlib

import msgspec

from bus.handler.event import Event
from bus.jetstream.stream import Message
from bus.model import envelope, keys, relevance, stored
from bus.model.declarations import Declaration, Watch
from bus.model.keys import EventKey, ObjectKey, RecordKey
from bus.model.stored import Record
from bus.model.text import clip
from bus.model.transitions import Arrival
from bus.store.feeds import Feed, feeds_of
from bus.store.streams import Store

Identity = tuple[str, str | None, str, str]
"""The kind, namespace, name and uid under which work is shown."""


class Source(abc.ABC):
    watch_id = ""

    def __init__(self, store: Store, feed: Feed) -> None:
        self._store, self.route = store, feed.route
        self.records, self.version = feed.records, feed.version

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

    @abc.abstractmethod
    async def _stored(self, key: RecordKey, record: Record | None) -> Message | None: ...

    @abc.abstractmethod
    def arrival(self, sequence: int, checksum: int, body: bytes | None, record: Record | None) -> Arrival: ...

    @abc.abstractmethod
    def lane(self, key: RecordKey) -> tuple[str, str]:
        """Work in one lane is done in order, and lanes take turns."""

    @abc.abstractmethod
    def identity(self, key: RecordKey, event: Event | None) -> Identity:
        """There is no event if it was garbage."""


class WatchSource(Source):
    def __init__(self, store: Store, feed: Feed, watch: Watch) -> None:
        super().__init__(store, feed)
        self.watch_id, self._kind = watch.id, watch.kind

    async def _stored(self, key: RecordKey, record: Record | None) -> Message | None:
        return await self._store.events.latest(EventKey(self.watch_id, key.tail))

    def arrival(self, sequence: int, checksum: int, body: bytes | None, record: Record | None) -> Arrival:
        if not body:
            return Arrival(sequence, checksum, self.version)
        could_echo = record and record.own_versions and record.sequence != sequence
        return Arrival(
            sequence,
            checksum,
            self.version,
            resource_version_in(body) if could_echo else "",
            _fingerprint_of(self.route, body) if self.route.changes else "",
        )

    def lane(self, key: RecordKey) -> tuple[str, str]:
        return key.route, keys.namespace_token(key.tail)

    def identity(self, key: RecordKey, event: Event | None) -> Identity:
        namespace, name, uid = ObjectKey.parse(key.tail)
        # The key has only the start of a very long name.
        return self._kind, namespace, event.name if event and uid else name, uid


class EmittedSource(Source):
    async def _stored(self, key: RecordKey, record: Record | None) -> Message | None:
        found = await self._store.emitted.at(record.sequence) if record and record.sequence else None
        return found if found and envelope.receipt_key(found.data) == key.tail else None

    def arrival(self, sequence: int, checksum: int, body: bytes | None, record: Record | None) -> Arrival:
        # An emitted event never changes: under one key, another sequence is only a repeat.
        return Arrival(record.sequence if record and record.sequence else sequence, 0, "")

    def lane(self, key: RecordKey) -> tuple[str, str]:
        return key.route, ""

    def identity(self, key: RecordKey, event: Event | None) -> Identity:
        return self.route.emitted_type, None, clip(event.id, 256) if event else key.tail, ""


def sources_of(store: Store, declaration: Declaration) -> dict[str, Source]:
    """By the id of the route."""
    return {
        feed.route.id: WatchSource(store, feed, watch)
        if (watch := feed.route.watch)
        else EmittedSource(store, feed)
        for feed in feeds_of(store, declaration)
    }


# The next step of one event is worked out several times in a row.
_fingerprint_of = functools.lru_cache(maxsize=64)(relevance.fingerprint_of_event)


def checksum_of(message: Message) -> int:
    return zlib.crc32(message.data)


class _Metadata(msgspec.Struct, rename="camel"):
    resource_version: str


class _Object(msgspec.Struct):
    metadata: _Metadata


class _Event(msgspec.Struct):
    type: str
    data: _Object


def resource_version_in(body: bytes) -> str:
    """Empty for a deletion, which can carry the version of the last write."""
    event = stored.decode(body, _Event)
    return event.data.metadata.resource_version if event and event.type == envelope.CHANGED else ""
