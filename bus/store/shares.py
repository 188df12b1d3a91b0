"""Keeps one reactor from filling a stream that all of them need.

Anyone may use the first four fifths of a stream's limit. After that a reactor may add only while it holds
less than is still free, so whoever filled the stream waits and some room is always left for the others.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable

from bus.model.errors import Held
from bus.store.base import Extent, TypedStream

_MEASURED_EVERY = 1.0


def is_crowded(extent: Extent) -> bool:
    return bool(extent.limit) and 5 * extent.messages >= 4 * extent.limit


class Shares:
    def __init__(
        self, table: TypedStream, name: str, count: Callable[[str], Awaitable[int]], advice: str
    ) -> None:
        """`count` gives the number of messages that an owner has."""
        self._table, self._name, self._count, self._advice = table, name, count, advice
        self._extent = Extent(0, 0, 0, 0, 0)
        self._held: dict[str, int] = {}
        self._measured_at = -math.inf
        self._measuring = asyncio.Lock()

    async def admit(self, owner: str) -> None:
        """Raises Held, or counts one more message. What other replicas add is noticed within a second."""
        async with self._measuring:
            if (now := asyncio.get_running_loop().time()) - self._measured_at > _MEASURED_EVERY:
                self._extent, self._held, self._measured_at = await self._table.extent(), {}, now
            extent = self._extent
            if is_crowded(extent):
                if owner not in self._held:
                    self._held[owner] = await self._count(owner)
                # A cluster refuses even a replacement in a full stream, so a little always stays free.
                if self._held[owner] >= extent.limit - extent.limit // 100 - extent.messages:
                    raise Held(
                        f"stream {self._name} is full for {owner}, which has used its share of "
                        f"max_msgs={extent.limit}: {self._advice}, or raise that limit"
                    )
                self._held[owner] += 1
            self._extent = extent._replace(messages=extent.messages + 1)
