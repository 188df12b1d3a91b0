"""One watch: list, compare with the bus, follow changes, and start again after any doubt (P1, P2)."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Callable

from bus.bridge.publisher import Content, Publisher
from bus.kube.client import Kube
from bus.kube.errors import Expired, Frozen, NotFound
from bus.model import envelope, keys
from bus.model.declarations import Watch
from bus.model.errors import ApiError, pause_asked_by
from bus.model.keys import EventKey, object_key
from bus.model.objects import Object
from bus.model.stored import WatchReport, WatchState
from bus.model.text import clip
from bus.process import health
from bus.process.clock import Clock
from bus.process.tasks import first_to_end
from bus.store.streams import Store
from bus.telemetry import metrics
from bus.telemetry.log import log

Pages = AsyncIterator[tuple[str, list[Object]]]
_FIRST_PAUSE = 0.2


class Watcher:
    def __init__(
        self,
        store: Store,
        kube: Kube,
        publisher: Publisher,
        report: WatchReport,
        clock: Clock,
        on_compared: Callable[[str], None],
    ) -> None:
        self._clock, self._on_compared = clock, on_compared
        self._store, self._kube, self._publisher, self._settings = store, kube, publisher, store.settings
        self._watch, self._report = report.watch, report
        self._patience = 2 * store.settings.watch_timeout + 5 * store.settings.api_timeout
        self._on_bus: dict[str, str] = {}
        """During a list: the header of each message that the list has not accounted for yet."""
        self._changed_meanwhile: set[str] | None = None
        self._held_back: set[str] = set()
        """New objects for which the stream has no room."""

    async def run(self) -> None:
        pause = _FIRST_PAUSE
        try:
            while True:
                began = self._clock.monotonic()
                try:
                    await self._list_and_follow()
                    continue
                except Exception as error:
                    # A refusal costs one request, so it is retried sooner than a list that breaks midway.
                    was_cheap = self._report.state in (
                        WatchState.STARTING,
                        WatchState.ABSENT,
                        WatchState.WAITING,
                    )
                    wanted = self._note_failure(error)
                longest = min(
                    self._settings.parked_retry, self._settings.lease if was_cheap else float("inf")
                )
                pause = _FIRST_PAUSE if self._clock.monotonic() - began > longest else min(pause * 2, longest)
                self._beat(max(pause, wanted))
                await asyncio.sleep(max(pause * random.uniform(0.5, 1), wanted))
        finally:
            health.retire(self._watch.id)

    def _note_failure(self, error: Exception) -> float:
        """Returns how long the server asked us to wait."""
        if isinstance(error, Frozen):
            self._report.freezes += 1
            metrics.freezes.record(watch=self._watch.id)
        if not isinstance(error, ApiError):
            log.exception("a watch failed unexpectedly", watch=str(self._watch))
        cause = str(error) if isinstance(error, ApiError) else repr(error)
        is_absent = isinstance(error, NotFound) and error.reason == "NotServed"
        self._become(WatchState.ABSENT if is_absent else WatchState.WAITING, clip(cause, 1024))
        if is_absent:
            # There is nothing to compare with.
            self._on_compared(self._watch.id)
        return pause_asked_by(error)

    def _become(self, state: WatchState, reason: str = "") -> None:
        if state != self._report.state:
            write = log.warning if state in (WatchState.WAITING, WatchState.FULL) else log.info
            shown = WatchState.WAITING if state == WatchState.ABSENT else state
            write(f"watch is {shown}", watch=str(self._watch), **({"cause": reason} if reason else {}))
        self._report.state, self._report.reason = state, reason

    def _beat(self, pause: float = 0) -> None:
        health.beat(self._watch.id, next_within=pause + self._patience)

    def _beat_of_list(self) -> None:
        health.beat(f"list of {self._watch.id}", next_within=self._patience)

    def _heard(self) -> None:
        self._report.contact_at = self._clock.now()
        self._beat()

    async def _list_and_follow(self) -> None:
        """Returns when it is time for another comparison."""
        self._beat()
        await self._kube.resource(self._watch.api_version, self._watch.kind, fresh=True)
        async with contextlib.aclosing(self._kube.pages(self._watch)) as pages:
            version, first_page = await anext(pages)
            if self._report.contact_at:
                self._report.relists += 1
            # The first list starts the series at zero, or Prometheus would miss the first increase.
            metrics.relists.record(1 if self._report.contact_at else 0, watch=self._watch.id)
            self._become(WatchState.LISTING)
            await self._read_bus()
            self._changed_meanwhile, self._held_back = set(), set()
            # Following starts at once, so that a change need not wait for the end of a long list.
            await first_to_end(self._follow(version), self._compare_then_wait(first_page, pages))

    async def _read_bus(self) -> None:
        await self._publisher.flush()
        self._on_bus = {}
        async for key, message in self._store.events.headers(self._watch):
            if keys.is_unshortened(key.tail) and message.event_header.startswith(envelope.CHANGED):
                # The object comes again under its shortened key, and must not look deleted under this one.
                await self._store.events.delete(message.sequence)
            else:
                self._on_bus[key.tail] = message.event_header
            self._beat()

    async def _compare(self, first_page: list[Object], pages: Pages) -> None:
        await self._publish_listed(first_page)
        first_page.clear()
        async for _, items in pages:
            await self._publish_listed(items)
        # Only now is the list known to be complete.
        for key, header in list(self._on_bus.items()):
            if header.startswith(envelope.CHANGED):
                await self._publish_missing(key)
        await self._publisher.flush()

    async def _compare_then_wait(self, first_page: list[Object], pages: Pages) -> None:
        try:
            await self._compare(first_page, pages)
        finally:
            health.retire(f"list of {self._watch.id}")
        self._on_bus, self._changed_meanwhile = {}, None
        self._on_compared(self._watch.id)
        resync_at = self._clock.monotonic() + self._settings.resync * random.uniform(1, 1.1)
        while self._clock.monotonic() < resync_at and (self._publisher.is_full or not self._held_back):
            if not self._held_back:
                self._become(WatchState.WATCHING)
            else:
                limit = f"KUBEREACTOR_EVENTS_MAX_BYTES={self._settings.events_max_bytes}"
                self._become(
                    WatchState.FULL, f"{len(self._held_back)} new objects wait for room under {limit}"
                )
            await asyncio.sleep(self._settings.heartbeat)

    async def _publish_listed(self, items: list[Object]) -> None:
        self._heard()
        self._beat_of_list()
        for obj in items:
            key, content = _key_of(obj), self._publisher.content(self._watch, envelope.CHANGED, obj)
            if (on_bus := self._on_bus.pop(key, None)) == content.header:
                continue
            if on_bus is None and self._publisher.is_full:
                self._held_back.add(key)
            else:
                await self._publish(key, content, fresh=False)

    async def _publish_missing(self, key: str) -> None:
        self._beat_of_list()
        message = await self._store.events.latest(EventKey(self._watch.id, key))
        if message and key not in (self._changed_meanwhile or ()):
            last_seen = envelope.decode(message.data).payload()
            event_type = await self._kind_of_exit(last_seen, is_final=False)
            await self._publish(key, self._publisher.content(self._watch, event_type, last_seen), fresh=False)

    async def _publish(self, key: str, content: Content, *, fresh: bool) -> None:
        await self._publisher.room()
        if self._changed_meanwhile is not None:
            if fresh:
                self._changed_meanwhile.add(key)
            elif key in self._changed_meanwhile:
                return
        inferred = not fresh and content.type == envelope.DELETED
        await self._publisher.publish(self._watch, key, content, fresh=fresh, inferred=inferred)
        self._report.published += 1

    async def _follow(self, version: str) -> None:
        while True:
            began = self._clock.monotonic()
            changes = self._kube.changes(self._watch, version, self._settings.watch_timeout)
            async with contextlib.aclosing(changes):
                async for change, obj in changes:
                    version = obj["metadata"]["resourceVersion"]
                    self._heard()
                    if change != "BOOKMARK":
                        await self._publish_change(change, obj)
            await asyncio.sleep(began + _FIRST_PAUSE - self._clock.monotonic())
            await self._require_no_rollback(version)
            self._heard()

    async def _publish_change(self, change: str, obj: Object) -> None:
        key = _key_of(obj)
        if change == "DELETED":
            self._held_back.discard(key)
            event_type = await self._kind_of_exit(obj, is_final=True)
        elif key in self._held_back or (change == "ADDED" and self._publisher.is_full):
            self._held_back.add(key)
            return
        else:
            event_type = envelope.CHANGED
        await self._publish(key, self._publisher.content(self._watch, event_type, obj), fresh=True)

    async def _kind_of_exit(self, obj: Object, *, is_final: bool) -> str:
        """The API server says DELETED also of an object that only stopped matching the selectors."""
        metadata = obj["metadata"]
        was_removed = metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers")
        if not self._watch.can_be_left or (is_final and was_removed):
            return envelope.DELETED
        # A list, since the bridge's role has no `get`.
        escaped = "".join(f"\\{c}" if c in "\\,=" else c for c in metadata["name"])
        watch, namespace = self._watch, metadata.get("namespace")
        by_name = Watch(watch.api_version, watch.kind, namespace, fields=f"metadata.name={escaped}", only=())
        exists = any(
            each["metadata"]["uid"] == metadata["uid"] for each in await self._kube.list(by_name, None)
        )
        return envelope.LEFT if exists else envelope.DELETED

    async def _require_no_rollback(self, version: str) -> None:
        """After etcd is restored, a watch from a version that is now in the future just stays silent."""
        watch = self._watch
        probe = Watch(watch.api_version, watch.kind, watch.namespace, fields=watch.fields, only=())
        async with contextlib.aclosing(self._kube.pages(probe, size=1)) as pages:
            current, _ = await anext(pages)
        if current.isdecimal() and version.isdecimal() and int(current) < int(version):
            raise Expired(f"the cluster's version went back from {version} to {current}")


def _key_of(obj: Object) -> str:
    metadata = obj["metadata"]
    return object_key(metadata.get("namespace"), metadata["name"], metadata.get("uid", ""))
