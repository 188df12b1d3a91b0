"""Runs one watcher for each watch that a registered reactor asks for."""

import asyncio
import re

from bus.bridge.publisher import Publisher
from bus.bridge.watcher import Watcher
from bus.kube.client import Kube
from bus.model.declarations import Registration
from bus.model.stored import WatchReport
from bus.process.clock import Clock
from bus.process.tasks import end_all, wait_at_most
from bus.store.streams import Store
from bus.telemetry.log import log

_WATCH_ID = re.compile(r"[a-z0-9]+-[0-9a-f]{10}")


class WatchSet:
    def __init__(
        self, store: Store, kube: Kube, publisher: Publisher, reports: dict[str, WatchReport], clock: Clock
    ) -> None:
        self._store, self._kube, self._publisher, self._reports = store, kube, publisher, reports
        self._clock = clock
        self._compared: set[str] = set()
        self._has_adjusted = False
        self._watchers: dict[str, asyncio.Task[None]] = {}
        self._registrations: dict[str, Registration] = {}
        self._announced = asyncio.Event()
        self._unused_since: dict[str, float] = {}

    async def run(self) -> None:
        try:
            async with self._store.control.hearing_registrations(self._on_seen):
                while True:
                    was_announced = self._announced.is_set()
                    self._announced.clear()
                    await self._adjust()
                    # An announcement can reach us before the stream has stored it.
                    await wait_at_most(self._announced, 0.05 if was_announced else self._store.settings.lease)
        finally:
            await self._stop(list(self._watchers))

    def _on_seen(self, seen: Registration) -> None:
        known = self._registrations.get(seen.declaration.instance)
        if not known or known.declaration != seen.declaration:
            self._announced.set()

    def uncompared(self) -> list[str] | None:
        """The watches that this term has not compared with the cluster yet; None while they are unknown."""
        return [each for each in self._watchers if each not in self._compared] if self._has_adjusted else None

    def found_on_bus(self, watch_ids: set[str]) -> None:
        for watch_id in watch_ids - self._watchers.keys():
            if _WATCH_ID.fullmatch(watch_id):
                self._unused_since.setdefault(watch_id, self._clock.monotonic())

    async def _adjust(self) -> None:
        self._registrations = await self._store.control.registrations()
        wanted = {
            watch.id: watch for each in self._registrations.values() for watch in each.declaration.watches
        }
        await self._stop([watch_id for watch_id in self._watchers if watch_id not in wanted])
        for watch_id in self._reports.keys() - wanted.keys():
            log.info("watch ended: no reactor asks for it", watch=str(self._reports.pop(watch_id).watch))
            self._unused_since[watch_id] = self._clock.monotonic()
        for watch_id, watch in wanted.items():
            self._unused_since.pop(watch_id, None)
            if watch_id not in self._watchers:
                report = self._reports.setdefault(watch_id, WatchReport(id=watch_id, watch=watch))
                watcher = Watcher(
                    self._store, self._kube, self._publisher, report, self._clock, self._compared.add
                )
                self._watchers[watch_id] = asyncio.create_task(watcher.run())
        self._has_adjusted = True
        # Here and not in the sweep, so that a purge cannot overlap the start of the same watch.
        for watch_id, since in list(self._unused_since.items()):
            if watch_id not in wanted and self._clock.monotonic() - since > self._store.settings.sweep:
                await self._store.events.purge_watch(watch_id)
                del self._unused_since[watch_id]

    async def _stop(self, watch_ids: list[str]) -> None:
        await end_all([self._watchers.pop(watch_id) for watch_id in watch_ids])
