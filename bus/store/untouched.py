"""The events that some handler has no record of yet. Each is kept once, however many handlers await it."""

import collections
import math
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from bus.jetstream.stream import Message
from bus.model.keys import EventKey, RecordKey

Taker = tuple[str, str]
"""An instance and the id of its route."""


class _Wait(msgspec.Struct, gc=False):
    sequence: int
    id_hash: int
    """Of the event's id."""
    takers: int
    """A bit for each of the source's takers that has been waiting since then."""
    since: float
    others: "_Wait | None"
    """Those that have been waiting since another version of the object."""


def _groups(wait: _Wait | None) -> Iterator[_Wait]:
    while wait:
        yield wait
        wait = wait.others


def _without(wait: _Wait | None, takers: int) -> _Wait | None:
    kept = None
    for each in list(_groups(wait)):
        each.takers &= ~takers
        if each.takers:
            each.others, kept = kept, each
    return kept


class Untouched:
    def __init__(self, takers: Mapping[str, Sequence[Taker]]) -> None:
        """`takers` is by the source of their events."""
        self._takers = takers
        self._waits: dict[str, dict[str, _Wait]] = {source: {} for source in takers}
        self._places = {
            taker: (self._waits[source], 1 << number)
            for source, group in takers.items()
            for number, taker in enumerate(group)
        }

    def __len__(self) -> int:
        return sum(map(len, self._waits.values()))

    def add(self, key: EventKey, event: Message, except_for: Sequence[Taker]) -> None:
        """Whoever awaited an earlier version has been waiting since then."""
        waits, new = self._waits[key.source], (1 << len(self._takers[key.source])) - 1
        sequence, id_hash = event.sequence, hash(event.event_id)
        excepted = sum(self._places[taker][1] for taker in except_for)
        others = _without(waits.pop(key.tail, None), excepted)
        for each in _groups(others):
            each.sequence, each.id_hash = sequence, id_hash
            new &= ~each.takers
        new &= ~excepted
        if wait := (_Wait(sequence, id_hash, new, event.stored_at, others) if new else others):
            waits[key.tail] = wait

    def discard(self, key: RecordKey, up_to: float = math.inf) -> None:
        """Unless its event has a sequence above `up_to`."""
        waits, bit = self._places[key[:2]]
        if (wait := waits.get(key.tail)) and wait.sequence <= up_to:
            if left := _without(wait, bit):
                waits[key.tail] = left
            else:
                del waits[key.tail]

    def has_event(self, key: RecordKey, event_id: str) -> bool:
        wait = self._places[key[:2]][0].get(key.tail)
        return wait is not None and wait.id_hash == hash(event_id)

    def since(self, key: RecordKey) -> float | None:
        waits, bit = self._places.get(key[:2], ({}, 0))
        return next((each.since for each in _groups(waits.get(key.tail)) if each.takers & bit), None)

    def of(self, taker: Taker) -> Iterator[tuple[RecordKey, int, float]]:
        """With the sequence of each event, and the time since which it has been waiting."""
        waits, bit = self._places[taker]
        wait: _Wait | None
        for tail, wait in waits.items():
            while wait and not wait.takers & bit:
                wait = wait.others
            if wait:
                yield RecordKey(*taker, tail), wait.sequence, wait.since

    def totals(self) -> Iterator[tuple[Taker, int, float]]:
        """For each taker that has any: how many, and since when the oldest has been waiting."""
        for source, waits in self._waits.items():
            times = collections.defaultdict[int, list[float]](list)
            wait: _Wait | None
            for wait in waits.values():
                while wait:
                    times[wait.takers].append(wait.since)
                    wait = wait.others
            groups = [(takers, len(each), min(each)) for takers, each in times.items()]
            for number, taker in enumerate(self._takers[source]):
                if own := [group for group in groups if group[0] >> number & 1]:
                    yield taker, sum(count for _, count, _ in own), min(since for _, _, since in own)
