"""Holds stored events back until a live bridge has compared them with the cluster.

A store that was restored from an older copy looks like any other, and its events can be older than what
handlers have already seen. So a replica that has just connected takes nothing on trust.
"""

import asyncio
from collections.abc import Awaitable, Callable

from bus.model.stored import Leader
from bus.process.clock import Clock
from bus.store.streams import Store
from bus.telemetry.log import log

_FIRST_PAUSE = 0.02


class Comparison:
    def __init__(self, store: Store, clock: Clock, watch_ids: set[str]) -> None:
        self._leader, self._settings, self._clock = store.control.leader, store.settings, clock
        self._uncompared = set(watch_ids)
        self._fence: int | None = None
        self._first_revision = 0

    def may_be_outdated(self, watch_id: str, sequence: int) -> bool:
        return watch_id in self._uncompared and (self._fence is None or sequence <= self._fence)

    async def begin(self, *, after_a_break: bool) -> None:
        """In a break the store may have been replaced, so then only a new heartbeat shows a live bridge."""
        leader, self._first_revision, stored_at = await self._leader.read()
        if not leader:
            # No bridge has ever led, so there are no events from before.
            self._uncompared.clear()
        elif not after_a_break and abs(self._clock.now() - stored_at) < 2 * self._settings.heartbeat:
            self._believe(leader)

    async def wait(self, on_change: Callable[[], Awaitable[None]]) -> None:
        """Returns when every watch is compared."""
        pause, warn_at = _FIRST_PAUSE, self._clock.monotonic() + 2 * self._settings.lease
        while self._uncompared:
            await asyncio.sleep(pause := min(2 * pause, self._settings.heartbeat / 2))
            leader, revision, _ = await self._leader.read()
            before = (self._fence, len(self._uncompared))
            if leader and revision != self._first_revision:
                self._believe(leader)
            if (self._fence, len(self._uncompared)) != before:
                await on_change()
            if self._fence is None and self._clock.monotonic() > warn_at:
                log.warning("no bridge is leading, so stored objects wait: they may be outdated")
                warn_at = float("inf")

    def _believe(self, leader: Leader) -> None:
        if leader.fence:
            self._fence = self._fence or leader.fence
            if leader.uncompared is not None:
                self._uncompared.intersection_update(leader.uncompared)
