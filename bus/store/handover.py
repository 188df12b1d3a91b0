"""Starts a handler where its dry run, or the reactor's other handlers of the same events, stood (P15).

What they have finished is passed over: by the cursor in the log, and by the records of a schedule. What they
have not gets a record, so it is due like any other work. Each step can be repeated, and replicas may race.
"""

import collections
import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from bus.model import deploys, envelope, keys
from bus.model.declarations import FORMAT, Declaration, RetiredRoute, Route
from bus.model.deploys import Handover
from bus.model.errors import Conflict
from bus.model.keys import RecordKey
from bus.model.objects import identity_problem
from bus.model.stored import Cursor, Record
from bus.store.events import types_of_emitted
from bus.store.handed_letters import HandedLetters
from bus.store.handover_of_ticks import TickHanding, run_approved_tick
from bus.store.receipted import Receipted
from bus.store.records import Records
from bus.store.streams import Store


class _Giver(NamedTuple):
    instance: str
    route_id: str
    cursor: Cursor


class Handing:
    def __init__(
        self, store: Store, declaration: Declaration, now: float, up_to: int, on_progress: Callable[[], None]
    ) -> None:
        """Nothing after the sequence `up_to` of the log is passed over."""
        self._store, self._declaration, self._instance = store, declaration, declaration.instance
        self._dry_run = keys.instance_name(declaration.name, dry_run=True)
        self._now, self._up_to, self._on_progress = now, up_to, on_progress
        self._letters = HandedLetters(store, declaration, now)
        self._ticks = TickHanding(store, declaration, now, on_progress)

    async def carry_out(self, handover: Handover, alone_since: float) -> Cursor:
        """Returns the cursor that the route is to have. `alone_since` is when the dry run took its place."""
        route = handover.route
        if route.schedule:
            await self._ticks.carry_out(handover)
            return Cursor()
        if handover.dry_run and not handover.is_new:
            await self._keep_backlog(route, alone_since)
        for gone in handover.merged:
            await self._take_unfinished(route, gone)
        givers = [
            _Giver(instance, each.id, await self._store.cursors.of_route(instance, each))
            for instance, routes in ((self._dry_run, handover.dry_run), (self._instance, handover.siblings))
            for each in routes
        ]
        return await self._take_events(route, givers, was_armed=not handover.is_new) if givers else Cursor()

    async def _keep_backlog(self, route: Route, until: float) -> None:
        """What waited for the armed reactor before the dry run came is its own, as after an outage."""
        store = self._store
        own = await store.cursors.of_route(self._instance, route)
        async with contextlib.aclosing(store.emitted.since(await store.emitted.start_after(own))) as events:
            async for event in events:
                self._on_progress()
                if event.stored_at >= until:
                    break
                if route.source.key in types_of_emitted(event):
                    key = RecordKey(self._instance, route.id, envelope.receipt_key(event.data))
                    await _create(store.receipts, key, Record(format=FORMAT, sequence=event.sequence))

    async def _take_events(self, route: Route, givers: list[_Giver], *, was_armed: bool) -> Cursor:
        store, finished, doubtful = self._store, Receipted(), dict[str, int]()
        own = await store.cursors.of_route(self._instance, route)
        valid = [each.cursor for each in givers if await store.emitted.start_after(each.cursor) > 1]
        start = max(valid, key=lambda each: each.sequence, default=Cursor())
        own_start = await store.emitted.start_after(own)
        last, latest = start.sequence, start.at
        for giver in givers:
            async for key, (receipt, _), _ in store.receipts.scan(giver.instance, giver.route_id):
                self._on_progress()
                if not receipt or not receipt.sequence:
                    continue
                ours, last = RecordKey(self._instance, route.id, key.tail), max(last, receipt.sequence)
                is_dry = giver.instance == self._dry_run != self._instance
                if is_dry and receipt.planned and await store.plans.has_approval(key, self._now):
                    await _create(store.receipts, ours, Record(format=FORMAT, sequence=receipt.sequence))
                elif receipt.sequence < own_start:
                    continue
                elif not receipt.done:
                    doubtful[key.tail] = receipt.sequence
                elif is_dry and receipt.lettered:
                    # It was not dealt with, but days later only a person can tell whether it still should be.
                    await self._take_letter(key, ours, receipt)
                elif is_dry and receipt.planned and was_armed:
                    await self._report_only_planned(route, ours, receipt)
                if receipt.done and receipt.sequence > start.sequence:
                    finished.add(ours, receipt.sequence)
        last, source = min(last, self._up_to), route.source.key
        if max(start.sequence, own_start - 1) < last:
            async with contextlib.aclosing(store.emitted.since(max(start.sequence + 1, own_start))) as events:
                async for event in events:
                    self._on_progress()
                    if event.sequence > last:
                        break
                    latest, tail = max(latest, event.stored_at), envelope.receipt_key(event.data)
                    is_finished = finished.has(RecordKey(self._instance, route.id, tail), event.sequence)
                    if not is_finished and source in types_of_emitted(event):
                        doubtful[tail] = event.sequence
        for tail, sequence in doubtful.items():
            self._on_progress()
            if not any([await self._has_finished(each, tail, sequence, valid) for each in givers]):
                ours = RecordKey(self._instance, route.id, tail)
                await _create(store.receipts, ours, Record(format=FORMAT, sequence=sequence))
        return Cursor(last, latest) if latest else Cursor()

    async def _has_finished(self, giver: _Giver, tail: str, sequence: int, valid: list[Cursor]) -> bool:
        receipt = (await self._store.receipts.read(RecordKey(giver.instance, giver.route_id, tail))).record
        return receipt.done if receipt else giver.cursor in valid and sequence <= giver.cursor.sequence

    async def _take_letter(self, key: RecordKey, ours: RecordKey, receipt: Record) -> None:
        if not (await self._store.receipts.read(ours)).record and await self._letters.copy(key, ours):
            await _create(self._store.receipts, ours, replace(receipt, planned=""))

    async def _report_only_planned(self, route: Route, ours: RecordKey, receipt: Record) -> None:
        store = self._store
        if (await store.receipts.read(ours)).record or not (
            event := await store.emitted.at(receipt.sequence)
        ):
            return
        if lettered := await self._letters.for_only_planned(route, ours, receipt, event):
            await _create(store.receipts, ours, lettered)

    async def _take_unfinished(self, route: Route, gone: Route) -> None:
        """Of a handler that was merged into this one."""
        receipts = self._store.receipts
        async for key, (receipt, _), _ in receipts.scan(self._instance, gone.id):
            self._on_progress()
            if not receipt or (receipt.done and not receipt.lettered):
                continue
            ours = key._replace(route=route.id)
            if receipt.lettered:
                await self._letters.move(key, ours)
            before, revision = await receipts.read(ours)
            # One that was written since we began is that of a replica which has done this already.
            if not before or (before.done and before.at < self._now):
                with contextlib.suppress(Conflict):
                    await receipts.write(ours, replace(receipt, holder="", planned=""), revision)

    async def take_letters_of_deletions(self, predecessors: Mapping[str, Iterable[RetiredRoute]]) -> None:
        """A deletion that failed under the old watch is swept, and lives on only as its dead letter."""
        heirs = collections.defaultdict(list)
        for route in self._declaration.routes:
            for each in predecessors.get(route.source.key, ()) if route.source.changes_of else ():
                heirs[self._instance, each.route.id].append((each.route, route))
        for key in (await self._store.dead.census()).keys if heirs else ():
            self._on_progress()
            letter = await self._store.dead.get(key) if key[:2] in heirs else None
            event = letter.event if letter and isinstance(letter.event, dict) else {}
            if event.get("type") not in envelope.TOMBSTONES or identity_problem(event.get("data")):
                continue
            # If another handler has the watch too, the letter goes to the one that has its name.
            for old, route in sorted(heirs[key[:2]], key=lambda pair: pair[0].handler != pair[1].handler):
                assert old.watch and route.watch
                if old.source.has_code == route.source.has_code and route.watch.may_select(
                    event["data"], old.watch
                ):
                    await self._letters.move(key, key._replace(route=route.id))
                    break


async def pass_on_approved(store: Store, key: RecordKey, now: float) -> None:
    """For an approval in a dry run's plan, of an event or tick that the armed reactor has passed over."""
    dry = (await store.control.registration(key.instance).read()).value
    if not dry or not dry.declaration.dry_run:
        return
    # If there is none yet, it finds the approval when it registers.
    if not (armed := (await store.control.registration(dry.declaration.name).read()).value):
        return
    for route, twin in deploys.counterparts(armed.declaration.routes, dry.declaration.routes).items():
        ours = RecordKey(armed.declaration.instance, route.id, key.tail)
        if twin.id == key.route and route.source.in_log:
            if receipt := (await store.receipts.read(key)).record:
                await _create(store.receipts, ours, Record(format=FORMAT, sequence=receipt.sequence))
        elif twin.id == key.route and route.schedule and (record := (await store.records.read(key)).record):
            await run_approved_tick(store.records, ours, record, now)


async def _create(records: Records, key: RecordKey, record: Record) -> None:
    """Unless the handler has one already."""
    before, revision = await records.read(key)
    if not before:
        with contextlib.suppress(Conflict):
            await records.write(key, record, revision)
