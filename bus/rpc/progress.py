"""Asks the leading bridge how far everything is. It has read the bus already, and adds only what is new."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import msgspec

from bus.jetstream.connection import REQUEST_TIMEOUT, Msg
from bus.model.errors import ApiError
from bus.model.stored import WatchReport
from bus.rpc import protocol
from bus.store.backlog import Tally
from bus.store.streams import Store


class Progress(msgspec.Struct):
    tallies: dict[str, Tally]
    watches: list[WatchReport]


async def ask(store: Store) -> Progress | None:
    """None if no bridge gives a whole answer: none leads, or we may not ask."""
    with contextlib.suppress(ApiError, TimeoutError, msgspec.DecodeError):
        async with asyncio.timeout(2 * REQUEST_TIMEOUT):
            data = await protocol.ask(store.connection, store.subject("progress"), timeout=1)
        # Not JSON, whose keys cannot be pairs.
        return msgspec.msgpack.decode(data, type=Progress)
    return None


async def answer(store: Store, measure: Callable[[], Awaitable[Progress]]) -> None:
    async def measured(_: Msg) -> bytes:
        # In an outage the asker reads the bus itself, and so gets the cause first hand.
        with contextlib.suppress(ApiError):
            return msgspec.msgpack.encode(await measure())
        return b""

    await protocol.serve(store.connection, store.subject("progress"), measured)
