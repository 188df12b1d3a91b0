"""Shortens dead letters and journal entries until NATS takes them. Escapes in their JSON count too."""

from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from bus.jetstream.stream import JetStreamError, Stream
from bus.model.stored import DeadLetter, JournalEntry, Write
from bus.model.text import clip

T = TypeVar("T", DeadLetter, JournalEntry)
_MESSAGE_TOO_LARGE = 10054
_LIMITS = (8192, 2048, 512, 128, 64)
"""Of each text, in bytes, from the first shortening to the last."""
_NO_EVENT = "[... the event does not fit into a dead letter ...]"


async def put_fitted(
    stream: Stream, versions: Iterator[T], put: Callable[[bytes], Awaitable[object]]
) -> None:
    """Stores the first version that fits `max_payload`, and the `max_msg_size` that the stream may have."""
    version = next(versions)
    while True:
        data = msgspec.json.encode(version)
        if len(data) > stream.connection.largest_body and (shorter := next(versions, None)):
            version = shorter
            continue
        try:
            await put(data)
            return
        except JetStreamError as error:
            if error.status != _MESSAGE_TOO_LARGE or not (shorter := next(versions, None)):
                raise
            version = shorter


def versions_of_letter(letter: DeadLetter) -> Iterator[DeadLetter]:
    """The event goes last, since a replay needs it once its stream has let it go."""

    def shortened(limit: int) -> DeadLetter:
        event = clip(letter.event, limit) if isinstance(letter.event, str) else letter.event
        return replace(
            letter, cause=clip(letter.cause, limit), traceback=clip(letter.traceback, limit), event=event
        )

    yield letter
    yield from map(shortened, _LIMITS[:4])
    yield (letter := replace(letter, event=_NO_EVENT))
    for limit in _LIMITS:
        yield replace(shortened(limit), name=clip(letter.name, max(limit, 512)))


def versions_of_entry(entry: JournalEntry) -> Iterator[JournalEntry]:
    """Every write keeps its line for as long as possible."""

    def shortened(write: Write, limit: int) -> Write:
        warnings = write.warnings
        if isinstance(warnings, tuple):
            warnings = tuple(clip(each, limit) for each in warnings[: limit // 128])
        name, reason = clip(write.name, max(limit, 256)), write.reason and clip(write.reason, limit)
        return replace(write, name=name, diff=clip(write.diff, limit), reason=reason, warnings=warnings)

    yield entry
    for limit in _LIMITS:
        yield replace(
            entry,
            object=clip(entry.object, max(limit, 512)),
            explanation=clip(entry.explanation, limit),
            writes=[shortened(each, limit) for each in entry.writes],
        )
    writes = [shortened(each, _LIMITS[-1]) for each in entry.writes]
    while len(writes) > 1:
        writes = writes[: len(writes) // 2]
        explanation = f"{len(entry.writes) - len(writes)} more writes do not fit into the journal"
        yield replace(entry, object=clip(entry.object, 512), explanation=explanation, writes=writes)
