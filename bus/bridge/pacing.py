"""Keeps work on large objects from holding the event loop so long that the bridge misses its lease."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from bus.process.clock import Clock

T = TypeVar("T")
_LONGEST_STRETCH = 0.05
_SHARE_OF_REST = 0.05


class WatchPacer:
    """Shared by all watchers, which take turns in order of arrival."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._turn, self._busy = clock, asyncio.Lock(), 0.0

    async def run(self, work: Callable[[], T]) -> T:
        async with self._turn:
            if self._busy > _LONGEST_STRETCH:
                # The loop's clock stood still during the work, so a timer set now would already be due.
                await asyncio.sleep(0)
                # A real pause, because one request to NATS takes several rounds of the loop.
                await asyncio.sleep(self._busy * _SHARE_OF_REST)
                self._busy = 0
            began = self._clock.monotonic()
            try:
                return work()
            finally:
                self._busy += self._clock.monotonic() - began
