"""Wakes and replays. Each stays here only until a replica has noted it in its record."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec

from bus.jetstream.consumer import SharedConsumer
from bus.jetstream.stream import Message, Stream
from bus.model import keys, stored
from bus.model.errors import Conflict
from bus.model.keys import EVERY, RecordKey
from bus.model.stored import Wake
from bus.store.base import TypedStream
from bus.store.records import Records

_PAUSES_FOR_AN_ACK = (0.005, 0.02, 0.1, 0.5, 1, 2, 2)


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


class Inbox(TypedStream):
    def __init__(self, stream: Stream, records: Records) -> None:
        super().__init__(stream)
        self._records = records

    async def put(self, key: RecordKey, wake: Wake) -> None:
        """Avoids replacing a message, since NATS can bring that back once its successor is acknowledged."""
        data = msgspec.json.encode(wake)
        for pause in _PAUSES_FOR_AN_ACK:
            with contextlib.suppress(Conflict):
                await self._stream.put(str(key), data, replaces=0)
                return
            if not (waiting := await self._stream.last(str(key))):
                continue
            if wake.replay or wake.tick:
                # Only operators send these, and they may delete.
                await self._stream.delete(waiting.sequence)
                continue
            if SentWake.of(waiting).wake.answered:
                # It may cause no run, or one that has begun already, so it cannot stand for ours.
                break
            record, _ = await self._records.read(key)
            if not record or record.wake != SentWake.of(waiting).id:
                # It has yet to be noted, so the run that it causes starts after now.
                return
            await asyncio.sleep(pause)
        # A wake that is repeated after a crash does less harm than one that is lost.
        await self._stream.put(str(key), data)

    async def remove_replay(self, key: RecordKey) -> None:
        if (waiting := await self._stream.last(str(key))) and SentWake.of(waiting).wake.replay:
            await self._stream.delete(waiting.sequence)

    async def get(self, key: RecordKey) -> SentWake | None:
        message = await self._stream.last(str(key))
        return SentWake.of(message) if message else None

    async def waiting(self) -> AsyncIterator[SentWake]:
        """With a request for each, since a work queue allows no second consumer."""
        async for message in self._stream.walk(EVERY):
            yield SentWake.of(message)

    def consumer(self, instance: str, patience: float) -> SharedConsumer:
        return SharedConsumer(self._stream, f"{instance}_inbox", keys.joined(instance, EVERY), patience)
