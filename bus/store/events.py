"""The latest state of each watched object, and the log of emitted events."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable, Collection

import msgspec

from bus.jetstream.consumer import Follower, SharedConsumer
from bus.jetstream.stream import Message
from bus.model import envelope, keys
from bus.model.declarations import Route, Watch
from bus.model.envelope import Envelope, NewerFormat
from bus.model.errors import Conflict
from bus.model.keys import EVERY, EventKey
from bus.store.base import Table

LISTED_HEADER = "Kubereactor-Listed"
"""On an event that comes from a list. Such events are many, and a fresh change should not wait for them."""
_MOST_FOLLOWERS = 16


class Events(Table):
    async def latest(self, key: EventKey) -> Message | None:
        return await self._stream.last(str(key))

    async def of_name(self, watch: Watch, namespace: str | None, name: str) -> dict[EventKey, Message]:
        """One for each uid that the bus knows under this name."""
        found = self._stream.walk(keys.joined(watch.id, keys.any_uid(namespace, name)))
        return {EventKey.parse(message.key): message async for message in found}

    async def headers(
        self, watch: Watch | None = None, *, start: int = 1
    ) -> AsyncIterator[tuple[EventKey, Message]]:
        """The events of one watch, or of all, without their bodies."""
        pattern = keys.joined(watch.id, EVERY) if watch else EVERY
        async for message in self._stream.scan(pattern, start=start, headers_only=True):
            yield EventKey.parse(message.key), message

    def followers(
        self, instance: str, watch_ids: Collection[str], receive: Callable[[EventKey, Message], None]
    ) -> list[Follower]:
        """They deliver the events of these watches, and may deliver those of others.

        A consumer has one filter, and a stream only so many consumers. So beyond a few watches, as with
        hundreds of namespaces, a single consumer reads the whole stream.
        """
        few = len(watch_ids) <= _MOST_FOLLOWERS
        patterns = [keys.joined(watch_id, EVERY) for watch_id in watch_ids] if few else [EVERY]
        return [
            Follower(self._stream, instance, pattern, lambda each: receive(EventKey.parse(each.key), each))
            for pattern in patterns
        ]

    async def purge_watch(self, watch_id: str) -> None:
        await self._stream.purge(keys.joined(watch_id, EVERY))


class Emitted(Table):
    async def add(self, event: Envelope) -> bool:
        """Returns False if an event with this source and id is in the log."""
        key = EventKey(keys.token(event.type), keys.emitted_key(event.source, event.id))
        headers = {envelope.CONTENT_TYPE_HEADER: envelope.CONTENT_TYPE}
        try:
            await self._stream.put(str(key), msgspec.json.encode(event), replaces=0, headers=headers)
        except Conflict:
            return False
        return True

    async def at(self, sequence: int) -> Message | None:
        message = await self._stream.at(sequence)
        return message and structured(message)

    async def since(self, start: int) -> AsyncIterator[Message]:
        async for message in self._stream.scan(start=start):
            yield structured(message)

    def consumer(self, instance: str, route: Route, patience: float) -> SharedConsumer:
        """Delivers every type, since senders do not always escape the type in the subject."""
        return SharedConsumer(self._stream, emitted_consumer(instance, route), EVERY, patience)


def emitted_consumer(instance: str, route: Route) -> str:
    return f"{instance}_{keys.digest(route.id.encode(), 10)}_all"


def structured(message: Message) -> Message:
    """An emitted event with its attributes in its body, even if it was sent in binary mode."""
    return dataclasses.replace(message, data=envelope.structured(message.data, message.headers))


def types_of_emitted(message: Message) -> set[str]:
    """The tokens of the types whose handlers get it: its own, and that of its subject."""
    found = {EventKey.parse(message.key).source}
    with contextlib.suppress(ValueError, NewerFormat):
        found.add(keys.token(envelope.decode(message.data).type))
    return found
