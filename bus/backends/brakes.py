"""What a destructive write must pass: the pause flag, and a cap that all replicas share."""

import asyncio
import contextlib
import random

from bus.model import stored
from bus.model.errors import Conflict, Held
from bus.process.clock import Clock
from bus.store.streams import Store

_MINUTE = 60.0


class Brakes:
    def __init__(self, store: Store, reactor: str, clock: Clock) -> None:
        self._store, self._reactor, self._clock = store, reactor, clock
        self._budget = store.control.budget(reactor)
        self._spending = asyncio.Lock()

    async def spend(self) -> None:
        """Raises Held, or uses up one write of this minute."""
        if await self._store.control.is_paused(self._reactor):
            raise Held(f"{self._reactor} is paused")
        async with self._spending:
            while True:
                with contextlib.suppress(Conflict):
                    return await self._spend_once()

    async def _spend_once(self) -> None:
        cap, now = self._store.settings.destructive_per_minute, self._clock.now()
        budget, revision, _ = await self._budget.read()
        recent = sorted(at for at in (budget.spent_at if budget else ()) if at > now - _MINUTE)
        if len(recent) >= cap:
            free_in = recent[0] + _MINUTE - now if recent else _MINUTE
            raise Held(
                f"the cap on destructive writes is reached (KUBEREACTOR_DESTRUCTIVE_PER_MINUTE={cap})",
                retry_after=min(free_in, self._store.settings.parked_retry) * random.uniform(1, 1.2),
            )
        await self._budget.write(stored.Budget(spent_at=[*recent, now]), replaces=revision)
