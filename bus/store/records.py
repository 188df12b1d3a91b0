"""Records of watched objects and receipts of emitted events. Each is written by compare-and-set."""

from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import msgspec

from bus.jetstream.consumer import Follower
from bus.jetstream.stream import Message
from bus.model import keys, stored
from bus.model.keys import EVERY, RecordKey
from bus.model.stored import Record
from bus.store.base import SweptStream

_encode = msgspec.json.Encoder().encode


class Known(NamedTuple):
    """A record as it was at some time, and the revision that a write would replace."""

    record: Record | None
    revision: int

    @classmethod
    def of(cls, message: Message) -> "Known":
        return cls(stored.decode(message.data, Record), message.sequence)


NO_RECORD = Known(None, 0)


class Records(SweptStream):
    async def read(self, key: RecordKey) -> Known:
        message = await self._stream.last(str(key))
        return Known.of(message) if message else NO_RECORD

    async def write(self, key: RecordKey, record: Record, replaces: int) -> Known:
        """Raises Conflict unless the stored revision is `replaces`."""
        return Known(record, await self._stream.put(str(key), _encode(record), replaces=replaces))

    async def scan(self, *starts: str, start: int = 1) -> AsyncIterator[tuple[RecordKey, Known, float]]:
        """With the time of each. `starts` is nothing, an instance, or an instance and a route's id."""
        async for message in self._stream.scan(keys.joined(*starts, EVERY), start=start):
            yield RecordKey.parse(message.key), Known.of(message), message.stored_at

    def follower(self, instance: str, receive: Callable[[RecordKey, Known], None]) -> Follower:
        return Follower(
            self._stream,
            instance,
            keys.joined(instance, EVERY),
            lambda message: receive(RecordKey.parse(message.key), Known.of(message)),
        )
