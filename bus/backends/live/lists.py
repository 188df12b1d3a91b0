"""Counts the lists that handlers read among the bytes in flight."""

import asyncio
import collections
import contextlib
from collections.abc import Awaitable, Callable

import msgspec

from bus.model.objects import Object
from bus.process import room
from bus.process.queueing import waiting_for_turn

_WEIGHT = 0.25
"""The room is sized for objects that a run holds many times over. It holds a list only once or twice."""


class Lists:
    """A list's size is known only once it is in memory, so the largest of its kind stands in for it."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._first = collections.defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def read(self, kind: str, fetch: Callable[[], Awaitable[list[Object]]]) -> list[Object]:
        if not (share := room.current.get()):
            return await fetch()
        if kind not in self._sizes:
            async with contextlib.AsyncExitStack() as first:
                with waiting_for_turn():
                    await first.enter_async_context(self._first[kind])
                if kind not in self._sizes:
                    return await self._within(share, kind, fetch)
        return await self._within(share, kind, fetch)

    async def _within(
        self, share: room.Share, kind: str, fetch: Callable[[], Awaitable[list[Object]]]
    ) -> list[Object]:
        expected = self._sizes.get(kind, 0)
        # A run that has room already must not wait for more, since others may be waiting for its own.
        if expected and share.room.is_full and not share.size:
            await share.room.wait_and_take(share, expected)
        else:
            share.room.take(share, expected)
        actual = 0
        try:
            found = await fetch()
            size = sum(len(msgspec.json.encode(each)) for each in found) * _WEIGHT
            actual = int(size) if size > room.LARGE else 0
            self._sizes[kind] = max(actual, self._sizes.get(kind, 0))
            return found
        finally:
            share.room.take(share, actual - expected)
