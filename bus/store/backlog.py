"""How far each reactor is, from comparing events with records. No replica needs to be running."""

import collections
import dataclasses
from collections.abc import AsyncIterator, Callable, Iterable

from bus.jetstream.stream import Message
from bus.model import envelope
from bus.model.declarations import Declaration
from bus.model.keys import EventKey, RecordKey, token
from bus.model.outcomes import WAITS, Outcome
from bus.model.stored import Record
from bus.store.base import Table
from bus.store.events import types_of_emitted
from bus.store.inbox import SentWake
from bus.store.records import Records
from bus.store.streams import Store

_WAKES_COUNTED = 2000


@dataclasses.dataclass
class Tally:
    backlog: int = 0
    """Due or running."""
    oldest_waiting: float = 0
    timers: int = 0
    late_timers: int = 0
    """The part of the backlog that is timers which have been due for more than a lease."""
    latest_timer: float = 0
    blocked: collections.Counter[tuple[str, str]] = dataclasses.field(default_factory=collections.Counter)
    """By outcome and cause."""
    dead_letters: int = 0

    def add_due(self, waiting_for: float) -> None:
        self.backlog += 1
        self.oldest_waiting = max(self.oldest_waiting, waiting_for)


class Backlog:
    """Remembers only unfinished work, and each `catch_up` reads only what is new."""

    def __init__(self, store: Store, declarations: Iterable[Declaration]) -> None:
        self._store = store
        self.declarations = {each.instance: each for each in declarations}
        self._takers: dict[str, list[tuple[str, str]]] = collections.defaultdict(list)
        """For a watch or an emitted type, the instance and id of its routes."""
        self._versions: dict[tuple[str, str], str] = {}
        for declaration in self.declarations.values():
            for route in declaration.routes:
                taker = (declaration.instance, route.id)
                self._takers[route.watch.id if route.watch else token(route.emitted_type)].append(taker)
                self._versions[taker] = declaration.version if route.watch else ""
        self._read_up_to: dict[Table, int] = collections.defaultdict(int)
        self._untouched: dict[RecordKey, tuple[int, float]] = {}
        self._recorded_early: dict[RecordKey, int] = {}
        self._unfinished: dict[RecordKey, Record] = {}
        self._wakes: dict[RecordKey, SentWake] = {}
        self._letters: collections.Counter[str] = collections.Counter()
        self._letters_read_at = (0, 0)
        self.cleared_letters: list[int] = []
        self.tombstones: dict[EventKey, tuple[int, float]] = {}
        self.watch_ids: set[str] = set()

    async def catch_up(self) -> None:
        store = self._store
        await self._read_news(store.events, self._read_events)
        await self._read_news(store.emitted, self._read_emitted)
        await self._read_wakes()
        await self._read_news(
            store.records, lambda start: self._read_records(store.records, store.events, start)
        )
        await self._read_news(
            store.receipts, lambda start: self._read_records(store.receipts, store.emitted, start)
        )
        await self._count_letters()

    async def _read_news(self, table: Table, read: Callable[[int], AsyncIterator[int]]) -> None:
        """`read` takes in the messages from a sequence on, and yields the sequence of each."""
        if (last := await table.last_sequence()) > self._read_up_to[table]:
            async for sequence in read(self._read_up_to[table] + 1):
                self._read_up_to[table] = sequence
            self._read_up_to[table] = max(self._read_up_to[table], last)

    async def _read_events(self, start: int) -> AsyncIterator[int]:
        async for key, message in self._store.events.headers(start=start):
            self.watch_ids.add(key.source)
            self.tombstones.pop(key, None)
            if message.event_header.startswith(envelope.TOMBSTONES):
                self.tombstones[key] = (message.sequence, message.stored_at)
            self._expect(key, message)
            yield message.sequence

    async def _read_emitted(self, start: int) -> AsyncIterator[int]:
        async for message in self._store.emitted.since(start):
            for emitted_type in types_of_emitted(message):
                self._expect(EventKey(emitted_type, envelope.receipt_key(message.data)), message)
            yield message.sequence

    async def _read_records(self, records: Records, events: Table, start: int) -> AsyncIterator[int]:
        async for key, (record, revision), stored_at in records.scan(start=start):
            self._note(key, record, stored_at, self._read_up_to[events])
            yield revision

    async def _read_wakes(self) -> None:
        found = {}
        async for sent in self._store.inbox.waiting():
            found[sent.key] = sent
            if len(found) >= _WAKES_COUNTED:
                break
        self._wakes = found

    def _expect(self, event_key: EventKey, event: Message) -> None:
        for key in self.record_keys(event_key):
            if self._recorded_early.pop(key, 0) < event.sequence:
                # An object that keeps changing has been waiting since its first change.
                self._untouched[key] = (event.sequence, self._untouched.get(key, (0, event.stored_at))[1])

    def _note(self, key: RecordKey, record: Record | None, stored_at: float, events_read_up_to: int) -> None:
        version = self._versions.get(key[:2])
        self._unfinished.pop(key, None)
        if not record or version is None or (record.version != version and not record.gone):
            return
        if not record.done:
            record.at = record.at or stored_at
            self._unfinished[key] = record
        if record.sequence > events_read_up_to:
            self._recorded_early[key] = record.sequence
        if key in self._untouched and record.sequence >= self._untouched[key][0]:
            del self._untouched[key]

    async def _count_letters(self) -> None:
        if (fingerprint := await self._store.dead.fingerprint()) != self._letters_read_at:
            keys, self.cleared_letters = await self._store.dead.census()
            self._letters = collections.Counter(key.instance for key in keys)
            self._letters_read_at = fingerprint

    def record_keys(self, event_key: EventKey) -> list[RecordKey]:
        return [RecordKey(*taker, event_key.tail) for taker in self._takers.get(event_key.source, ())]

    def is_open(self, key: RecordKey) -> bool:
        return key in self._untouched or key in self._unfinished or key in self._wakes

    def drop(self, event_key: EventKey) -> None:
        """For an event that was swept."""
        self.tombstones.pop(event_key, None)
        for key in self.record_keys(event_key):
            self._untouched.pop(key, None)
            self._unfinished.pop(key, None)

    def tallies(self, now: float) -> dict[str, Tally]:
        tallies = {instance: Tally(dead_letters=self._letters[instance]) for instance in self.declarations}
        due_since = {key: since for key, (_, since) in self._untouched.items()}
        for key, sent in self._wakes.items():
            if key not in self._unfinished or self._unfinished[key].wake != sent.id:
                due_since.setdefault(key, sent.at)
        for key, record in self._unfinished.items():
            tally = tallies[key.instance]
            if record.outcome in WAITS:
                tally.blocked[record.outcome, record.explanation] += 1
            if record.due <= now:
                due_since.setdefault(key, record.due or record.at)
                lateness = now - record.due
                if (
                    record.outcome == Outcome.AGAIN
                    and not record.holder
                    and lateness > self._store.settings.lease
                ):
                    tally.late_timers += 1
                    tally.latest_timer = max(tally.latest_timer, lateness)
            elif key not in due_since and record.outcome not in WAITS:
                tally.timers += 1
        for key, since in due_since.items():
            if owner := tallies.get(key.instance):
                owner.add_due(now - since)
        return tallies
