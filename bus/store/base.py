"""What the typed parts of the store share."""

from bus.jetstream.stream import Stream


class Table:
    """One stream, behind methods that take typed keys and values."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    async def last_sequence(self) -> int:
        return int((await self._stream.state())["last_seq"])

    async def delete(self, sequence: int) -> None:
        """By sequence, so that a newer message on the same key survives."""
        await self._stream.delete(sequence)
