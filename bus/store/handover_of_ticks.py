"""Starts a schedule where its dry run stood, or where it stood itself under other selectors (P15)."""

import asyncio
import contextlib
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from bus.jetstream.stream import Message
from bus.model import envelope, keys, ticks, transitions
from bus.model.declarations import FORMAT, Declaration, Route
from bus.model.deploys import Handover
from bus.model.errors import Conflict
from bus.model.keys import EventKey, RecordKey
from bus.model.objects import identity_problem
from bus.model.outcomes import Outcome
from bus.model.stored import Record
from bus.store.handed_letters import HandedLetters
from bus.store.records import Known, Records
from bus.store.streams import Store

_TICK_IS_OVER = ("", Outcome.DONE, Outcome.IGNORED, Outcome.DEAD)
_TIME_TO_STAND_BY = 300.0
"""For the old replicas, counted from when the deploy begins to take their records over."""


class TickHanding:
    def __init__(
        self, store: Store, declaration: Declaration, now: float, on_progress: Callable[[], None]
    ) -> None:
        self._store, self._records, self._declaration = store, store.records, declaration
        self._now, self._on_progress = now, on_progress
        self._letters = HandedLetters(store, declaration, now)

    async def carry_out(self, handover: Handover) -> None:
        for former in handover.merged:
            await self._take_from_former(handover.route, former)
        for twin in handover.dry_run[:1]:
            await self._take_from_dry_run(handover.route, twin)

    async def _take_from_dry_run(self, route: Route, twin: Route) -> None:
        records, dry_run = self._records, keys.instance_name(self._declaration.name, dry_run=True)
        async for key, (dry, _), _ in records.scan(dry_run, twin.id):
            self._on_progress()
            if not dry or not dry.next_tick or dry.fingerprint != ticks.FINGERPRINT:
                continue
            ours = RecordKey(self._declaration.instance, route.id, key.tail)
            before, revision = await records.read(ours)
            is_open = dry.tick and (dry.holder or dry.outcome not in _TICK_IS_OVER)
            awaited = dry.tick if is_open else dry.next_tick
            is_approved = dry.planned and await self._store.plans.has_approval(key, self._now)
            # A dry run that has had no tick yet leaves the armed reactor the one that it is late for.
            if not before or (dry.tick and before.next_tick < awaited):
                record = _asleep_until(awaited, dry, before)
                if before and dry.planned and not (is_open or is_approved):
                    event = await self._event_of(route, key)
                    lettered = event and await self._letters.for_only_planned(route, ours, dry, event)
                    record = replace(lettered, wake=before.wake) if lettered else record
                with contextlib.suppress(Conflict):
                    await records.write(ours, record, revision)
            if is_approved:
                await run_approved_tick(records, ours, dry, self._now)

    async def _event_of(self, route: Route, key: RecordKey) -> Message | None:
        if route.watch:
            return await self._store.events.latest(EventKey(route.watch.id, key.tail))
        return Message("", 1, 0, msgspec.json.encode(ticks.clock_event(self._declaration.name)))

    async def _take_from_former(self, route: Route, former: Route) -> None:
        running = []
        async for key, (record, _), _ in self._records.scan(self._declaration.instance, former.id):
            self._on_progress()
            if record and record.next_tick and await self._stays_selected(key, route, former):
                if record.holder:
                    running.append(key)
                else:
                    await self._move(key, route)
        await asyncio.gather(*(self._move(key, route) for key in running))

    async def _stays_selected(self, key: RecordKey, route: Route, former: Route) -> bool:
        assert route.watch and former.watch
        with contextlib.suppress(ValueError, envelope.NewerFormat):
            if event := await self._event_of(former, key):
                sent = envelope.decode(event.data)
                exists = sent.type == envelope.CHANGED and not identity_problem(sent.payload())
                return exists and route.watch.may_select(sent.payload(), former.watch)
        return False

    async def _move(self, key: RecordKey, route: Route) -> None:
        """Old replicas may still be working, so their record is put to sleep. Else both would run a tick."""
        records, ours, until = self._records, key._replace(route=route.id), self._now + _TIME_TO_STAND_BY
        while True:
            record, revision = await self._after_its_run(key)
            if not record:
                return
            before, replaces = await records.read(ours)
            with contextlib.suppress(Conflict):
                # Another new replica may have come first.
                if not before or not (before.holder or _progress(before) >= _progress(record)):
                    await records.write(ours, _inherited(record, self._now), replaces)
                if record.lettered:
                    await self._letters.move(key, ours)
                if record.due < until:
                    await records.write(key, replace(record, due=until), revision)
                return

    async def _after_its_run(self, key: RecordKey) -> Known:
        settings, known, silence = self._store.settings, await self._records.read(key), 0.0
        while known.record and known.record.holder:
            if silence > settings.lease:
                return known._replace(record=transitions.on_death(known.record))
            await asyncio.sleep(settings.heartbeat)
            self._on_progress()
            known, before = await self._records.read(key), known
            silence = silence + settings.heartbeat if known.revision == before.revision else 0
        return known


def _progress(record: Record) -> tuple[float, float]:
    return record.next_tick, record.at


def _inherited(record: Record, now: float) -> Record:
    """Its plan stays behind, so a tick that waits for approval runs again, to ask anew."""
    due = now if record.outcome == Outcome.APPROVAL else record.due
    return replace(record, sequence=0, checksum=0, planned="", due=due)


def _asleep_until(tick: float, dry: Record, before: Record | None) -> Record:
    record = Record(format=FORMAT, sequence=dry.sequence, checksum=dry.checksum, fingerprint=dry.fingerprint)
    record.due = record.next_tick = tick
    return transitions.replacing(before, record)


async def run_approved_tick(records: Records, ours: RecordKey, dry: Record, now: float) -> None:
    """As one that has waited for approval, so it is late only for a reactor that asks nobody."""
    before, revision = await records.read(ours)
    if before and not before.holder and before.tick < dry.tick and before.next_tick == dry.next_tick:
        waiting = replace(before, tick=dry.tick, due=now, outcome=Outcome.APPROVAL, cause=dry.cause)
        waiting.asked_at = dry.tick
        with contextlib.suppress(Conflict):
            await records.write(ours, waiting, revision)
