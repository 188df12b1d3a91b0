"""Wakes and replays. Each stays here only until a replica has noted it in its record."""

from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec

from bus.jetstream.consumer import SharedConsumer
from bus.jetstream.stream import Message
from bus.model import keys, stored
from bus.model.keys import EVERY, RecordKey
from bus.model.stored import Wake
from bus.store.base import Table


class SentWake(NamedTuple):
    key: RecordKey
    wake: Wake
    at: float

    @classmethod
    def of(cls, message: Message) -> "SentWake":
        return cls(
            RecordKey.parse(message.key), stored.decode(message.data, Wake) or Wake(), message.stored_at
        )

    @property
    def id(self) -> int:
        """Its time in microseconds, since sequences start again if the inbox is recreated."""
        return round(self.at * 1e6)


class Inbox(Table):
    async def put(self, key: RecordKey, wake: Wake) -> None:
        await self._stream.put(str(key), msgspec.json.encode(wake))

    async def get(self, key: RecordKey) -> SentWake | None:
        message = await self._stream.last(str(key))
        return SentWake.of(message) if message else None

    async def waiting(self) -> AsyncIterator[SentWake]:
        """With a request for each, since a work queue allows no second consumer."""
        async for message in self._stream.walk(EVERY):
            yield SentWake.of(message)

    def consumer(self, instance: str, patience: float) -> SharedConsumer:
        return SharedConsumer(self._stream, f"{instance}_inbox", keys.joined(instance, EVERY), patience)
