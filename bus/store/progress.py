"""Asks the leading bridge how far everything is. It has read the bus already, and adds only what is new."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import msgspec

from bus.jetstream.connection import REQUEST_TIMEOUT, Msg
from bus.model.errors import ApiError
from bus.model.stored import WatchReport
from bus.process.tasks import first_to_end
from bus.store.backlog import Tally
from bus.store.streams import Store

_PART = "Kubereactor-Part"
"""Numbers the parts of an answer, which can be larger than a message may be. An empty part ends it."""


class Progress(msgspec.Struct):
    tallies: dict[str, Tally]
    watches: list[WatchReport]


async def ask(store: Store) -> Progress | None:
    """None if no bridge gives a whole answer: none leads, it is of the first release, or we may not ask."""
    connection, parts = store.connection, asyncio.Queue[Msg]()
    inbox, received = connection.new_inbox(), list[bytes]()
    with contextlib.suppress(ApiError, TimeoutError, msgspec.DecodeError):
        async with connection.listening(inbox, parts.put_nowait), asyncio.timeout(2 * REQUEST_TIMEOUT):
            # A request fails at once if nobody listens or a permission is missing.
            await connection.request(store.subject("progress"), inbox.encode(), timeout=1)
            while ((part := await parts.get()).headers or {}).get(_PART) == str(len(received)) and part.data:
                received.append(part.data)
        # Not JSON, whose keys cannot be pairs.
        return msgspec.msgpack.decode(b"".join(received), type=Progress)
    return None


async def answer(store: Store, measure: Callable[[], Awaitable[Progress]]) -> None:
    connection, questions, inboxes = store.connection, asyncio.Queue[Msg](), asyncio.Queue[str]()

    async def acknowledge() -> None:
        while True:
            question = await questions.get()
            inbox = question.data.decode(errors="replace")
            # Anything else could be a stream, to which the asker may not be allowed to write.
            if question.reply.startswith("_INBOX") and inbox.startswith("_INBOX"):
                with contextlib.suppress(ApiError):
                    await connection.publish(question.reply, b"")
                    inboxes.put_nowait(inbox)

    async def send_answers() -> None:
        while True:
            waiting = [await inboxes.get(), *(inboxes.get_nowait() for _ in range(inboxes.qsize()))]
            data, size = b"", connection.largest_body
            with contextlib.suppress(ApiError):
                data = msgspec.msgpack.encode(await measure())
            for inbox in waiting:
                with contextlib.suppress(ApiError):
                    for number, start in enumerate(range(0, len(data) + size, size)):
                        await connection.publish(inbox, data[start : start + size], {_PART: str(number)})

    async with connection.listening(store.subject("progress"), questions.put_nowait):
        await first_to_end(acknowledge(), send_answers())
