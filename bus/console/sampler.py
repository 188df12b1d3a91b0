"""Takes the status in the background, since it waits a second for pings, and keeps its recent history."""

import asyncio
import collections
import time
from http import HTTPStatus
from typing import NamedTuple

from bus.admin.health.rates import AttemptCounts, RateReader
from bus.admin.health.status import Status, StatusReader
from bus.admin.lookup import declarations
from bus.console.trouble import Trouble, trouble_of
from bus.model.declarations import Declaration
from bus.model.errors import Unavailable
from bus.model.keys import instance_name
from bus.store.streams import Store

HISTORY = 900
"""Seconds."""
_PAUSE = 1.0
_TOO_OLD = 20.0


class Sample(NamedTuple):
    at: float
    """When it was begun."""
    generation: int
    status: Status
    declarations: list[Declaration]


class Point(NamedTuple):
    """Of one reactor or dry run, between two samples."""

    since: float
    at: float
    ended: AttemptCounts
    backlog: int


class Sampler:
    def __init__(self, store: Store) -> None:
        self._store, self.rates = store, RateReader(store)
        self.reader = StatusReader(store)
        self._latest: Sample | Trouble | None = None
        self._begun_at, self._measured_at = 0.0, 0.0
        self.has_tried = asyncio.Event()
        self.history: dict[str, collections.deque[Point]] = {}
        """By instance."""
        self.last_attempts: dict[tuple[str, str], float] = {}
        """By instance and the id of a route."""

    async def current(self) -> Sample:
        """Raises Trouble or Unavailable rather than give old figures."""
        await self.has_tried.wait()
        if not self._store.connection.up.is_set():
            raise Unavailable(self._store.connection.absence)
        if isinstance(failure := self._latest, Trouble):
            # A new one, since each raise of the same would lengthen its traceback.
            raise Trouble(failure.status, failure.title, failure.advice, failure.cause)
        if sample := self.if_current():
            return sample
        advice = "The console is reading the bus. It shows no figures until it has fresh ones."
        raise Trouble(HTTPStatus.SERVICE_UNAVAILABLE, "Waiting for the status", advice)

    def if_current(self) -> Sample | None:
        latest, connection = self._latest, self._store.connection
        if not (isinstance(latest, Sample) and connection.up.is_set()):
            return None
        is_current = latest.generation == connection.generation and time.time() - latest.at < _TOO_OLD
        return latest if is_current else None

    async def keep_sampling(self) -> None:
        while True:
            await self.take()
            self._measure()
            await asyncio.sleep(_PAUSE)

    async def take(self) -> None:
        """An action calls it too, so that the next page shows its effect."""
        store, at, begun_at = self._store, time.time(), time.monotonic()
        generation = store.connection.generation
        found: Sample | Trouble
        try:
            found = Sample(at, generation, await self.reader.status(), await declarations(store))
        except Exception as error:
            found = trouble_of(error)
        if begun_at > self._begun_at:
            self._latest, self._begun_at = found, begun_at
        self.has_tried.set()

    def _measure(self) -> None:
        news, sample, now = self.rates.news(), self.if_current(), time.time()
        since, self._measured_at = self._measured_at, now
        if news is None or not sample:
            return
        totals = collections.defaultdict[str, AttemptCounts](AttemptCounts)
        for route, ended in news.items():
            totals[route[0]].add(ended)
            self.last_attempts[route] = now
        backlogs = {instance_name(each.name, each.dry_run): each.backlog for each in sample.status.reactors}
        self.history = {each: self.history.get(each, collections.deque()) for each in backlogs}
        for instance, points in self.history.items():
            points.append(Point(since, now, totals[instance], backlogs[instance]))
            while points[0].at < now - HISTORY:
                points.popleft()
