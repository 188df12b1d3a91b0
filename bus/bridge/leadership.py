"""Which of the bridges is active. No clocks are compared: a leader that stays silent for a lease is gone."""

import asyncio
import contextlib
import time
from collections.abc import Callable

import msgspec

from bus.model import stored
from bus.model.errors import ApiError, Conflict
from bus.process import health
from bus.process.main import NAME
from bus.store.streams import Store

_KEY = "leader"


class Leadership:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._revision = 0

    async def acquire(self, while_waiting: Callable[[], object]) -> None:
        """Raises Unavailable in an outage, which starts the wait for a silent leader again."""
        seen, seen_at, settings = None, 0.0, self._store.settings
        while True:
            health.beat("bridge", next_within=60 + settings.lease)
            asked_at = time.monotonic()
            await self._store.ready()
            flag, self._revision = await self._store.control.read(_KEY, stored.Flag)
            if (reading := (self._store.connection.generation, self._revision)) != seen:
                seen, seen_at = reading, time.monotonic()
            if not flag or flag.value in ("", NAME) or asked_at - seen_at > settings.lease:
                with contextlib.suppress(Conflict):
                    return await self.renew()
            while_waiting()
            await asyncio.sleep(settings.heartbeat / 2)

    async def renew(self) -> None:
        """Raises Conflict if another bridge has taken over."""
        await self._write(NAME)

    async def hand_over(self) -> None:
        with contextlib.suppress(ApiError):
            flag, revision = await self._store.control.read(_KEY, stored.Flag)
            if flag == stored.Flag(value=NAME):
                self._revision = revision
                await self._write("")

    async def _write(self, leader: str) -> None:
        data = msgspec.json.encode(stored.Flag(value=leader))
        self._revision = await self._store.control.put(_KEY, data, replaces=self._revision)
