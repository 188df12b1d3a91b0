"""Keeps the kinds of each reactor that watches any kind in step with what the cluster serves."""

import asyncio

from bus.kube.client import Kube
from bus.kube.discovery import Discovery, discover
from bus.model import deploys, wildcards
from bus.model.declarations import Registration, ServedKind
from bus.model.errors import ApiError, Conflict
from bus.preflight.cluster_identity import Ownership
from bus.process.clock import Clock
from bus.process.tasks import wait_at_most
from bus.store.streams import Store
from bus.telemetry.log import log


class KindFollower:
    def __init__(self, store: Store, kube: Kube, ownership: Ownership, clock: Clock) -> None:
        self._store, self._kube, self._ownership, self._clock = store, kube, ownership, clock
        self._instances: set[str] = set()
        self._has_news = asyncio.Event()

    def follow_for(self, instances: set[str]) -> None:
        """For when a declaration has changed."""
        self._instances = instances
        self._has_news.set()

    async def run(self) -> None:
        logged = ""
        while True:
            await wait_at_most(self._has_news, self._store.settings.lease)
            self._has_news.clear()
            try:
                await self._update_all()
                logged = ""
            except ApiError as error:
                if str(error) != logged:
                    log.warning("cannot follow the cluster's kinds", cause=(logged := str(error)))

    async def _update_all(self) -> None:
        if not self._instances:
            return
        await self._ownership.require()
        served = await discover(self._kube.transport)
        for instance in sorted(self._instances):
            await self._update(instance, served)

    async def _update(self, instance: str, served: Discovery) -> None:
        document = self._store.control.registration(instance)
        found, revision, _ = await document.read()
        if not found:
            return
        now = self._clock.now()
        after = wildcards.kinds_after(found, served.kinds, served.unknown, now)
        kept = tuple([each for each in after if not await self._is_over(found, each)])
        if kept != found.kinds:
            try:
                await document.write(deploys.with_kinds(found, kept, now), replaces=revision)
            except Conflict:
                self._has_news.set()

    async def _is_over(self, found: Registration, kind: ServedKind) -> bool:
        """A kind that has gone stays until its deletions are swept and its dead letters cleared."""
        settings, missing_for = self._store.settings, self._clock.now() - kind.missing_since
        # An API server that has just started does not list its custom kinds at once.
        if not kind.missing_since or missing_for < settings.sweep:
            return False
        if missing_for > settings.tombstone_ttl:
            return True
        routes = [
            each
            for each in found.declaration.routes
            if each.wildcard and each.watch and each.watch.covers(kind.api_version, kind.kind)
        ]
        for route in routes:
            if await self._store.events.has_any(route.source.key):
                return False
        ours = {(found.declaration.instance, each.id) for each in routes}
        return not any(key[:2] in ours for key in (await self._store.dead.census()).keys)
