"""What the pages share: the store, and the readers that remember what they have read of it."""

import asyncio
import contextlib

from bus.admin.dead_letters import LetterReader
from bus.admin.objects import ObjectIndex
from bus.admin.plan_index import PlanIndex
from bus.console.actions import Actions
from bus.console.sampler import Sampler
from bus.model.errors import ApiError
from bus.process.tasks import first_to_end
from bus.store.streams import Store

_READ_AHEAD_EVERY = 10.0


class BusView:
    def __init__(self, store: Store) -> None:
        self.store, self.sampler, self.actions = store, Sampler(store), Actions()
        self.letters, self.plans, self.objects = LetterReader(store), PlanIndex(store), ObjectIndex(store)
        self.work = self.sampler.reader.work

    async def keep_current(self) -> None:
        await first_to_end(self.sampler.keep_sampling(), self._read_ahead())

    async def _read_ahead(self) -> None:
        """So that a page has little left to read. A page that meets the same error shows it."""
        while True:
            with contextlib.suppress(ApiError):
                await self.letters.find()
                await self.plans.catch_up()
                await self.objects.search(limit=0)
                async with self.work.backlog():
                    pass
            await asyncio.sleep(_READ_AHEAD_EVERY)
