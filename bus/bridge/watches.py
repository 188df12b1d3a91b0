"""Runs one watcher for each watch that a registered reactor asks for."""

import asyncio
import collections
import re
from collections.abc import Collection

from bus.bridge import inheritance
from bus.bridge.discovery import KindFollower
from bus.bridge.inheritance import Predecessor
from bus.bridge.kinds import WatchedKind
from bus.bridge.pacing import WatchPacer
from bus.bridge.publisher import Publisher
from bus.bridge.watcher import LeaderTerm, Watcher
from bus.kube.client import Kube
from bus.model.declarations import Declaration, Registration, Watch
from bus.model.stored import BridgeReport, WatchReport
from bus.preflight.cluster_identity import Ownership
from bus.process.clock import Clock
from bus.process.tasks import end_all, first_to_end, wait_at_most
from bus.store.streams import Store
from bus.telemetry.log import log

_WATCH_ID = re.compile(r"[a-z0-9]+-[0-9a-f]{10}")


class WatchSet:
    def __init__(
        self,
        store: Store,
        kube: Kube,
        publisher: Publisher,
        reports: dict[str, WatchReport],
        clock: Clock,
        last_report: BridgeReport | None,
    ) -> None:
        self._current_at = {each.id: each.current_at for each in last_report.watches} if last_report else {}
        self._store, self._kube, self._reports, self._clock = store, kube, reports, clock
        self._compared: set[str] = set()
        self._ownership = Ownership(store, kube, claims=True)
        self._follower = KindFollower(store, kube, self._ownership, clock)
        self._owed: dict[str, list[Predecessor]] = {}
        """By the id of their heir."""
        self._carried: set[Predecessor] = set()
        self._term = LeaderTerm(
            store,
            kube,
            publisher,
            self._ownership,
            WatchPacer(clock),
            clock,
            self._compared.add,
            self._predecessors,
            self._on_carried,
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
        await first_to_end(
            self._keep_adjusting(), self._follower.run(), ownership.keep_checking(), ownership.refused.wait()
        )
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

    def _predecessors(self, watch_id: str, is_new: bool) -> list[Predecessor]:
        owed = [each for each in self._owed.get(watch_id, ()) if each not in self._carried]
        # Earlier releases never struck one off. If others still use it, its deletions are of a later time.
        self._carried.update(
            each for each in owed if not (each.watch or is_new) and each.watch_id in self._watchers
        )
        return [each for each in owed if each not in self._carried]

    def _on_carried(self, predecessors: Collection[Predecessor]) -> None:
        if predecessors:
            self._carried.update(predecessors)
            self._announced.set()

    def found_on_bus(self, watch_ids: set[str]) -> None:
        for watch_id in watch_ids - self._watchers.keys():
            if _WATCH_ID.fullmatch(watch_id):
                self._unused_since.setdefault(watch_id, self._clock.monotonic())

    async def _adjust(self) -> None:
        found = await self._store.control.registrations()
        declarations = {instance: each.declaration for instance, each in found.items()}
        owed, known = inheritance.awaited(found), {each for group in self._owed.values() for each in group}
        self._owed = {}
        for each in owed:
            self._owed.setdefault(each.heir, []).append(each)
        # A watch that another reactor has already must be compared again, to inherit.
        restarted = sorted({each.heir for each in owed if each not in known} & self._watchers.keys())
        await self._stop(restarted)
        if declarations != self._declarations or restarted or not self._has_adjusted:
            routes = (route for each in declarations.values() for route in each.routes)
            await self._run_only({route.watch.id: route.watch for route in routes if route.watch})
            self._declarations, self._has_adjusted = declarations, True
            self._follower.follow_for({instance for instance, each in declarations.items() if each.wildcards})
        # Here and not in the sweep, so that a purge cannot overlap the start of the same watch.
        awaited = {each.watch_id for each in owed}
        for watch_id, since in list(self._unused_since.items()):
            if (
                watch_id not in self._watchers
                and watch_id not in awaited
                and self._clock.monotonic() - since > self._store.settings.sweep
            ):
                await self._store.events.purge_watch(watch_id)
                del self._unused_since[watch_id]
        await self._strike_off(owed)

    async def _strike_off(self, owed: list[Predecessor]) -> None:
        """Those that are carried over, and those that have waited for as long as a deletion is kept."""
        self._carried.intersection_update(owed)
        over, long_ago = collections.defaultdict(list), self._clock.now() - self._store.settings.tombstone_ttl
        for each in owed:
            if each in self._carried or (each.watch and each.since < long_ago):
                over[each.instance].append(each)
        for instance, done in over.items():
            await inheritance.strike_off(self._store, instance, done)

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
                report.current_at = max(report.current_at, self._current_at.pop(watch_id, 0))
                self._watchers[watch_id] = asyncio.create_task(
                    Watcher(self._term, self._kinds[name], report).run()
                )

    async def _stop(self, watch_ids: list[str]) -> None:
        await end_all([self._watchers.pop(watch_id) for watch_id in watch_ids])
