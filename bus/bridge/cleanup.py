"""Bounds storage by removing what is no longer needed. It deletes by sequence, so news survives."""

import array
import asyncio
import bisect
import collections
import contextlib
import itertools

from bus.bridge import inheritance
from bus.model import former_finalizers
from bus.model.declarations import FormerFinalizer, Registration
from bus.model.errors import ApiError, Conflict
from bus.model.keys import EventKey
from bus.model.stored import Emitters
from bus.process.clock import Clock
from bus.store.backlog import Backlog
from bus.store.finalizing import is_still_carried
from bus.store.shares import is_crowded
from bus.store.streams import Store
from bus.telemetry.log import log

_SMALL_STREAM = 2000
_READS_PER_DELETION = 10
_DELETED_AT_ONCE = 64
_EMITTERS_COUNTED = 50
_ANSWER_KEPT = 30 * 86400.0
"""After an approval has expired. A denial stays until a person lifts it."""
# Parts of the log's limit. Room is made before the log is so crowded that anyone has to wait.
_LOG_TRIMMED_AT, _LOG_TRIMMED_TO, _LOG_KEPT_OF_EACH = 0.75, 0.7, 0.01


async def fill_reserve(store: Store) -> None:
    """The bus works without a reserve, as it must under a low `max_streams`. `doctor` says if it has none."""
    try:
        await store.reserve.fill()
    except ApiError as error:
        log.debug("cannot store the reserve", cause=str(error))


class Cleanup:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store, self._settings, self._clock = store, store.settings, clock
        self._swept_at = self._swept_thoroughly_at = clock.monotonic()
        self._state_swept_up_to = 0
        self._emitters: dict[str, int] = {}

    async def sweep_if_due(self, backlog: Backlog, registrations: dict[str, Registration]) -> None:
        store = self._store
        is_due = self._clock.monotonic() - self._swept_at > self._settings.sweep
        # A full store can end each term before a sweep is due.
        if is_due or store.reserve.is_short:
            await self._sweep_tombstones(
                backlog, {each.watch_id for each in inheritance.awaited(registrations)}
            )
            while backlog.cleared_letters:
                await store.dead.delete(backlog.cleared_letters.pop())
            await fill_reserve(store)
        await self._make_room_in_log(backlog)
        if not is_due:
            return
        if is_crowded(state := await store.state.extent()) and state.last != self._state_swept_up_to:
            await self._sweep_state()
            self._state_swept_up_to = state.last
        await store.remove_unused_consumers(backlog.declarations.values())
        for instance, dry in registrations.items():
            armed = registrations.get(dry.declaration.name)
            if armed and armed.seen_at - dry.seen_at > self._settings.abandoned_after:
                log.info("forgetting a dry run whose reactor is armed", reactor=dry.declaration.name)
                await store.forget(instance)
        for found in registrations.values():
            await self._end_releases(found, former_finalizers.taken_over(found, registrations.values()))
        self._swept_at = self._clock.monotonic()

    async def _end_releases(self, found: Registration, taken_over: list[FormerFinalizer]) -> None:
        """Ends the watch of each former finalizer that no object carries, or that another reactor has."""
        store, long_ago = self._store, self._clock.now() - self._settings.sweep
        # By then the replicas that put it on have stood down, and the bridge has started the watch.
        ripe = [each for each in found.former_finalizers if not each.is_freed and each.since < long_ago]
        leader = (await store.control.leader.read()).value if ripe else None
        uncompared = leader.uncompared if leader else None
        compared = [each for each in ripe if uncompared is not None and each.watch.id not in uncompared]
        clean = [each for each in compared if not await is_still_carried(store, found.declaration, each)]
        if clean := clean + taken_over:
            document = store.control.registration(found.declaration.instance)
            latest, revision, _ = await document.read()
            with contextlib.suppress(Conflict):
                if latest:
                    await document.write(former_finalizers.freed(latest, clean), replaces=revision)

    async def _sweep_tombstones(self, backlog: Backlog, inherited: set[str]) -> None:
        """Those of the watches in `inherited` are yet to be carried over to other watches."""
        store, settings, now = self._store, self._settings, self._clock.now()
        ripe, longest_wait = [], 0.0
        for event_key, (sequence, stored_at) in backlog.tombstones.items():
            if event_key.source in inherited:
                continue
            unhandled = any(map(backlog.is_open, backlog.record_keys(event_key)))
            if (waited := now - stored_at - (settings.tombstone_ttl if unhandled else settings.sweep)) >= 0:
                ripe.append((event_key, sequence, unhandled))
                longest_wait = max(longest_wait, waited)
        if not ripe or not (longest_wait > settings.resync or await self._is_worth_sweeping(len(ripe))):
            return
        revisions = []
        for event_key, sequence, unhandled in ripe:
            if records := [str(key) for key in backlog.record_keys(event_key) if backlog.is_open(key)]:
                log.warning("a deletion expired before it was handled", records=records)
            await store.events.delete(sequence)
            backlog.drop(event_key, sequence)
            for key in backlog.record_keys(event_key):
                record, revision = await store.records.read(key)
                if record and record.sequence <= sequence and (record.done or unhandled):
                    revisions.append(revision)
        for revision in revisions:
            await store.records.delete(revision)

    async def _is_worth_sweeping(self, deletions: int) -> bool:
        """A sweep reads the header of every event and record, so in a large store deletions are gathered."""
        events = await self._store.events.extent()
        needs_room = self._store.reserve.is_short or events.size > 0.9 * self._settings.events_max_bytes
        return needs_room or events.messages <= max(_SMALL_STREAM, _READS_PER_DELETION * deletions)

    async def _make_room_in_log(self, backlog: Backlog) -> None:
        """Removes the oldest handled events of those that have emitted most. Each one's newest stay."""
        store = self._store
        if not backlog.emitted:
            return
        extent = await store.emitted.extent()
        if not extent.limit or extent.messages < _LOG_TRIMMED_AT * extent.limit:
            return
        excess, kept = (
            extent.messages - int(_LOG_TRIMMED_TO * extent.limit),
            int(_LOG_KEPT_OF_EACH * extent.limit),
        )
        # Taken together, since the backlog may read on while events are deleted.
        unhandled = backlog.unhandled_emitted()
        candidates = {source: sequences[: -kept - 1] for source, sequences in backlog.emitted.items()}
        for source in sorted(candidates, key=lambda each: -len(candidates[each])):
            handled = list(
                itertools.islice((each for each in candidates[source] if each not in unhandled), excess)
            )
            excess -= len(handled)
            for start in range(0, len(handled), _DELETED_AT_ONCE):
                await asyncio.gather(*map(store.emitted.delete, handled[start : start + _DELETED_AT_ONCE]))
            if (gone := set(handled)) and (sequences := backlog.emitted.get(source)):
                sequences[:] = array.array("Q", (each for each in sequences if each not in gone))
        sizes = collections.Counter({source: len(each) for source, each in backlog.emitted.items()})
        if (counts := dict(sizes.most_common(_EMITTERS_COUNTED))) != self._emitters:
            await store.control.emitters.write(Emitters(events=counts))
            self._emitters = counts

    async def _sweep_state(self) -> None:
        for sequence in [each async for each in self._store.state.expired(self._clock.now())]:
            await self._store.state.delete(sequence)

    async def sweep_thoroughly_if_due(self) -> bool:
        """Reads whole streams, for what no event points to. Returns whether it did."""
        if self._clock.monotonic() - self._swept_thoroughly_at <= self._settings.resync:
            return False
        await self._store.ready()
        await self._sweep_state()
        await self._sweep_records()
        await self._sweep_previous()
        await self._sweep_plans()
        await self._sweep_receipts()
        self._swept_thoroughly_at = self._clock.monotonic()
        return True

    async def _sweep_records(self) -> None:
        store, settings, now = self._store, self._settings, self._clock.now()
        # Newer records may belong to events or routes that the readings below miss.
        last_record = await store.records.last_sequence()
        on_bus = {hash(key) async for key, _ in store.events.headers()}
        registrations = await store.control.registrations()
        watch_of = {
            (each.instance, each.route_id): each.watch_id for each in inheritance.awaited(registrations)
        }
        watch_of |= {
            (instance, route.id): route.source.key
            for instance, registration in registrations.items()
            for route in registration.declaration.routes
        }
        revisions = []
        async for key, (record, revision), stored_at in store.records.scan():
            watch_id = watch_of.get(key[:2])
            # A schedule without objects has no event to vouch for its record.
            if (
                revision > last_record
                or watch_id == ""
                or (watch_id and hash(EventKey(watch_id, key.tail)) in on_bus)
            ):
                continue
            # An unfinished one without an event is the replay of a deletion, or a wake that came early.
            is_awaited = watch_id and record and not record.done
            if now - stored_at > (settings.tombstone_ttl if is_awaited else settings.sweep):
                revisions.append(revision)
        for revision in revisions:
            await store.records.delete(revision)

    async def _sweep_previous(self) -> None:
        """A handler clears its `event.previous` with the deletion, unless it has failed or been removed."""
        store = self._store
        # Listed first, since a record exists before its attempt stores one.
        if kept := [(hash(key), sequence) async for key, sequence in store.state.previous_objects()]:
            recorded = {hash(key) async for key, _, _ in store.records.scan()}
            for key, sequence in kept:
                if key not in recorded:
                    await store.state.delete(sequence)

    async def _sweep_plans(self) -> None:
        """Clears the plans of records that are gone or over, and removes answers that no longer matter."""
        store, now = self._store, self._clock.now()
        old = [
            sequence
            async for _, answer, sequence in store.plans.answers()
            if answer.approved and now > max(answer.at, answer.expires) + _ANSWER_KEPT
        ]
        plans = []
        async for key, plan, revision in store.plans.scan():
            if plan and now - plan.at > self._settings.sweep:
                plans.append((key, revision))
        registrations = await store.control.registrations() if plans else {}
        tables = {
            (instance, route.id): (store.records_of(route), each.declaration.dry_run)
            for instance, each in registrations.items()
            for route in each.declaration.routes
        }
        for key, revision in plans:
            records, is_dry = tables.get(key[:2], (None, False))
            record = (await records.read(key)).record if records else None
            if not record or not (record.holder or (record.planned and (is_dry or not record.done))):
                with contextlib.suppress(Conflict):
                    await store.plans.write(key, None, revision)
        for sequence in old:
            await store.plans.delete_answer(sequence)

    async def _sweep_receipts(self) -> None:
        """Once the log makes room by itself, their age alone no longer bounds them."""
        store = self._store
        extent = await store.emitted.extent()
        if not extent.limit or (await store.receipts.extent()).messages <= extent.limit:
            return
        logged, revisions = await store.emitted.sequences(), array.array("Q")
        async for _, (receipt, revision), _ in store.receipts.scan():
            if receipt and receipt.done and receipt.sequence <= extent.last:
                index = bisect.bisect_left(logged, receipt.sequence)
                if index == len(logged) or logged[index] != receipt.sequence:
                    revisions.append(revision)
        for revision in revisions:
            await store.receipts.delete(revision)
