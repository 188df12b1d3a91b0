"""What the pages share: the store, and the readers that remember what they have read of it."""

import asyncio

from bus.admin.failures.dead_letters import LetterReader
from bus.admin.health.status import Status, StatusReader
from bus.admin.journal.log_writers import LogWriters
from bus.admin.journal.objects import ObjectIndex
from bus.admin.plans.plan_index import PlanIndex
from bus.console.actions import Actions
from bus.console.sampler import Sampler
from bus.model.errors import ApiError
from bus.process.tasks import first_to_end
from bus.store.streams import Store
from bus.telemetry.log import log

_READ_AHEAD_EVERY = 10


class BusView:
    def __init__(self, store: Store) -> None:
        self.store, self.sampler, self.actions = store, Sampler(store), Actions()
        self.letters, self.plans, self.objects = LetterReader(store), PlanIndex(store), ObjectIndex(store)
        self.work, self.log_writers = self.sampler.reader.work, LogWriters(store)
        self._read_in: int | None = None
        """The generation of the connection in which the bus was last read."""
        self.outline: Status | None = None
        """What can be told while it is being read: the processes, without any count."""

    @property
    def is_reading(self) -> bool:
        """After the start, or after NATS was away. On a large bus, pages then take many seconds."""
        return self._read_in != self.store.connection.generation

    async def keep_current(self) -> None:
        await first_to_end(
            self.sampler.rates.follow(), self.sampler.keep_sampling(), self._keep_reading_ahead()
        )

    async def _keep_reading_ahead(self) -> None:
        """So that a page has little left to read. A page that meets the same error shows it."""
        while True:
            generation = self.store.connection.generation
            try:
                await self._read_ahead()
            except ApiError:
                pass
            except Exception:
                log.exception("the console could not read ahead")
            self._read_in, self.outline = generation, None
            for _ in range(_READ_AHEAD_EVERY):
                await asyncio.sleep(0 if self.is_reading else 1)

    async def _read_ahead(self) -> None:
        if self.is_reading:
            self.outline = await StatusReader(self.store).status(with_work=False)
            # The overview is the first page, and must not share the line with the rest.
            await self.sampler.has_tried.wait()
        await self.letters.find()
        await self.plans.catch_up()
        await self.objects.search(limit=0)
        await self.log_writers.instances()
        async with self.work.backlog():
            pass
