"""Asks the leading bridge how far everything is. It has read the bus already, and adds only what is new."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import msgspec

from bus.jetstream.connection import REQUEST_TIMEOUT, Msg
from bus.model.errors import ApiError
from bus.model.stored import WatchReport
from bus.process.tasks import first_to_end
from bus.store import parts
from bus.store.backlog import Tally
from bus.store.streams import Store


class Progress(msgspec.Struct):
    tallies: dict[str, Tally]
    watches: list[WatchReport]


async def ask(store: Store) -> Progress | None:
    """None if no bridge gives a whole answer: none leads, it is of the first release, or we may not ask."""
    with contextlib.suppress(ApiError, TimeoutError, msgspec.DecodeError):
        async with asyncio.timeout(2 * REQUEST_TIMEOUT):
            data = await parts.ask(store.connection, store.subject("progress"), timeout=1)
        # Not JSON, whose keys cannot be pairs.
        return msgspec.msgpack.decode(data, type=Progress)
    return None


async def answer(store: Store, measure: Callable[[], Awaitable[Progress]]) -> None:
    connection, questions, inboxes = store.connection, asyncio.Queue[Msg](), asyncio.Queue[str]()

    async def acknowledge() -> None:
        while True:
            if accepted := await parts.accept(connection, await questions.get()):
                inboxes.put_nowait(accepted.inbox)

    async def send_answers() -> None:
        while True:
            waiting = [await inboxes.get(), *(inboxes.get_nowait() for _ in range(inboxes.qsize()))]
            data = b""
            with contextlib.suppress(ApiError):
                data = msgspec.msgpack.encode(await measure())
            for inbox in waiting:
                await parts.send(connection, inbox, data)

    async with connection.listening(store.subject("progress"), questions.put_nowait):
        await first_to_end(acknowledge(), send_answers())
