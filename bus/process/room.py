"""Bounds the bytes of the large objects that a replica's runs have in hand.

A run holds its object many times over: as event, as read, as written, and decoded.
"""

import asyncio
import collections
import contextvars
import dataclasses

from bus.process.queueing import waiting_for_turn
from bus.process.tasks import wait_at_most

LARGE = 128 * 2**10
"""Smaller objects are bounded by the number of runs alone."""


@dataclasses.dataclass(eq=False)
class Share:
    """One run's part of the room."""

    room: "Room"
    size: int = 0
    is_over: bool = False


current: contextvars.ContextVar[Share | None] = contextvars.ContextVar("share of the room", default=None)


class Room:
    """Whoever finds any room may enter, so no object is too large for it."""

    def __init__(self, size: int, patience: float) -> None:
        """A run waits no longer than `patience`, since it may hold a lock that those inside need."""
        self._free, self._patience = size, patience
        self._waiting: collections.deque[tuple[Share, int, asyncio.Event]] = collections.deque()

    @property
    def is_full(self) -> bool:
        return self._free <= 0

    def take(self, share: Share, size: int) -> None:
        """A negative size gives room back."""
        # A task that a handler has left running can outlive its share.
        if not share.is_over:
            share.size += size
            self._free -= size
        while size < 0 and self._waiting and not self.is_full:
            waiter, wanted, admitted = self._waiting.popleft()
            self.take(waiter, wanted)
            admitted.set()

    def release(self, share: Share) -> None:
        self.take(share, -share.size)
        share.is_over = True

    async def wait_and_take(self, share: Share, size: int) -> None:
        self._waiting.append(waiter := (share, size, admitted := asyncio.Event()))
        try:
            with waiting_for_turn():
                await wait_at_most(admitted, self._patience)
        finally:
            if not admitted.is_set():
                self._waiting.remove(waiter)
        if not admitted.is_set():
            self.take(share, size)
