"""Time that an attempt spends in our own limiter, which does not count towards its deadline (P12)."""

import asyncio
import contextlib
import contextvars
from collections.abc import Iterator


class QueueTime:
    """How long at least one call of an attempt has been waiting for its turn."""

    def __init__(self) -> None:
        self._waiting = 0
        self._since = self._before = 0.0

    def total(self, now: float) -> float:
        """`now` is on the event loop's clock."""
        return self._before + (now - self._since if self._waiting else 0)

    def count(self, change: int) -> None:
        now = asyncio.get_running_loop().time()
        self._before, self._since = self.total(now), now
        self._waiting += change


current: contextvars.ContextVar[QueueTime | None] = contextvars.ContextVar("queue time", default=None)


@contextlib.contextmanager
def waiting_for_turn() -> Iterator[None]:
    account = current.get() or QueueTime()
    account.count(+1)
    try:
        yield
    finally:
        account.count(-1)
