"""How far each reactor is, from comparing events with records. No replica needs to be running."""

import array
import bisect
import collections
import dataclasses
import enum
import functools
import itertools
import math
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec

from bus.jetstream.stream import Message
from bus.model import envelope, failures, transitions
from bus.model.declarations import Declaration
from bus.model.keys import EventKey, ObjectKey, RecordKey
from bus.model.outcomes import WAITS, Outcome
from bus.model.stored import Cursor, Record
from bus.store.base import Extent, TypedStream
from bus.store.events import source_of_emitted, types_of_emitted
from bus.store.finalizing import Finalizing
from bus.store.receipted import Receipted
from bus.store.records import Records
from bus.store.streams import Store
from bus.store.tail import Tail
from bus.store.untouched import Untouched

_WAKES_COUNTED = 2000
_SOON = 300
"""Timers that are further off than this many seconds are only counted, and looked at this rarely."""


@dataclasses.dataclass
class Tally:
    backlog: int = 0
    """Due or running."""
    oldest_waiting: float = 0
    timers: int = 0
    late_timers: int = 0
    """The part of the backlog that is timers which have been due for more than a lease."""
    latest_timer: float = 0
    blocked: dict[tuple[str, str], int] = dataclasses.field(default_factory=dict)
    """By outcome and cause. One cause stands for all that differ from it only in names and numbers."""
    dead_letters: int = 0
    finalizing: int = 0
    """Deleted objects that the reactor's finalizers keep."""
    oldest_finalizing: float = 0
    running: int = 0
    longest_running: float = 0
    awaiting_approval: int = 0
    denied: int = 0
    last_ticks: dict[str, float] = dataclasses.field(default_factory=dict)
    """By the id of a scheduled route."""

    def add_due(self, waiting_for: float, count: int = 1) -> None:
        self.backlog += count
        self.oldest_waiting = max(self.oldest_waiting, waiting_for)


class WorkState(enum.StrEnum):
    RUNNING = "running"
    BLOCKED = "blocked"
    APPROVAL = "approval"
    DUE = "due"
    SLEEPING = "sleeping"
    DENIED = "denied"


class OpenWork(NamedTuple):
    key: RecordKey
    state: WorkState
    since: float
    """When it began to run or became due, or else when its last attempt ended."""
    due: float


class _Block(NamedTuple):
    outcome: str
    cause: str
    pattern: str


class _Wake(NamedTuple):
    """Without the event that a replay carries."""

    id: int
    at: float


_WAITS_FOR_A_PERSON = {Outcome.APPROVAL.value: WorkState.APPROVAL, Outcome.DENIED.value: WorkState.DENIED}


class _Unfinished(msgspec.Struct, gc=False):
    """The little that is kept of a record, since there can be one for each object."""

    sequence: int
    wake: int
    due: float
    at: float
    is_timer: bool
    blocked_by: _Block | None
    with_a_person: WorkState | None
    started_at: float
    """0 unless a replica holds it."""
    stored_at: float


class Backlog:
    """Remembers only unfinished work, and each `catch_up` reads only what is new."""

    def __init__(self, store: Store, declarations: Iterable[Declaration]) -> None:
        self._store = store
        self.declarations = {each.instance: each for each in declarations}
        self._takers: dict[str, list[tuple[str, str]]] = collections.defaultdict(list)
        """For a watch or an emitted type, the instance and id of its routes."""
        self._codes: dict[tuple[str, str], tuple[str, int]] = {}
        self._subscribers: dict[tuple[str, str], Cursor] = {}
        """The routes that read the log."""
        self._finalizing = Finalizing(store, self.declarations.values())
        for declaration in self.declarations.values():
            for route in declaration.routes:
                taker = (declaration.instance, route.id)
                self._takers[route.source.key].append(taker)
                self._codes[taker] = declaration.code_for(route)
                if route.source.in_log:
                    self._subscribers[taker] = Cursor()
        self._tails = {
            each: Tail(each) for each in (store.events, store.emitted, store.records, store.receipts)
        }
        self._untouched = Untouched(self._takers)
        self._recorded_early: dict[RecordKey, int] = {}
        self._echoes: dict[RecordKey, str] = {}
        """Each `Record.echo` whose event has not been read yet."""
        self._receipted = Receipted()
        self._unfinished: dict[RecordKey, _Unfinished] = {}
        """Running, blocked, waiting for a person, or due by `_horizon`. The rest are in `_asleep`."""
        self._asleep: dict[str, dict[RecordKey, _Unfinished]] = {each: {} for each in self.declarations}
        self._horizon = 0.0
        self._last_ticks: dict[str, dict[str, float]] = {each: {} for each in self.declarations}
        self._wakes: dict[RecordKey, _Wake] = {}
        self._letters: collections.Counter[str] = collections.Counter()
        self._extents: dict[TypedStream, Extent] = {}
        self._first_emitted = 0
        self.emitted: dict[str, array.array[int]] = {}
        """The sequences in the log, by `source_of_emitted`."""
        self.cleared_letters: list[int] = []
        self.tombstones: dict[EventKey, tuple[int, float]] = {}
        self.watch_ids: set[str] = set()

    async def catch_up(self) -> None:
        store, tails = self._store, self._tails
        await tails[store.events].catch_up(self._read_events)
        await self._finalizing.catch_up()
        # Before the receipts, which are written before a cursor passes their events.
        await self._read_cursors()
        if not tails[store.emitted].position:
            await tails[store.receipts].catch_up(self._read_receipts_ahead)
        await tails[store.emitted].catch_up(self._read_emitted)
        self._receipted.clear()
        await self._forget_expired()
        await self._read_if_changed(store.inbox, self._read_wakes)
        for records, events in ((store.records, store.events), (store.receipts, store.emitted)):
            await tails[records].catch_up(functools.partial(self._read_records, records, tails[events]))
        await self._read_if_changed(store.dead, self._count_letters)

    async def _read_cursors(self) -> None:
        before = dict(self._subscribers)
        for instance in dict.fromkeys(instance for instance, _ in before):
            for route_id, cursor in (await self._store.cursors.read(instance)).items():
                if (instance, route_id) in before:
                    self._subscribers[instance, route_id] = cursor
        for taker, cursor in self._subscribers.items():
            if cursor != before[taker]:
                self._pass_over(taker, cursor.covers)

    def _pass_over(self, taker: tuple[str, str], is_passed: Callable[[int, float], bool]) -> None:
        for key in [key for key, sequence, at in self._untouched.of(taker) if is_passed(sequence, at)]:
            self._untouched.discard(key)

    async def _read_if_changed(self, table: TypedStream, read: Callable[[], Awaitable[None]]) -> None:
        if (extent := await table.extent()) != self._extents.get(table):
            await read()
            self._extents[table] = extent

    async def _read_events(self, start: int, _last: int) -> AsyncIterator[int]:
        async for key, message in self._store.events.headers(start=start):
            self.watch_ids.add(key.source)
            self.tombstones.pop(key, None)
            if message.event_header.startswith(envelope.TOMBSTONES):
                self.tombstones[key] = (message.sequence, message.stored_at)
            self._expect(key, message)
            self._finalizing.note(key, message)
            yield message.sequence

    async def _read_emitted(self, start: int, _last: int) -> AsyncIterator[int]:
        async for message in self._store.emitted.since(start):
            self.emitted.setdefault(source_of_emitted(message), array.array("Q")).append(message.sequence)
            for emitted_type in sorted(types_of_emitted(message) & self._takers.keys()):
                self._expect(EventKey(emitted_type, envelope.receipt_key(message.data)), message)
            yield message.sequence

    async def _forget_expired(self) -> None:
        if self.emitted and (first := (await self._store.emitted.extent()).first) != self._first_emitted:
            self._first_emitted = first
            for source, sequences in list(self.emitted.items()):
                del sequences[: bisect.bisect_left(sequences, first)]
                if not sequences:
                    del self.emitted[source]
            for taker in self._subscribers:
                self._pass_over(taker, lambda sequence, _: sequence < first)

    def unhandled_emitted(self) -> set[int]:
        """The sequences of the emitted events that some reactor has not finished with."""
        found = {sequence for taker in self._subscribers for _, sequence, _ in self._untouched.of(taker)}
        for group in (self._unfinished, *self._asleep.values()):
            found.update(work.sequence for key, work in group.items() if key[:2] in self._subscribers)
        return found

    async def _read_records(
        self, records: Records, events: Tail, start: int, _last: int
    ) -> AsyncIterator[int]:
        async for key, (record, revision), stored_at in records.scan(start=start):
            self._note(key, record, stored_at, events.position)
            yield revision

    async def _read_receipts_ahead(self, start: int, _last: int) -> AsyncIterator[int]:
        """Before the log's first read, which would otherwise hold a key for each of a million events."""
        async for key, (record, revision), stored_at in self._store.receipts.scan(start=start):
            self._note(key, record, stored_at, math.inf)
            if record and key[:2] in self._subscribers:
                self._receipted.add(key, record.sequence)
            yield revision

    async def _read_wakes(self) -> None:
        found = {}
        async for sent in self._store.inbox.waiting():
            found[sent.key] = _Wake(sent.id, sent.at)
            if len(found) >= _WAKES_COUNTED:
                break
        self._wakes = found

    def _expect(self, event_key: EventKey, event: Message) -> None:
        if takers := self._takers.get(event_key.source):
            # Most events of a watch are news to all, which spares a look at each taker.
            may_be_known = self._recorded_early or self._echoes or takers[0] in self._subscribers
            keys = self.record_keys(event_key) if may_be_known else ()
            known = [key[:2] for key in keys if self._is_dealt_with(key, event)]
            self._untouched.add(event_key, event, except_for=known)

    def _is_dealt_with(self, key: RecordKey, event: Message) -> bool:
        cursor = self._subscribers.get(key[:2])
        echo, recorded = self._echoes.pop(key, None), self._recorded_early.pop(key, 0)
        if echo and recorded >= event.sequence:
            self._echoes[key] = echo
        return (
            recorded >= event.sequence
            or echo == event.event_id
            or self._receipted.has(key, event.sequence)
            or (cursor is not None and cursor.covers(event.sequence, event.stored_at))
        )

    def _note(
        self, key: RecordKey, record: Record | None, stored_at: float, events_read_up_to: float
    ) -> None:
        if not (code := self._codes.get(key[:2])):
            return
        self._finish(key)
        version, revision = code
        if not record or not (record.gone or (record.version == version and record.revision >= revision)):
            return
        if record.tick > self._last_ticks[key.instance].get(key.route, 0):
            self._last_ticks[key.instance][key.route] = record.tick
        if not (record.done or transitions.awaits_first_event(record)):
            with_a_person = _WAITS_FOR_A_PERSON.get(record.outcome)
            work = _Unfinished(
                record.sequence,
                record.wake,
                record.due,
                record.at or stored_at,
                is_timer=record.outcome == Outcome.AGAIN and not record.holder,
                blocked_by=_block(key, record) if record.outcome in WAITS else None,
                with_a_person=with_a_person,
                started_at=(record.started_at or stored_at) if record.holder else 0,
                stored_at=stored_at,
            )
            is_asleep = work.due > self._horizon and not (work.blocked_by or with_a_person or record.holder)
            (self._asleep[key.instance] if is_asleep else self._unfinished)[key] = work
        if record.sequence > events_read_up_to:
            self._recorded_early[key] = record.sequence
        has_echoed = record.echo and self._untouched.has_event(key, record.echo)
        if record.echo and not has_echoed:
            self._echoes[key] = record.echo
        self._untouched.discard(key, up_to=math.inf if has_echoed else record.sequence)

    def _finish(self, key: RecordKey) -> None:
        self._echoes.pop(key, None)
        self._unfinished.pop(key, None)
        self._asleep[key.instance].pop(key, None)

    def _work_on(self, key: RecordKey) -> _Unfinished | None:
        return self._unfinished.get(key) or self._asleep.get(key.instance, {}).get(key)

    async def _count_letters(self) -> None:
        keys, self.cleared_letters = await self._store.dead.census()
        self._letters = collections.Counter(key.instance for key in keys)

    def record_keys(self, event_key: EventKey) -> Iterator[RecordKey]:
        return (RecordKey(*taker, event_key.tail) for taker in self._takers.get(event_key.source, ()))

    def is_open(self, key: RecordKey) -> bool:
        return self._is_untouched(key) or key in self._wakes or self._work_on(key) is not None

    def _is_untouched(self, key: RecordKey) -> bool:
        return self._untouched.since(key) is not None

    def drop(self, event_key: EventKey, sequence: int) -> None:
        """For a tombstone that was swept. A newer event may have been read meanwhile."""
        if self.tombstones.get(event_key, (0, 0))[0] != sequence:
            return
        del self.tombstones[event_key]
        for key in self.record_keys(event_key):
            self._untouched.discard(key)
            self._finish(key)

    def _move_horizon(self, now: float) -> None:
        if now < self._horizon:
            return
        self._horizon = now + _SOON
        for asleep in self._asleep.values():
            for key in [key for key, work in asleep.items() if work.due <= self._horizon]:
                self._unfinished[key] = asleep.pop(key)

    def tallies(self, now: float) -> dict[str, Tally]:
        self._move_horizon(now)
        tallies = {
            instance: Tally(
                timers=len(asleep),
                dead_letters=self._letters[instance],
                last_ticks=dict(self._last_ticks[instance]),
            )
            for instance, asleep in self._asleep.items()
        }
        for instance, since in self._finalizing.waiting():
            tallies[instance].finalizing += 1
            tallies[instance].oldest_finalizing = max(tallies[instance].oldest_finalizing, now - since)
        due_since, examples = self._due_since(now), dict[tuple[str, str, str], str]()
        for key, work in self._unfinished.items():
            tally, state = tallies[key.instance], self._state_of(work, key in due_since, now)
            if block := work.blocked_by:
                cause = examples.setdefault((key.instance, block.outcome, block.pattern), block.cause)
                tally.blocked[block.outcome, cause] = tally.blocked.get((block.outcome, cause), 0) + 1
            if work.is_timer and (lateness := now - work.due) > self._store.settings.lease:
                tally.late_timers += 1
                tally.latest_timer = max(tally.latest_timer, lateness)
            if state == WorkState.RUNNING:
                tally.running += 1
                tally.longest_running = max(tally.longest_running, now - work.started_at)
            tally.timers += state == WorkState.SLEEPING
            tally.awaiting_approval += state == WorkState.APPROVAL
            tally.denied += state == WorkState.DENIED
        for key, since in due_since.items():
            if owner := tallies.get(key.instance):
                is_counted_below = self._is_untouched(key)
                owner.add_due(now - since, 0 if is_counted_below else 1)
                owner.timers -= not is_counted_below and key in self._asleep[key.instance]
        for taker, count, since in self._untouched.totals():
            owner = tallies[taker[0]]
            owner.add_due(now - since, count)
            if asleep := self._asleep[taker[0]]:
                owner.timers -= sum(key in asleep for key, _, _ in self._untouched.of(taker))
        return tallies

    def open_work(self, now: float) -> Iterator[OpenWork]:
        """In no order. Use it up before the next `catch_up`."""
        self._move_horizon(now)
        due_since = self._due_since(now)
        for group in (self._unfinished, *self._asleep.values()):
            for key, work in group.items():
                due = due_since.pop(key, self._untouched.since(key))
                state = self._state_of(work, due is not None, now)
                since = due if due is not None and state == WorkState.DUE else work.started_at or work.at
                yield OpenWork(key, state, since, work.due)
        for key, since in due_since.items():
            if key[:2] in self._codes and not self._is_untouched(key):
                yield OpenWork(key, WorkState.DUE, since, 0)
        for taker in self._codes:
            for key, _, since in self._untouched.of(taker):
                if not self._work_on(key):
                    yield OpenWork(key, WorkState.DUE, since, 0)

    def _due_since(self, now: float) -> dict[RecordKey, float]:
        """Of what is due or running among the wakes and `_unfinished`. Any other event is due too."""
        keys = itertools.chain(self._wakes, self._unfinished) if self._untouched else ()
        found = {key: since for key in keys if (since := self._untouched.since(key)) is not None}
        for key, sent in self._wakes.items():
            if not (work := self._work_on(key)) or work.wake != sent.id:
                found.setdefault(key, sent.at)
        for key, work in self._unfinished.items():
            if work.due <= now:
                since = work.due or work.started_at or work.at
                found[key] = min(found.get(key, since), since) if work.started_at else found.get(key, since)
        return found

    def _state_of(self, work: _Unfinished, is_due: bool, now: float) -> WorkState:
        # A holder that has died stays in the record until another replica takes over.
        if work.started_at and now - work.stored_at < 2 * self._store.settings.lease:
            return WorkState.RUNNING
        if work.blocked_by:
            return WorkState.BLOCKED
        return WorkState.DUE if is_due else work.with_a_person or WorkState.SLEEPING


def _block(key: RecordKey, record: Record) -> _Block:
    pattern = failures.pattern(record.explanation, ObjectKey.parse(key.tail))
    return _Block(record.outcome, record.explanation, sys.intern(pattern))
