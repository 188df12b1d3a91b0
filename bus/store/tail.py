"""Reads what a stream has gained since the last time. All that keep a view of a stream use this."""

from collections.abc import AsyncIterator, Callable

from bus.store.base import Extent, TypedStream, extent_in

Read = Callable[[int, int], AsyncIterator[int]]
"""Takes in the messages from one sequence to about another, and yields the sequence of each."""


class Tail:
    def __init__(self, stream: TypedStream, on_restart: Callable[[], None] | None = None) -> None:
        """`on_restart` drops what was read, which is void once NATS may have lost or restored the stream.

        Without it the owner must notice that itself, and make a new tail.
        """
        self._stream, self._on_restart = stream.raw, on_restart
        self._origin = (0, "")
        self.position = 0
        """Every message up to this sequence has been read."""

    def restart(self) -> None:
        """The next `catch_up` starts from nothing."""
        self._origin = (0, "")

    async def skip_to_end(self) -> None:
        self.position = (await self._stream.state())["last_seq"]

    async def catch_up(self, read: Read, *, most: int = 0) -> Extent:
        """Reads up to the last sequence that the stream has now, or `most` further. Returns that extent.

        If `read` fails, the next call goes on after the last message that it took in.
        """
        info = await self._stream.info()
        extent, origin = extent_in(info), (self._stream.connection.generation, info["created"])
        if self._on_restart and (origin != self._origin or extent.last < self.position):
            self._on_restart()
            self._origin, self.position = origin, 0
        last = min(extent.last, self.position + most) if most else extent.last
        if last > self.position:
            async for sequence in read(self.position + 1, last):
                self.position = sequence
            self.position = max(self.position, last)
        return extent
