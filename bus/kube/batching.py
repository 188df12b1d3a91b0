"""In a burst, lets watch events gather for a moment. Most of an event's cost is waking three processes."""

import asyncio
import time

_BURST_RATE = 100
"""Events a second. Below it nothing waits."""
_SLACK = 10
_PAUSE = 0.05
_FULL_BATCH = 100


class Gatherer:
    def __init__(self) -> None:
        self._excess = 0.0
        self._last = time.monotonic()

    async def pause_after(self, events: int) -> None:
        now = time.monotonic()
        allowance, self._last = (now - self._last) * _BURST_RATE, now
        self._excess = min(max(self._excess - allowance, 0) + events, 2 * _SLACK)
        # With full batches, or in the middle of a big object, a pause would only limit throughput.
        if self._excess > _SLACK and 0 < events < _FULL_BATCH:
            await asyncio.sleep(_PAUSE)
