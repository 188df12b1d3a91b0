"""The latest state of each watched object, and the log of emitted events."""

import array
import collections
import contextlib
import dataclasses
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection, Sequence
from typing import NamedTuple, Self

import msgspec

from bus.jetstream.consumer import Follower, SharedConsumer
from bus.jetstream.stream import Message, Stream
from bus.model import envelope, keys
from bus.model.declarations import Route, Watch
from bus.model.envelope import Envelope, NewerFormat
from bus.model.errors import Conflict, Held
from bus.model.keys import EVERY, EventKey
from bus.model.stored import Cursor, Emitters
from bus.store.base import SweptStream, TypedStream
from bus.store.control import ControlRow
from bus.store.shares import Shares

LISTED_HEADER = "Kubereactor-Listed"
"""On an event that comes from a list. Such events are many, and a fresh change should not wait for them."""
SELECTED_HEADER = "Kubereactor-Selected"
"""In a watch with selectors: since when they have chosen the object, if that is before this event."""
_MOST_FOLLOWERS = 16
_MANY = 5000
"""Reading or listing more events than this takes so long that fresh ones should not wait for it."""
_WALKED = 30
"""Up to this many messages, a request for each costs less than a consumer."""
_REACTOR_SOURCE = re.compile(r"/kubereactor/[a-z0-9-]{1,63}")


class Selected(NamedTuple):
    """When a watch's selectors chose an object. The two times are equal if a bridge saw it happen."""

    by: float
    after: float

    @classmethod
    def of(cls, message: Message) -> Self:
        with contextlib.suppress(KeyError, ValueError):
            times = [float(each) for each in (message.headers or {})[SELECTED_HEADER].split(",")]
            return cls(min(message.stored_at, times[-1]), min(message.stored_at, times[0]))
        return cls(message.stored_at, message.stored_at)

    @property
    def header(self) -> str:
        return f"{self.after:.3f}," * (self.after < self.by) + f"{self.by:.3f}"


class Events(SweptStream):
    async def latest(self, key: EventKey) -> Message | None:
        message = await self._stream.last(str(key))
        return message if message and not message.is_revived else None

    async def of_name(self, watch: Watch, namespace: str | None, name: str) -> dict[EventKey, Message]:
        """One for each uid that the bus knows under this name."""
        found = self._stream.walk(keys.joined(watch.id, keys.any_uid(namespace, name)))
        return {EventKey.parse(message.key): message async for message in found if not message.is_revived}

    async def headers(
        self, watch_id: str = "", *, start: int = 1, namespace: str | None = None
    ) -> AsyncIterator[tuple[EventKey, Message]]:
        """The events of one watch or of all, without their bodies. A namespace needs a watch."""
        pattern = keys.joined(*filter(None, (watch_id, namespace and keys.token(namespace))), EVERY)
        async for message in self._stream.scan(pattern, start=start, headers_only=True):
            if not message.is_revived:
                yield EventKey.parse(message.key), message

    async def has_any(self, watch_id: str) -> bool:
        return bool(await self._stream.first(keys.joined(watch_id, EVERY), 1))

    async def are_many(self) -> bool:
        return (await self.extent()).messages > _MANY

    async def present(self, watch_id: str) -> list[EventKey]:
        """Those of the watch's objects that exist."""
        found = {
            key: message.event_header.startswith(envelope.CHANGED)
            async for key, message in self.headers(watch_id)
        }
        return [key for key, exists in found.items() if exists]

    async def since(
        self, watch_ids: Collection[str], start: int, last: int
    ) -> AsyncGenerator[tuple[EventKey, Message]]:
        """The events of these watches from `start` on, in order. `last` is about where the stream ends."""
        read = self._stream.walk if last - start < _WALKED else self._stream.scan
        pattern = keys.joined(*watch_ids, EVERY) if len(watch_ids) == 1 else EVERY
        async for message in read(pattern, start=start):
            if not message.is_revived and (key := EventKey.parse(message.key)).source in watch_ids:
                yield key, message

    def followers(
        self,
        instance: str,
        watch_ids: Collection[str],
        receive: Callable[[EventKey, Message], None],
        start: int = 1,
    ) -> list[Follower]:
        """They deliver the events of these watches, and may deliver those of others.

        A consumer has one filter, and a stream only so many consumers. So beyond a few watches, as with
        hundreds of namespaces, a single consumer reads the whole stream.
        """
        few = len(watch_ids) <= _MOST_FOLLOWERS
        patterns = [keys.joined(watch_id, EVERY) for watch_id in watch_ids] if few else [EVERY]

        def on_message(message: Message) -> None:
            if not message.is_revived:
                receive(EventKey.parse(message.key), message)

        return [Follower(self._stream, instance, pattern, on_message, start) for pattern in patterns]

    async def purge_watch(self, watch_id: str) -> None:
        await self.purge(keys.joined(watch_id, EVERY))


class EmittedLog(TypedStream):
    def __init__(self, stream: Stream, emitters: ControlRow[Emitters]) -> None:
        super().__init__(stream)
        advice = "start or forget the reactors that have not handled its events"
        self._emitters, self._shares = emitters, Shares(self, stream.name, self._count, advice)
        self._counted_in = 0
        self._uncounted = collections.Counter[str]()

    async def _count(self, source: str) -> int:
        # A subject does not say who sent the event, so the bridge counts.
        counts, revision, _ = await self._emitters.read()
        if revision != self._counted_in:
            self._counted_in, self._uncounted = revision, collections.Counter()
        return (counts.events.get(source, 0) if counts else 0) + self._uncounted[source]

    async def add(self, event: Envelope) -> bool:
        """Returns False if an event with this source and id is in the log.

        Raises Held if the source has used its share.
        """
        key = EventKey(keys.token(event.type), keys.emitted_key(event.source, event.id))
        try:
            await self._shares.admit(event.source)
        except Held:
            if await self._stream.last(str(key)):
                return False
            raise
        is_new = await self._put(key, event)
        self._uncounted[event.source] += is_new
        return is_new

    async def add_webhook(self, webhook: str, event: Envelope) -> bool:
        """As `add`, for the handlers of `<reactor>/<hook>`. It is one publish, and checks no share."""
        key = EventKey(keys.hook_source(webhook), keys.emitted_key(event.source, event.id))
        return await self._put(key, msgspec.structs.replace(event, kubereactorfor=f"webhook/{webhook}"))

    async def _put(self, key: EventKey, event: Envelope) -> bool:
        headers = {envelope.CONTENT_TYPE_HEADER: envelope.CONTENT_TYPE}
        try:
            await self._stream.put(str(key), msgspec.json.encode(event), replaces=0, headers=headers)
        except Conflict:
            return False
        return True

    async def delete(self, sequence: int) -> None:
        # No event replaces another here, so none can come back.
        await self._stream.delete(sequence)

    async def at(self, sequence: int) -> Message | None:
        message = await self._stream.at(sequence)
        return message and structured(message)

    async def sequences(self) -> Sequence[int]:
        found = array.array("Q")
        async for message in self._stream.scan(headers_only=True):
            found.append(message.sequence)
        return found

    async def since(self, start: int) -> AsyncGenerator[Message]:
        async for message in self._stream.scan(start=start):
            yield structured(message)

    async def start_after(self, cursor: Cursor) -> int:
        """The sequence to read on from: 1 if the log has been recreated or restored since."""
        if not cursor.sequence or await self.last_sequence() < cursor.sequence:
            return 1
        found = await self._stream.at(cursor.sequence) or await self._stream.first(EVERY, 1)
        is_other_log = found and found.sequence <= cursor.sequence and found.stored_at > cursor.at
        return 1 if is_other_log else cursor.sequence + 1

    def consumer(
        self, instance: str, route: Route, patience: float, start: Callable[[], Awaitable[int]]
    ) -> SharedConsumer:
        """Delivers every type, since senders do not always escape the type in the subject."""
        return SharedConsumer(self._stream, emitted_consumer(instance, route), EVERY, patience, start)

    async def acknowledged(self, instance: str, route: Route) -> Cursor:
        """How far the route's consumer has no event left that is not acknowledged."""
        info = await self._stream.consumer(emitted_consumer(instance, route))
        sequence = info["ack_floor"]["stream_seq"] if info else 0
        found = await self._stream.at(sequence) if sequence else None
        return Cursor(sequence, found.stored_at) if found else Cursor()

    async def remove_consumer(self, instance: str, route: Route) -> None:
        await self._stream.delete_consumer(emitted_consumer(instance, route))


def follower_count(watches: int) -> int:
    return watches if watches <= _MOST_FOLLOWERS else 1


def emitted_consumer(instance: str, route: Route) -> str:
    return f"{instance}_{keys.digest(route.id.encode(), 10)}_all"


def structured(message: Message) -> Message:
    """An emitted event with its attributes in its body, even if it was sent in binary mode."""
    return dataclasses.replace(message, data=envelope.structured(message.data, message.headers))


def source_of_emitted(message: Message) -> str:
    """A reactor's source or a webhook's, and otherwise empty."""
    if (key := EventKey.parse(message.key)).is_webhook:
        return key.source
    with contextlib.suppress(ValueError, NewerFormat):
        if _REACTOR_SOURCE.fullmatch(source := envelope.decode(message.data).source):
            return source
    return ""


def types_of_emitted(message: Message) -> set[str]:
    """The sources whose handlers get it: its own type and that of its subject, or else just its webhook."""
    found = {(key := EventKey.parse(message.key)).source}
    if key.is_webhook:
        return found
    with contextlib.suppress(ValueError, NewerFormat):
        found.add(keys.token(envelope.decode(message.data).type))
    return found
