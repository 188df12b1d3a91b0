"""The values behind `ctx.state` and `ctx.once`."""

from collections.abc import AsyncIterator

import msgspec

from bus.model import keys, stored
from bus.model.keys import StateKey
from bus.model.stored import StateValue
from bus.store.base import Table


class StateValues(Table):
    async def load(self, instance: str, key: StateKey) -> tuple[StateValue | None, int]:
        return await self._stream.read(keys.joined(instance, *key), StateValue)

    async def save(self, instance: str, key: StateKey, value: StateValue, replaces: int) -> int:
        return await self._stream.put(
            keys.joined(instance, *key), msgspec.json.encode(value), replaces=replaces
        )

    async def load_all(self, instance: str, space: str) -> list[tuple[StateKey, StateValue, int]]:
        found = {
            message.key: (StateKey.parse(message.key), held, message.sequence)
            async for message in self._stream.scan(keys.joined(instance, space, "*"))
            if (held := stored.decode(message.data, StateValue))
        }
        return list(found.values())

    async def expired(self, now: float) -> AsyncIterator[int]:
        """Their sequences."""
        async for message in self._stream.scan():
            if (held := stored.decode(message.data, StateValue)) and held.expired(now):
                yield message.sequence
