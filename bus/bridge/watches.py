"""Runs one watcher for each watch that a registered reactor asks for."""

import asyncio
import re

from bus.backends.ownership import Ownership
from bus.bridge.kinds import WatchedKind
from bus.bridge.pacing import Pacer
from bus.bridge.publisher import Publisher
from bus.bridge.watcher import Term, Watcher
from bus.kube.client import Kube
from bus.model.declarations import Declaration, Registration, Watch
from bus.model.stored import WatchReport
from bus.process.clock import Clock
from bus.process.tasks import end_all, first_to_end, wait_at_most
from bus.store.streams import Store
from bus.telemetry.log import log

_WATCH_ID = re.compile(r"[a-z0-9]+-[0-9a-f]{10}")


class WatchSet:
    def __init__(
        self, store: Store, kube: Kube, publisher: Publisher, reports: dict[str, WatchReport], clock: Clock
    ) -> None:
        self._store, self._kube, self._reports, self._clock = store, kube, reports, clock
        self._compared: set[str] = set()
        self._ownership = Ownership(store, kube, claims=True)
        self._replaced: dict[str, str] = {}
        self._term = Term(
            store,
            kube,
            publisher,
            self._ownership,
            Pacer(clock),
            clock,
            self._compared.add,
            self._predecessor,
        )
        self._kinds: dict[tuple[str, str], WatchedKind] = {}
        self._has_adjusted = False
        self._watchers: dict[str, asyncio.Task[None]] = {}
        self._declarations: dict[str, Declaration] = {}
        self._announced = asyncio.Event()
        self._unused_since: dict[str, float] = {}

    async def run(self) -> None:
        """Raises WrongCluster, before anything is published, if the prefix belongs to another cluster."""
        ownership = self._ownership
        await first_to_end(self._keep_adjusting(), ownership.keep_checking(), ownership.refused.wait())
        ownership.raise_if_refused()

    async def _keep_adjusting(self) -> None:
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
        if self._declarations.get(seen.declaration.instance) != seen.declaration:
            self._announced.set()

    def uncompared(self) -> list[str] | None:
        """The watches that this term has not compared with the cluster yet; None while they are unknown."""
        return [each for each in self._watchers if each not in self._compared] if self._has_adjusted else None

    def _predecessor(self, watch_id: str, is_new: bool) -> str:
        """One that others still use has later deletions too, which its successor has seen for itself."""
        old = "" if watch_id in self._compared else self._replaced.get(watch_id, "")
        return old if is_new or old not in self._watchers else ""

    def found_on_bus(self, watch_ids: set[str]) -> None:
        for watch_id in watch_ids - self._watchers.keys():
            if _WATCH_ID.fullmatch(watch_id):
                self._unused_since.setdefault(watch_id, self._clock.monotonic())

    async def _adjust(self) -> None:
        found = await self._store.control.registrations()
        declarations = {instance: each.declaration for instance, each in found.items()}
        self._replaced = {new: old for each in found.values() for new, old in each.replaced.items()}
        if declarations != self._declarations or not self._has_adjusted:
            routes = (route for each in declarations.values() for route in each.routes)
            await self._run_only({route.watch.id: route.watch for route in routes if route.watch})
            self._declarations, self._has_adjusted = declarations, True
        # Here and not in the sweep, so that a purge cannot overlap the start of the same watch.
        awaited = {old for new, old in self._replaced.items() if new not in self._compared}
        for watch_id, since in list(self._unused_since.items()):
            if (
                watch_id not in self._watchers
                and watch_id not in awaited
                and self._clock.monotonic() - since > self._store.settings.sweep
            ):
                await self._store.events.purge_watch(watch_id)
                del self._unused_since[watch_id]

    async def _run_only(self, wanted: dict[str, Watch]) -> None:
        await self._stop([watch_id for watch_id in self._watchers if watch_id not in wanted])
        for watch_id in [each for each in self._reports if each not in wanted]:
            log.info("watch ended: no reactor asks for it", watch=str(self._reports.pop(watch_id).watch))
            self._unused_since[watch_id] = self._clock.monotonic()
            self._compared.discard(watch_id)
        for watch_id, watch in wanted.items():
            self._unused_since.pop(watch_id, None)
            if watch_id not in self._watchers:
                if (name := (watch.api_version, watch.kind)) not in self._kinds:
                    self._kinds[name] = WatchedKind(self._kube, self._store.settings, self._clock, *name)
                report = self._reports.setdefault(watch_id, WatchReport(id=watch_id, watch=watch))
                self._watchers[watch_id] = asyncio.create_task(
                    Watcher(self._term, self._kinds[name], report).run()
                )

    async def _stop(self, watch_ids: list[str]) -> None:
        await end_all([self._watchers.pop(watch_id) for watch_id in watch_ids])
