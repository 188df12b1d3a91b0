"""What one hook may use of the gateway, and what all of them may use of the bus."""

import asyncio
import math
from collections.abc import Callable
from http import HTTPStatus
from typing import TypeVar

from bus.gateway.refusal import Refusal, not_now
from bus.store.base import Extent, TypedStream

T = TypeVar("T")
MOST_WAITING = 64
_BURST_SECONDS = 2
_MEASURED_EVERY = 1.0


class Allowance:
    """Of one hook. Only authenticated requests draw on it."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._tokens, self._counted_at = 0.0, -math.inf
        self._turn, self._waiting = asyncio.Lock(), 0

    def take(self, now: float) -> None:
        earned = (now - self._counted_at) * self._rate
        self._tokens, self._counted_at = min(self._tokens + earned, _BURST_SECONDS * self._rate), now
        if self._tokens < 1:
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, f"this hook takes {self._rate} requests a second")
        self._tokens -= 1

    async def in_turn(self, work: Callable[[], T]) -> T:
        """In a thread, one at a time, so that checking a hook's large bodies does not hold up other hooks."""
        if self._waiting >= MOST_WAITING:
            raise Refusal(
                HTTPStatus.TOO_MANY_REQUESTS, f"{MOST_WAITING} large bodies of this hook are waiting"
            )
        self._waiting += 1
        try:
            async with self._turn:
                return await asyncio.to_thread(work)
        finally:
            self._waiting -= 1


class Room:
    """Leaves the last tenth of the log to `ctx.emit`, and most of the disk to the other streams."""

    def __init__(self, log: TypedStream, max_bytes: int) -> None:
        self._log, self._max_bytes = log, max_bytes
        self._extent, self._measured_at = Extent(0, 0, 0, 0, 0), -math.inf
        self._measuring = asyncio.Lock()

    async def take(self, size: int) -> None:
        """Raises Refusal or Unavailable. What other processes add is noticed within a second."""
        clock = asyncio.get_running_loop().time
        async with self._measuring:
            if clock() - self._measured_at > _MEASURED_EVERY:
                self._extent, self._measured_at = await self._log.extent(), clock()
        extent = self._extent
        if extent.limit and 10 * extent.messages >= 9 * extent.limit:
            raise not_now(
                f"the log of emitted events holds nine tenths of max_msgs={extent.limit}: "
                "start or forget the reactors that have not handled its events, or raise that limit"
            )
        if extent.size >= self._max_bytes:
            raise not_now(f"the log of emitted events holds KUBEREACTOR_GATEWAY_MAX_BYTES={self._max_bytes}")
        self._extent = extent._replace(messages=extent.messages + 1, size=extent.size + size)
