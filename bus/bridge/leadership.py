"""Which of the bridges is active. No clocks are compared: a leader that stays silent for a lease is gone."""

import asyncio
import contextlib
from collections.abc import Callable

from bus.model import stored
from bus.model.errors import ApiError, Conflict
from bus.process import health
from bus.process.clock import Clock
from bus.store.streams import Store


class Leadership:
    def __init__(self, store: Store, clock: Clock, process: str) -> None:
        self._store, self._document, self._clock, self._process = store, store.control.leader, clock, process
        self._revision = 0

    async def acquire(self, while_waiting: Callable[[], object]) -> None:
        """Raises Unavailable in an outage, which starts the wait for a silent leader again."""
        seen, seen_at, settings = None, 0.0, self._store.settings
        while True:
            health.beat("bridge", next_within=60 + settings.lease)
            asked_at = self._clock.monotonic()
            await self._store.ready()
            flag, self._revision, _ = await self._document.read()
            if (reading := (self._store.connection.generation, self._revision)) != seen:
                seen, seen_at = reading, self._clock.monotonic()
            if not flag or flag.value in ("", self._process) or asked_at - seen_at > settings.lease:
                with contextlib.suppress(Conflict):
                    return await self.renew(fence=0)
            while_waiting()
            await asyncio.sleep(settings.heartbeat / 2)

    async def renew(self, *, fence: int, uncompared: list[str] | None = None) -> None:
        """Raises Conflict if another bridge has taken over. The arguments are those of `stored.Leader`."""
        leader = stored.Leader(value=self._process, fence=fence, uncompared=uncompared)
        self._revision = await self._document.write(leader, replaces=self._revision)

    async def hand_over(self) -> None:
        with contextlib.suppress(ApiError):
            leader, revision, _ = await self._document.read()
            if leader and leader.value == self._process:
                await self._document.write(stored.Leader(value="", fence=0), replaces=revision)
