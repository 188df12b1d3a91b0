"""What the typed parts of the store share."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from bus.jetstream.live_sequences import LiveSequences
from bus.jetstream.stream import StoreFull, Stream
from bus.store import tables
from bus.store.reserve import Reserve


class Extent(NamedTuple):
    """It changes whenever a message comes or goes."""

    messages: int
    size: int
    first: int
    last: int
    limit: int
    """Of messages; 0 if there is none."""


def extent_in(info: dict[str, Any]) -> Extent:
    state, limit = info["state"], max(info["config"].get("max_msgs", 0), 0)
    return Extent(state["messages"], state["bytes"], state["first_seq"], state["last_seq"], limit)


class TypedStream:
    """One stream, behind methods that take typed keys and values."""

    def __init__(self, stream: Stream) -> None:
        self._stream = self.raw = stream

    async def last_sequence(self) -> int:
        return int((await self._stream.state())["last_seq"])

    async def extent(self) -> Extent:
        return extent_in(await self._stream.info())


class SweptStream(TypedStream):
    """One whose messages replace each other and are removed in the end. What is removed stays removed."""

    def __init__(self, stream: Stream, control: Stream, reserve: Reserve) -> None:
        super().__init__(stream)
        self._reserve = reserve
        stream.live_sequences = self._live_sequences = LiveSequences(
            stream, control, tables.LIVE_SEQUENCES.key(stream.kind)
        )

    async def delete(self, sequence: int) -> None:
        """By sequence, so that a newer message on the same key survives.

        The first of a series reads the header of every message, so it pays to delete many at a time.
        """
        await self._remove(sequence, lambda: self._stream.delete(sequence))

    async def purge(self, pattern: str) -> None:
        last = 0
        async for message in self._stream.scan(pattern, headers_only=True):
            last = message.sequence
        if last:
            await self._remove(last, lambda: self._stream.purge(pattern))

    async def _remove(self, up_to: int, remove: Callable[[], Awaitable[None]]) -> None:
        # If even the reserve is used up, removing is the only way to make room. The next list covers it.
        with contextlib.suppress(StoreFull):
            if not self._live_sequences.covers(up_to) and not self._reserve.is_exhausted:
                await self._reserve.with_room(lambda: self._live_sequences.cover(up_to))
        await remove()
