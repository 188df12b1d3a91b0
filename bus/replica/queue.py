"""The order of work (P12): each class of work in turn, and within a class each lane in turn. It is pure."""

import enum
import heapq
import itertools
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
_STALE_TIMERS_ALLOWED = 1000
_ROUNDS_PER_ECHO = 10


class WorkClass(enum.IntEnum):
    """Why a key is due. A waiting key moves only to a higher class, so it cannot be put back for ever."""

    SPARE = enum.auto()
    """Another replica's share, taken only when there is nothing else to do."""
    ECHO = enum.auto()
    """A handler's own write, come back as an event. It seldom brings news, so it gets few turns."""
    FIRST_RUN = enum.auto()
    TIMER = enum.auto()
    RETRY = enum.auto()
    WAKE = enum.auto()
    CHANGE = enum.auto()
    DELETION = enum.auto()


class WorkQueue(Generic[K]):
    """Holds each key once, either ready or asleep. Every operation takes constant or logarithmic time."""

    def __init__(self) -> None:
        self._classes: OrderedDict[WorkClass, OrderedDict[Hashable, OrderedDict[K, None]]] = OrderedDict()
        self._ready: dict[K, tuple[WorkClass, Hashable]] = {}
        self._asleep: dict[K, tuple[float, int, K, WorkClass, Hashable]] = {}
        self._timers: list[tuple[float, int, K, WorkClass, Hashable]] = []
        """A heap, in which an entry that is not in `_asleep` is stale."""
        self._order, self._echo_rounds = itertools.count(), itertools.count(1)

    def __len__(self) -> int:
        return len(self._ready) + len(self._asleep)

    def add(self, key: K, work_class: WorkClass, lane: Hashable) -> None:
        """Makes the key ready. One that is ready already keeps its place, unless its class rises."""
        if place := self._ready.get(key):
            if work_class == place[0] or WorkClass.SPARE < work_class < place[0]:
                return
            self.discard(key)
        self._asleep.pop(key, None)
        self._ready[key] = (work_class, lane)
        if (lanes := self._classes.get(work_class)) is None:
            lanes = self._classes[work_class] = OrderedDict()
        if (keys := lanes.get(lane)) is None:
            keys = lanes[lane] = OrderedDict()
        keys[key] = None

    def add_at(self, due: float, key: K, work_class: WorkClass, lane: Hashable) -> None:
        """Replaces whatever was planned for the key."""
        self.discard(key)
        self._asleep[key] = timer = (due, next(self._order), key, work_class, lane)
        heapq.heappush(self._timers, timer)
        if len(self._timers) > 2 * len(self._asleep) + _STALE_TIMERS_ALLOWED:
            self._timers = list(self._asleep.values())
            heapq.heapify(self._timers)

    def discard(self, key: K) -> None:
        if not (place := self._ready.pop(key, None)):
            self._asleep.pop(key, None)
            return
        work_class, lane = place
        lanes = self._classes[work_class]
        del lanes[lane][key]
        if not lanes[lane]:
            del lanes[lane]
            if not lanes:
                del self._classes[work_class]

    def pop(self, now: float) -> K | None:
        while (due := self.next_due()) is not None and due <= now:
            self.add(*heapq.heappop(self._timers)[2:])
        if not self._classes:
            return None
        work_class = self._next_class()
        lanes = self._classes[work_class]
        lane, keys = next(iter(lanes.items()))
        # Spare work is taken from the end that its owner will reach last.
        key = next(reversed(keys) if work_class == WorkClass.SPARE else iter(keys))
        self._classes.move_to_end(work_class)
        lanes.move_to_end(lane)
        self.discard(key)
        return key

    def _next_class(self) -> WorkClass:
        if not (in_turn := [each for each in self._classes if each != WorkClass.SPARE]):
            return WorkClass.SPARE
        if in_turn[0] == WorkClass.ECHO and len(in_turn) > 1 and next(self._echo_rounds) % _ROUNDS_PER_ECHO:
            self._classes.move_to_end(WorkClass.ECHO)
            return in_turn[1]
        return in_turn[0]

    def next_due(self) -> float | None:
        """Of the first sleeper."""
        timers = self._timers
        while timers and self._asleep.get(timers[0][2]) is not timers[0]:
            heapq.heappop(timers)
        return timers[0][0] if timers else None

    def length(self, work_class: WorkClass, lane: Hashable) -> int:
        lanes = self._classes.get(work_class)
        return len(lanes.get(lane, ())) if lanes else 0
