"""One watch: list, compare with the bus, follow changes, and start again after any doubt (P1, P2)."""

import asyncio
import contextlib
import dataclasses
import random
from collections.abc import AsyncIterator, Callable, Collection

from bus.bridge import recent
from bus.bridge.exits import BATCH_BYTES, ExistenceCheck, Exits
from bus.bridge.inheritance import Predecessor
from bus.bridge.kinds import FIRST_PAUSE, WatchedKind
from bus.bridge.pacing import WatchPacer
from bus.bridge.publisher import Content, Publisher
from bus.bridge.selection import Selection
from bus.jetstream.connection import Unsendable
from bus.jetstream.stream import Message
from bus.kube.client import Kube
from bus.kube.errors import Expired, Frozen, NotFound
from bus.model import envelope, keys
from bus.model.envelope import Envelope
from bus.model.errors import ApiError, Unavailable, pause_asked_by
from bus.model.keys import EventKey, RecordKey
from bus.model.objects import Object
from bus.model.stored import WatchReport, WatchState
from bus.model.text import clip, counted
from bus.preflight.cluster_identity import Ownership
from bus.process import health
from bus.process.clock import Clock
from bus.process.tasks import first_to_end, wait_at_most
from bus.store.index import found_in
from bus.store.streams import Store
from bus.telemetry import metrics
from bus.telemetry.log import log

Pages = AsyncIterator[tuple[str, list[Object]]]
_BREAKS_AT_ONE_VERSION = 5
_LONG_PAGE = 25
_NOT_LIVE, _INHERITED = 0, 1
_TYPES = {"DELETED": envelope.DELETED, "LEFT": envelope.LEFT}


@dataclasses.dataclass(frozen=True)
class LeaderTerm:
    """What all watchers of one term share."""

    store: Store
    kube: Kube
    publisher: Publisher
    ownership: Ownership
    pacer: WatchPacer
    clock: Clock
    on_compared: Callable[[str], None]
    predecessors: Callable[[str, bool], list[Predecessor]]
    """Given a watch's id and whether it has nothing on the bus yet, those whose deletions it inherits."""
    on_carried: Callable[[Collection[Predecessor]], None]


class Watcher:
    def __init__(self, term: LeaderTerm, kind: WatchedKind, report: WatchReport) -> None:
        self._term, self._kind, self._watch, self._report = term, kind, report.watch, report
        self._store, self._publisher, self._clock = term.store, term.publisher, term.clock
        self._settings = settings = term.store.settings
        self._patience = 2 * settings.watch_timeout + 5 * settings.api_timeout
        self._on_bus: dict[str, int] = {}
        """During a list: the hash of the header of each message that the list has not accounted for yet."""
        self._changed_meanwhile: set[str] | None = None
        """None unless a list is being compared."""
        self._held_back: set[str] = set()
        """New objects for which the stream has no room."""
        self._some_held_back = asyncio.Event()
        self._selection = Selection(report, term.clock, catches_up_within=settings.lease)
        self._version = ""
        self._predecessors: list[Predecessor] = []
        self._inherited: dict[str, list[Predecessor]] = {}
        """During a list: who knew each object that this watch has never published."""
        self._is_broken = False

    async def run(self) -> None:
        pause = FIRST_PAUSE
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
                pause = FIRST_PAUSE if self._clock.monotonic() - began > longest else min(pause * 2, longest)
                await self._rest(pause, wanted)
                if self._report.state == WatchState.ABSENT:
                    await self._kind.wait_while_absent()
        finally:
            health.retire(self._watch.id)

    async def _rest(self, pause: float, wanted: float) -> None:
        # What follows may be a long wait behind other watches, which is no sign of a stuck process.
        health.retire(self._watch.id)
        await asyncio.sleep(max(pause * random.uniform(0.5, 1), wanted))

    def _note_failure(self, error: Exception) -> float:
        """Returns how long the server asked us to wait."""
        if isinstance(error, Frozen):
            self._report.freezes += 1
            metrics.freezes.record(watch=self._watch.id)
        if isinstance(error, Unavailable):
            self._term.ownership.doubt()
        if not isinstance(error, ApiError):
            log.exception("a watch failed unexpectedly", watch=str(self._watch))
        cause = str(error) if isinstance(error, ApiError) else repr(error)
        is_absent = isinstance(error, NotFound) and error.reason == "NotServed"
        if not is_absent:
            self._become(WatchState.WAITING, clip(cause, 1024))
        else:
            kind, api_version = self._watch.kind, self._watch.api_version
            self._become(WatchState.ABSENT, f"the cluster does not serve {kind} in {api_version}")
            # There is nothing to compare with.
            self._term.on_compared(self._watch.id)
        return pause_asked_by(error)

    def _become(self, state: WatchState, reason: str = "") -> None:
        if state != self._report.state:
            write = log.warning if state in (WatchState.WAITING, WatchState.FULL) else log.info
            shown = WatchState.WAITING if state == WatchState.ABSENT else state
            write(f"watch is {shown}", watch=str(self._watch), **({"cause": reason} if reason else {}))
        self._report.state, self._report.reason = state, reason
        self._selection.note_state()

    def _show_progress(self) -> None:
        if self._is_broken:
            return
        if self._changed_meanwhile is not None:
            self._become(WatchState.LISTING)
        elif self._held_back:
            limit = f"KUBEREACTOR_EVENTS_MAX_BYTES={self._settings.events_max_bytes}"
            place = "in NATS" if self._store.reserve.is_short else f"under {limit}"
            waiting = counted(len(self._held_back), "new object waits", "new objects wait")
            self._become(WatchState.FULL, f"{waiting} for room {place}")
        else:
            self._become(WatchState.WATCHING)

    def _beat(self) -> None:
        health.beat(self._watch.id, next_within=self._patience)

    def _beat_of_list(self) -> None:
        health.beat(f"list of {self._watch.id}", next_within=self._patience)

    def _heard(self) -> None:
        self._report.contact_at = self._clock.now()
        self._selection.note_state()
        self._beat()

    async def _list_and_follow(self) -> None:
        """Returns when it is time for another comparison."""
        health.retire(self._watch.id)
        await self._term.ownership.require()
        await self._kind.discover()
        async with contextlib.AsyncExitStack() as listing:
            await listing.enter_async_context(self._kind.listing)
            listing.callback(self._end_listing)
            self._beat()
            pages = await listing.enter_async_context(contextlib.aclosing(self._term.kube.pages(self._watch)))
            self._version, first_page = await anext(pages)
            if self._report.contact_at:
                self._report.relists += 1
            # The first list starts the series at zero, or Prometheus would miss the first increase.
            metrics.relists.record(1 if self._report.contact_at else 0, watch=self._watch.id)
            self._changed_meanwhile, self._held_back, self._is_broken = set(), set(), False
            self._show_progress()
            await self._publisher.flush()
            is_new, listed_at = not await self._store.events.has_any(self._watch.id), self._version
            if self._watch.annotations:
                # Only the bus can tell whether a change has taken an object out of this selection.
                await self._read_bus(is_new)
            census = ExistenceCheck(self._term.kube, self._watch)
            exits, compared = Exits(census), asyncio.Event()

            async def follow() -> None:
                try:
                    await self._follow(exits)
                except ApiError:
                    # Otherwise a watch that is refused each time would keep every list from ending.
                    self._is_broken = True
                    await compared.wait()
                    health.retire(self._watch.id)
                    await exits.wait_until_empty()
                    raise

            async def compare_then_wait() -> None:
                if not self._watch.annotations:
                    if not is_new and len(first_page) >= _LONG_PAGE and listed_at.isdecimal():
                        await self._publish_recent(int(listed_at))
                    await self._read_bus(is_new)
                await self._compare(first_page, pages, census)
                await listing.aclose()
                self._term.on_compared(self._watch.id)
                self._term.on_carried(self._predecessors)
                compared.set()
                await self._until_next_comparison()

            # Following starts at once, so that a change need not wait for the end of a long list.
            work = [follow(), compare_then_wait()]
            if self._watch.has_ambiguous_deletions:
                work.append(exits.run(self._publisher.room, lambda each: self._send(each, fresh=True)))
            await first_to_end(*work)

    def _end_listing(self) -> None:
        health.retire(f"list of {self._watch.id}")
        self._on_bus, self._inherited, self._changed_meanwhile = {}, {}, None

    async def _publish_recent(self, listed_at: int) -> None:
        """An edit from just before a long list goes first. Whatever this misses, the list finds."""
        kube, events, changed = self._term.kube, self._store.events, self._changed_meanwhile
        assert changed is not None
        with contextlib.suppress(ApiError):
            for seen in (
                await recent.edited_before(kube, self._watch, listed_at) if await events.are_many() else ()
            ):
                self._beat_of_list()
                key = keys.object_key(seen.get("namespace"), seen["name"], seen.get("uid", ""))
                stored = await events.latest(EventKey(self._watch.id, key))
                if (known := found_in(stored)) and known.object["metadata"].get("resourceVersion") == seen[
                    "resourceVersion"
                ]:
                    continue
                if stored and key not in changed:
                    self._selection.note_stored(key, stored)
                for obj in await recent.as_listed(kube, self._watch, seen, listed_at):
                    content = await self._content(envelope.CHANGED, obj)
                    await self._publisher.room()
                    is_news = content.header != stored.event_header if stored else not self._publisher.is_full
                    if is_news and content.key == key and key not in changed:
                        await self._send(content, fresh=True, found_as=obj)
                        changed.add(key)

    async def _read_bus(self, is_new: bool) -> None:
        async for key, message in self._store.events.headers(self._watch.id):
            is_live = message.event_header.startswith(envelope.CHANGED)
            if is_live and keys.is_unshortened(key.tail):
                # The object comes again under its shortened key, and must not look deleted under this one.
                await self._store.events.delete(message.sequence)
            else:
                self._on_bus[key.tail] = hash(message.event_header) if is_live else _NOT_LIVE
                if key.tail in self._selection or key.tail not in (self._changed_meanwhile or ()):
                    self._selection.note_stored(key.tail, message)
            self._beat()
        # A reactor that asks for other objects or fields gets another watch, and must miss no deletion.
        self._predecessors = self._term.predecessors(self._watch.id, is_new)
        for watch_id in dict.fromkeys(each.watch_id for each in self._predecessors):
            givers = [each for each in self._predecessors if each.watch_id == watch_id]
            async for key, _ in self._store.events.headers(watch_id, namespace=self._watch.namespace):
                if (
                    not keys.is_unshortened(key.tail)
                    and self._on_bus.setdefault(key.tail, _INHERITED) == _INHERITED
                ):
                    earlier = self._inherited.get(key.tail)
                    self._inherited[key.tail] = earlier + givers if earlier else givers
                self._beat()

    async def _compare(self, first_page: list[Object], pages: Pages, census: ExistenceCheck) -> None:
        await self._publish_listed(first_page)
        async for _, items in pages:
            await self._publish_listed(items)
        # Only now is the list known to be complete.
        if missing := [key for key, header in self._on_bus.items() if header != _NOT_LIVE]:
            self._term.ownership.doubt()
            await self._term.ownership.require()
            await self._publish_missing(missing, census)
        await self._publisher.flush()

    async def _until_next_comparison(self) -> None:
        resync_at = self._clock.monotonic() + self._settings.resync * random.uniform(1, 1.1)
        while (left := resync_at - self._clock.monotonic()) > 0:
            if self._held_back and not self._publisher.is_full:
                return
            self._show_progress()
            if self._held_back:
                await asyncio.sleep(self._settings.heartbeat)
            else:
                self._some_held_back.clear()
                await wait_at_most(self._some_held_back, left + FIRST_PAUSE)

    def _hold_back(self, key: str) -> None:
        self._held_back.add(key)
        self._some_held_back.set()

    async def _content(self, event_type: str, obj: Object) -> Content:
        return await self._term.pacer.run(lambda: self._publisher.content(self._watch, event_type, obj))

    async def _publish_listed(self, items: list[Object]) -> None:
        """Empties `items`, so that the next page does not join this one in memory."""
        self._heard()
        self._beat_of_list()
        for obj in items:
            content = await self._content(envelope.CHANGED, obj)
            if (on_bus := self._on_bus.pop(content.key, None)) == hash(content.header):
                continue
            if on_bus is None and self._publisher.is_full:
                self._hold_back(content.key)
            else:
                await self._publish(content, fresh=False, found_as=obj)
        items.clear()

    async def _publish_missing(self, missing: list[str], census: ExistenceCheck) -> None:
        batch: list[Content] = []
        size = 0
        for key in missing:
            self._beat_of_list()
            if self._on_bus[key] == _INHERITED:
                sent, is_same_selection = await self._inherited_event(key)
            else:
                message = await self._store.events.latest(EventKey(self._watch.id, key))
                sent, is_same_selection = envelope.decode(message.data) if message else None, True
            if sent and key not in (self._changed_meanwhile or ()):
                last_seen = (await self._content(envelope.DELETED, sent.payload()))._replace(key=key)
                # What left other selectors may have stayed in ours, until it was deleted.
                if sent.type == envelope.CHANGED or (sent.type == envelope.LEFT and not is_same_selection):
                    batch.append(last_seen)
                    size += len(last_seen.data)
                else:
                    await self._publisher.room()
                    await self._send(
                        last_seen.as_type(sent.type), fresh=False, is_seen=not sent.finalstateunknown
                    )
            if size > BATCH_BYTES or key is missing[-1]:
                for content in await census.judge(batch):
                    await self._publish(content, fresh=False)
                batch, size = [], 0

    async def _inherited_event(self, key: str) -> tuple[Envelope | None, bool]:
        """A predecessor's event that is still to be handled, and whether it selected the same objects."""
        for each in self._inherited[key]:
            if not (message := await self._store.events.latest(EventKey(each.watch_id, key))):
                continue
            sent = envelope.decode(message.data)
            if not each.watch:
                return sent, True
            record_key = RecordKey(each.instance, each.route_id, key)
            if sent.type != envelope.CHANGED and await self._is_dealt_with(record_key, message):
                continue
            # Of an object that was too large, the bus has no labels.
            if sent.reference or self._watch.may_select(sent.payload(), each.watch):
                return sent, each.watch.selection == self._watch.selection
        return None, False

    async def _is_dealt_with(self, key: RecordKey, tombstone: Message) -> bool:
        record = (await self._store.records.read(key)).record
        sequence, _ = envelope.restated_in(tombstone.data) or (tombstone.sequence, 0)
        if not (record and record.done and record.sequence >= sequence):
            return False
        # The new replica has moved the dead letters that it found. One that is still here came later.
        return not (record.lettered and await self._store.dead.get(key))

    async def _publish(self, content: Content, *, fresh: bool, found_as: Object | None = None) -> None:
        await self._publisher.room()
        await self._send(content, fresh=fresh, found_as=found_as)

    async def _send(
        self, content: Content, *, fresh: bool, is_seen: bool = False, found_as: Object | None = None
    ) -> None:
        """It does not yield. A deletion that is not fresh counts as inferred, unless another watch saw it."""
        if not fresh and content.key in (self._changed_meanwhile or ()):
            return
        inferred = not fresh and not is_seen and content.type == envelope.DELETED
        is_selected = content.type == envelope.CHANGED
        selected = self._selection.found(content.key, found_as) if is_selected and found_as else None
        try:
            await self._publisher.publish(
                self._watch, content, fresh=fresh, inferred=inferred, selected=selected
            )
        except Unsendable as error:
            watch, cause = str(self._watch), str(error)
            log.error("an object cannot go on the bus", watch=watch, object=content.path, cause=cause)
        else:
            self._report.published += 1
            self._selection.note(content.key, is_selected, selected)

    async def _follow(self, exits: Exits) -> None:
        """After a break it resumes from its version. It raises if only a new list can help."""
        pause, breaks = FIRST_PAUSE, 0
        while True:
            began, version = self._clock.monotonic(), self._version
            try:
                if self._is_broken:
                    await self._term.ownership.require()
                    await self._kind.require_no_rollback(self._watch, version, as_of=began)
                await self._follow_one_request(exits)
                await asyncio.sleep(began + FIRST_PAUSE - self._clock.monotonic())
                lately = self._clock.monotonic() - self._settings.heartbeat
                await self._kind.require_no_rollback(self._watch, self._version, as_of=lately)
                self._heard()
                pause, breaks = FIRST_PAUSE, 0
            except Unavailable as error:
                if self._version != version or self._clock.monotonic() - began > self._settings.lease:
                    pause, breaks = FIRST_PAUSE, 0
                elif not self._is_broken:
                    # The request was accepted, so it may be the next change that cannot be delivered.
                    breaks += 1
                if isinstance(error, Expired) or breaks >= _BREAKS_AT_ONE_VERSION:
                    raise
                self._is_broken = True
                await self._rest(pause, self._note_failure(error))
                pause = min(2 * pause, self._settings.lease, self._settings.parked_retry)

    async def _follow_one_request(self, exits: Exits) -> None:
        def on_open() -> None:
            self._is_broken = False
            self._heard()
            self._show_progress()

        changes = self._term.kube.changes(self._watch, self._version, self._settings.watch_timeout, on_open)
        async with contextlib.aclosing(changes):
            async for change, obj in changes:
                self._heard()
                if change != "BOOKMARK":
                    await self._publish_change(change, obj, exits)
                self._version = obj["metadata"]["resourceVersion"]

    async def _publish_change(self, change: str, obj: Object, exits: Exits) -> None:
        if self._watch.annotations and not self._watch.selects_annotations(obj):
            if not (last_selected := await self._last_selected(obj)):
                return None
            # One write can take off the annotation and the last finalizer.
            change, obj = ("DELETED" if change == "DELETED" else "LEFT"), last_selected
        content = await self._content(_TYPES.get(change, envelope.CHANGED), obj)
        if earlier := exits.take(content.namespace, content.name):
            # It is back, or a successor has its name. Either settles what became of it.
            event_type = envelope.LEFT if earlier.uid == content.uid else envelope.DELETED
            await self._publish(earlier.as_type(event_type), fresh=True)
        if content.type == envelope.CHANGED and (
            content.key in self._held_back or (change == "ADDED" and self._publisher.is_full)
        ):
            return self._hold_back(content.key)
        self._held_back.discard(content.key)
        if self._changed_meanwhile is not None:
            self._changed_meanwhile.add(content.key)
        if change == "DELETED" and self._watch.has_ambiguous_deletions and not _was_removed(obj):
            return await exits.add(content)
        return await self._publish(content, fresh=True, found_as=obj)

    async def _last_selected(self, obj: Object) -> Object | None:
        """For an object that the annotations leave out: what the bus has of it, if it has just left them."""
        metadata = obj["metadata"]
        key = keys.object_key(metadata.get("namespace"), metadata["name"], metadata.get("uid", ""))
        self._held_back.discard(key)
        if self._changed_meanwhile is not None and key not in self._inherited:
            # A page that is older than this change may still show it as selected.
            self._changed_meanwhile.add(key)
        if key not in self._selection:
            return None
        await self._publisher.flush()
        message = await self._store.events.latest(EventKey(self._watch.id, key))
        return dict(envelope.decode(message.data).payload()) if message else None


def _was_removed(obj: Object) -> bool:
    metadata = obj["metadata"]
    return metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers")
