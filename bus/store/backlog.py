"""How far each reactor is, from comparing events with records. No replica needs to be running."""

import collections
import dataclasses
from collections.abc import AsyncIterator, Iterable

from bus.jetstream.stream import Message, Stream
from bus.model import envelope, stored
from bus.model.declarations import Declaration
from bus.model.keys import token
from bus.model.outcomes import WAITS
from bus.model.stored import Record
from bus.store.streams import Store

_WAKES_COUNTED = 2000


@dataclasses.dataclass
class Tally:
    backlog: int = 0
    """Due or running."""
    oldest_waiting: float = 0
    timers: int = 0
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
        self._takers: dict[str, list[str]] = collections.defaultdict(list)
        """For a watch or an emitted type, the start of the record keys of its routes."""
        self._versions: dict[str, str] = {}
        for declaration in self.declarations.values():
            for route in declaration.routes:
                start = f"{declaration.instance}.{route.id}"
                self._takers[route.watch.id if route.watch else token(route.emitted_type)].append(start)
                self._versions[start] = declaration.version if route.watch else ""
        self._read_up_to: dict[str, int] = {}
        self._untouched: dict[str, tuple[int, float]] = {}
        self._recorded_early: dict[str, int] = {}
        self._unfinished: dict[str, Record] = {}
        self._wakes: dict[str, float] = {}
        self._letters: collections.Counter[str] = collections.Counter()
        self._letters_read_at = (0, 0)
        self.cleared_letters: list[int] = []
        self.tombstones: dict[str, tuple[int, float]] = {}
        self.watch_ids: set[str] = set()

    async def catch_up(self) -> None:
        store = self._store
        async for message in self._news(store.events, headers_only=True):
            watch_id, _, tail = message.key.partition(".")
            self.watch_ids.add(watch_id)
            self.tombstones.pop(message.key, None)
            if message.event_header.startswith(envelope.TOMBSTONES):
                self.tombstones[message.key] = (message.sequence, message.stored_at)
            self._expect(watch_id, tail, message)
        async for message in self._news(store.emitted):
            self._expect(message.key.partition(".")[0], envelope.receipt_key(message.data), message)
        await self._read_wakes()
        for records, events in ((store.records, store.events), (store.receipts, store.emitted)):
            async for message in self._news(records):
                self._note(message, self._read_up_to[events.name])
        await self._count_letters()

    async def _read_wakes(self) -> None:
        # One by one, since a work queue allows no second consumer.
        found = {}
        async for message in self._store.inbox.walk(">"):
            found[message.key] = message.stored_at
            if len(found) >= _WAKES_COUNTED:
                break
        self._wakes = found

    async def _news(self, stream: Stream, *, headers_only: bool = False) -> AsyncIterator[Message]:
        seen, last = self._read_up_to.setdefault(stream.name, 0), (await stream.state())["last_seq"]
        if last > seen:
            async for message in stream.scan(start=seen + 1, headers_only=headers_only):
                self._read_up_to[stream.name] = message.sequence
                yield message
            self._read_up_to[stream.name] = max(self._read_up_to[stream.name], last)

    def _expect(self, source: str, tail: str, event: Message) -> None:
        for start in self._takers.get(source, ()):
            key = f"{start}.{tail}"
            if self._recorded_early.pop(key, 0) < event.sequence:
                # An object that keeps changing has been waiting since its first change.
                self._untouched[key] = (event.sequence, self._untouched.get(key, (0, event.stored_at))[1])

    def _note(self, message: Message, events_read_up_to: int) -> None:
        key, record = message.key, stored.decode(message.data, Record)
        version = self._versions.get(".".join(key.split(".", 2)[:2]))
        self._unfinished.pop(key, None)
        if not record or version is None or (record.version != version and not record.gone):
            return
        if not record.done:
            record.at = record.at or message.stored_at
            self._unfinished[key] = record
        if record.sequence > events_read_up_to:
            self._recorded_early[key] = record.sequence
        if key in self._untouched and record.sequence >= self._untouched[key][0]:
            del self._untouched[key]

    async def _count_letters(self) -> None:
        state = await self._store.dead.state()
        if (now_at := (state["messages"], state["last_seq"])) != self._letters_read_at:
            found = [message async for message in self._store.dead.scan(headers_only=True)]
            is_cleared = {each.sequence: (each.headers or {}).get("Nats-Msg-Size") == "0" for each in found}
            self.cleared_letters = [sequence for sequence, cleared in is_cleared.items() if cleared]
            self._letters = collections.Counter(
                each.key.partition(".")[0] for each in found if not is_cleared[each.sequence]
            )
            self._letters_read_at = now_at

    def record_keys(self, event_key: str) -> list[str]:
        watch_id, _, tail = event_key.partition(".")
        return [f"{start}.{tail}" for start in self._takers.get(watch_id, ())]

    def is_open(self, record_key: str) -> bool:
        return record_key in self._untouched or record_key in self._unfinished or record_key in self._wakes

    def drop(self, event_key: str) -> None:
        """For an event that was swept."""
        self.tombstones.pop(event_key, None)
        for key in self.record_keys(event_key):
            self._untouched.pop(key, None)
            self._unfinished.pop(key, None)

    def tallies(self, now: float) -> dict[str, Tally]:
        tallies = {instance: Tally(dead_letters=self._letters[instance]) for instance in self.declarations}
        due_since = {key: since for key, (_, since) in self._untouched.items()}
        for key, since in self._wakes.items():
            if key not in self._unfinished or self._unfinished[key].wake != stored.wake_id(since):
                due_since.setdefault(key, since)
        for key, record in self._unfinished.items():
            tally = tallies[key.partition(".")[0]]
            if record.outcome in WAITS:
                tally.blocked[record.outcome, record.explanation] += 1
            if record.due <= now:
                due_since.setdefault(key, record.due or record.at)
            elif key not in due_since and record.outcome not in WAITS:
                tally.timers += 1
        for key, since in due_since.items():
            if owner := tallies.get(key.partition(".")[0]):
                owner.add_due(now - since)
        return tallies
