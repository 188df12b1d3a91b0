"""How a process is asked a question, and answers it.

A plain request gets its answer as the reply, so that any NATS client can ask. If the answer can be slow or
larger than a message, the request names an inbox in a header. It is then acknowledged at once, and answered
there in parts.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from bus.jetstream.connection import REQUEST_TIMEOUT, Connection, Msg
from bus.model.errors import ApiError, Unavailable
from bus.process.tasks import first_to_end
from bus.telemetry.log import log

_ANSWER_TO = "Kubereactor-Answer-To"
_PART = "Kubereactor-Part"
"""Numbers the parts of an answer. An empty part ends it."""
_WAITING = 100
"""Further questions are dropped, and their askers time out."""


async def ask(
    connection: Connection, subject: str, body: bytes = b"", *, timeout: float = REQUEST_TIMEOUT
) -> bytes:
    """`timeout` is for the acknowledgement: the caller limits the wait for the answer. Raises Unavailable."""
    inbox, parts, received = connection.new_inbox(), asyncio.Queue[Msg](), list[bytes]()
    async with connection.listening(inbox, parts.put_nowait):
        # A request fails at once if nobody listens or a permission is missing.
        await connection.request(subject, body, {_ANSWER_TO: inbox}, timeout=timeout)
        while ((part := await parts.get()).headers or {}).get(_PART) == str(len(received)):
            if not part.data:
                return b"".join(received)
            received.append(part.data)
    raise Unavailable("a part of the answer was lost")


async def ask_all(connection: Connection, subject: str, patience: float) -> list[bytes]:
    """The answers of all who listen. Raises NotPermitted or Unavailable, rather than return too few."""
    inbox, answers, generation = connection.new_inbox(), list[Msg](), connection.generation
    async with connection.listening(inbox, answers.append):
        await connection.publish(subject, b"", reply=inbox)
        await asyncio.sleep(patience)
        # On a slow line answers are still on their way.
        await connection.flush()
    if generation != connection.generation or not connection.up.is_set():
        raise Unavailable("lost the connection to NATS")
    return [each.data for each in answers]


async def serve(
    connection: Connection,
    subject: str,
    answer: Callable[[Msg], Awaitable[bytes]],
    *,
    failed: Callable[[str], bytes] = lambda _: b"",
    queue: str = "",
    at_once: int = 1,
) -> None:
    """Until it is cancelled. No question can end it: if `answer` raises, `failed` makes the reply.

    Of the processes that share a `queue`, only one gets each question.
    """
    arrived, accepted = asyncio.Queue[Msg](_WAITING), asyncio.Queue[Msg](_WAITING)

    def receive(question: Msg) -> None:
        # NATS checks no reply subject, so an asker could otherwise have us write to a stream.
        if all(each.startswith("_INBOX") for each in (question.reply, _inbox_of(question) or "_INBOX")):
            with contextlib.suppress(asyncio.QueueFull):
                arrived.put_nowait(question)

    async def acknowledge() -> None:
        while question := await arrived.get():
            if _inbox_of(question):
                await _send(connection, question.reply, b"")
            await accepted.put(question)

    async def send_answers() -> None:
        while question := await accepted.get():
            try:
                data = await answer(question)
            except Exception as error:
                log.exception("cannot answer a question", subject=subject)
                data = failed(f"it failed with {type(error).__name__}; see its log")
            if not (inbox := _inbox_of(question)):
                await _send(connection, question.reply, data)
                continue
            size = connection.largest_body
            for number, start in enumerate(range(0, len(data) + size, size)):
                await _send(connection, inbox, data[start : start + size], {_PART: str(number)})

    async with connection.listening(subject, receive, queue=queue):
        await first_to_end(acknowledge(), *(send_answers() for _ in range(at_once)))


def _inbox_of(question: Msg) -> str:
    return (question.headers or {}).get(_ANSWER_TO, "")


async def _send(
    connection: Connection, subject: str, data: bytes, headers: dict[str, str] | None = None
) -> None:
    """The asker notices an answer that is lost."""
    with contextlib.suppress(ApiError):
        await connection.publish(subject, data, headers)
