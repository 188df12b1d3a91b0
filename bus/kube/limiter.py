"""Decides when a request may be sent. By default, the API server's priority and fairness sets the pace."""

import asyncio
import collections
import math

from bus.process.queueing import waiting_for_turn
from bus.telemetry import metrics

_USUAL_PAUSE = 1.0
_LONGEST_PAUSE = 60.0


class Limiter:
    """First come, first served. Each `acquire` that returns needs one `release`.

    A 429 pauses everyone and halves the number of requests allowed in flight. Each round of successes then
    allows one more, up to `most`. `rate` also limits requests a second, after a burst of one second's worth.
    """

    def __init__(self, most: int, rate: int | None) -> None:
        self._most, self._allowed, self._in_flight = most, float(most), 0
        self._spacing = 1 / rate if rate else 0
        self._next_turn = self._paused_until = -math.inf
        self._waiters: collections.deque[asyncio.Future[None]] = collections.deque()
        self._timer: asyncio.TimerHandle | None = None

    async def acquire(self) -> None:
        loop = asyncio.get_running_loop()
        if not self._waiters and self._take_turn(loop.time()):
            return
        turn, began = loop.create_future(), loop.time()
        metrics.api_throttled.record(by="client")
        self._waiters.append(turn)
        self._admit()
        try:
            with waiting_for_turn():
                await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                # The turn came in the same moment as the cancellation.
                self._next_turn -= self._spacing
                self.release()
            raise
        finally:
            metrics.api_wait.record(loop.time() - began)

    def release(self) -> None:
        self._in_flight -= 1
        if self._waiters:
            self._admit()

    def speed_up(self) -> None:
        self._allowed = min(self._most, self._allowed + 1 / self._allowed)

    def slow_down(self, retry_after: float) -> None:
        now = asyncio.get_running_loop().time()
        # Requests that were refused together count as one signal.
        if now >= self._paused_until:
            self._allowed = max(1, self._allowed / 2)
        self._paused_until = max(self._paused_until, now + min(retry_after or _USUAL_PAUSE, _LONGEST_PAUSE))

    def _opens_at(self) -> float:
        return max(self._paused_until, self._next_turn + self._spacing)

    def _has_room(self) -> bool:
        return self._in_flight < int(self._allowed)

    def _take_turn(self, now: float) -> bool:
        if not self._has_room() or now < self._opens_at():
            return False
        self._in_flight += 1
        self._next_turn = max(self._next_turn, now - 1) + self._spacing
        return True

    def _admit(self) -> None:
        loop = asyncio.get_running_loop()
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._waiters:
            if self._waiters[0].cancelled():
                self._waiters.popleft()
            elif self._take_turn(loop.time()):
                self._waiters.popleft().set_result(None)
            else:
                if self._has_room():
                    # uvloop rounds a shorter delay to none, and would spin.
                    self._timer = loop.call_later(max(self._opens_at() - loop.time(), 0.001), self._admit)
                return
