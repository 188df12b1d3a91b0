"""Searches of the streams that only people need."""

import contextlib
from collections.abc import AsyncIterator, Iterable

from bus.model import envelope, keys
from bus.model.keys import EventKey, ObjectKey
from bus.store.events import structured
from bus.store.streams import Store


async def origin(store: Store, stream: str) -> tuple[int, str]:
    """Whatever was read of the stream is void once this changes: NATS may have lost or restored it."""
    return store.connection.generation, (await store.streams[stream].info())["created"]


async def objects_named(store: Store, name: str) -> AsyncIterator[tuple[str, ObjectKey]]:
    """In any namespace, each with the id of its watch."""
    pattern = keys.joined("*", "*", keys.token(name), "*")
    async for message in store.streams["event"].scan(pattern, headers_only=True):
        if not message.is_revived:
            key = EventKey.parse(message.key)
            yield key.source, ObjectKey.parse(key.tail)


async def has_emitted(store: Store, source: str) -> bool:
    """`source` is that of a feed."""
    return bool(await store.streams["emit"].first(keys.joined(source, keys.EVERY), 1))


async def emitted_with_id(store: Store, source: str, event_id: str, senders: Iterable[str]) -> dict[str, int]:
    """The sequences of such events, by the tail of their receipts.

    It reads all of the feed's events, unless one of the likely `senders` has sent this id.
    """
    stream, found = store.streams["emit"], {}
    for tail in (keys.emitted_key(sender, event_id) for sender in senders):
        if message := await stream.last(str(EventKey(source, tail))):
            found[tail] = message.sequence
    if not found:
        async for message in stream.scan(keys.joined(source, keys.EVERY)):
            with contextlib.suppress(ValueError, envelope.NewerFormat):
                if (sent := envelope.decode(structured(message).data)).id == event_id:
                    found[keys.emitted_key(sent.source, sent.id)] = message.sequence
    return found
