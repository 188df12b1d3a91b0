"""Questions whose answers can be slow, or larger than a message may be.

A question is a request that names an inbox. It is acknowledged at once, and answered there in parts.
"""

import asyncio
import contextlib
from typing import NamedTuple

from bus.jetstream.connection import REQUEST_TIMEOUT, Connection, Msg, Unsendable
from bus.model.errors import ApiError, Unavailable

_PART = "Kubereactor-Part"
"""Numbers the parts of an answer. An empty part ends it."""


class Accepted(NamedTuple):
    inbox: str
    body: bytes


async def ask(
    connection: Connection, subject: str, body: bytes = b"", *, timeout: float = REQUEST_TIMEOUT
) -> bytes:
    """`timeout` is for the acknowledgement: the caller limits the wait for the answer. Raises Unavailable."""
    inbox, parts, received = connection.new_inbox(), asyncio.Queue[Msg](), list[bytes]()
    async with connection.listening(inbox, parts.put_nowait):
        # A request fails at once if nobody listens or a permission is missing.
        await connection.request(subject, inbox.encode() + (body and b"\n" + body), timeout=timeout)
        while ((part := await parts.get()).headers or {}).get(_PART) == str(len(received)):
            if not part.data:
                return b"".join(received)
            received.append(part.data)
    raise Unavailable("a part of the answer was lost")


async def accept(connection: Connection, question: Msg) -> Accepted | None:
    """NATS checks no reply subject, so anyone can have a reply sent to the subject of these questions.

    But a reply names no inbox to reply to in turn, so it is not accepted.
    """
    first_line, _, body = question.data.partition(b"\n")
    inbox = first_line.decode(errors="replace")
    # Anything else could be a stream, to which the asker may not be allowed to write.
    if question.reply.startswith("_INBOX") and inbox.startswith("_INBOX"):
        with contextlib.suppress(ApiError, Unsendable):
            await connection.publish(question.reply, b"")
            return Accepted(inbox, body)
    return None


async def send(connection: Connection, inbox: str, answer: bytes) -> None:
    size = connection.largest_body
    with contextlib.suppress(ApiError, Unsendable):
        for number, start in enumerate(range(0, len(answer) + size, size)):
            await connection.publish(inbox, answer[start : start + size], {_PART: str(number)})
