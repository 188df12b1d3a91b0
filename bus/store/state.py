"""The values behind `ctx.state` and `ctx.once`."""

import functools
from collections.abc import AsyncIterator

import msgspec

from bus.model import keys, stored
from bus.model.keys import RecordKey, StateKey
from bus.model.stored import StateValue
from bus.store import tables
from bus.store.base import SweptStream
from bus.store.shares import Shares


class StateValues(SweptStream):
    @functools.cached_property
    def _shares(self) -> Shares:
        stream = self._stream
        return Shares(
            self, stream.name, lambda owner: stream.count(keys.joined(owner, keys.EVERY)), "delete some keys"
        )

    async def load(self, instance: str, key: StateKey) -> tuple[StateValue | None, int]:
        return await self._stream.read(keys.joined(instance, *key), StateValue)

    async def save(self, instance: str, key: StateKey, value: StateValue, replaces: int) -> int:
        """Raises Held if the key is new and the reactor has used its share."""
        if not replaces:
            await self._shares.admit(instance)
        return await self._stream.put(
            keys.joined(instance, *key), msgspec.json.encode(value), replaces=replaces
        )

    async def load_all(self, instance: str, space: str) -> list[tuple[StateKey, StateValue, int]]:
        return list({found[0]: found async for found in self.each(instance, space)}.values())

    async def has_any(self, instance: str) -> bool:
        return bool(await self._stream.first(keys.joined(instance, keys.EVERY), 1))

    async def each(self, instance: str, space: str) -> AsyncIterator[tuple[StateKey, StateValue, int]]:
        """In the order of their last change, a few at a time. One that changes meanwhile can come twice."""
        async for message in self._stream.scan(keys.joined(instance, space, "*")):
            if held := stored.decode(message.data, StateValue):
                yield StateKey.parse(message.key), held, message.sequence

    async def previous_objects(self) -> AsyncIterator[tuple[RecordKey, int]]:
        """The record that each `event.previous` belongs to, and its sequence."""
        async for message in self._stream.scan(tables.PREVIOUS_OBJECTS.key(), headers_only=True):
            yield keys.record_of_state(message.key), message.sequence

    async def expired(self, now: float) -> AsyncIterator[int]:
        """Their sequences."""
        async for message in self._stream.scan():
            if message.is_revived or (
                (held := stored.decode(message.data, StateValue)) and held.expired(now)
            ):
                yield message.sequence
