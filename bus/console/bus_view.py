"""What the pages share: the store, and the readers that remember what they have read of it."""

import asyncio

from bus.admin.failures.dead_letters import LetterReader
from bus.admin.journal.log_writers import LogWriters
from bus.admin.journal.objects import ObjectIndex
from bus.admin.plans.plan_index import PlanIndex
from bus.console.actions import Actions
from bus.console.sampler import Sampler
from bus.model.errors import ApiError
from bus.process.tasks import first_to_end
from bus.store.streams import Store
from bus.telemetry.log import log

_READ_AHEAD_EVERY = 10.0


class BusView:
    def __init__(self, store: Store) -> None:
        self.store, self.sampler, self.actions = store, Sampler(store), Actions()
        self.letters, self.plans, self.objects = LetterReader(store), PlanIndex(store), ObjectIndex(store)
        self.work, self.log_writers = self.sampler.reader.work, LogWriters(store)

    async def keep_current(self) -> None:
        await first_to_end(self.sampler.keep_sampling(), self._read_ahead())

    async def _read_ahead(self) -> None:
        """So that a page has little left to read. A page that meets the same error shows it."""
        while True:
            try:
                await self.letters.find()
                await self.plans.catch_up()
                await self.objects.search(limit=0)
                await self.log_writers.instances()
                async with self.work.backlog():
                    pass
            except ApiError:
                pass
            except Exception:
                log.exception("the console could not read ahead")
            await asyncio.sleep(_READ_AHEAD_EVERY)
