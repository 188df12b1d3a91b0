"""How many attempts end, and how long they take, from the records that are stored."""

import asyncio
import collections
import contextlib
import dataclasses
import time
from typing import NamedTuple

from bus.admin.health.work import identity
from bus.admin.lookup import routes_by_key
from bus.jetstream.consumer import Follower
from bus.jetstream.stream import Message
from bus.model import keys
from bus.model.errors import ApiError
from bus.model.keys import RecordKey
from bus.model.outcomes import SUCCESSES, Outcome
from bus.model.sources import Identity
from bus.model.stored import Record
from bus.model.text import timestamp
from bus.process.tasks import first_to_end
from bus.store.records import Known
from bus.store.streams import Store

_PATIENCE = 5.0
FAILURES_KEPT = 200
_REMEMBERED = 30.0
"""A record is stored again for other reasons than an attempt, so attempts are kept this many seconds."""


@dataclasses.dataclass(slots=True)
class AttemptCounts:
    attempts: int = 0
    succeeded: int = 0
    failed: int = 0
    took: float = 0
    """The seconds of them all."""

    def add(self, other: "AttemptCounts") -> None:
        self.attempts += other.attempts
        self.succeeded += other.succeeded
        self.failed += other.failed
        self.took += other.took


class Failure(NamedTuple):
    at: str
    reactor: str
    dry_run: bool
    handler: str
    about: Identity
    cause: str


class RateReader:
    """Follows the records as they are stored. Reading them now and then would miss most attempts that write,
    since the write causes another attempt, whose record replaces theirs. In a burst that can still happen.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._found = collections.defaultdict[tuple[str, str], AttemptCounts](AttemptCounts)
        self._is_following, self._has_gap = False, True
        self._not_before = self._latest = 0.0
        self._counted: dict[int, float] = {}
        """The ends of recent attempts, by a hash of key and end, since a burst has one for each object."""
        self._failures = collections.deque[tuple[RecordKey, Record]](maxlen=FAILURES_KEPT)

    async def follow(self) -> None:
        """For ever, and again after an outage."""
        while True:
            with contextlib.suppress(ApiError):
                await self._follow_until_lost()
            self._is_following, self._has_gap = False, True
            await asyncio.sleep(1)

    async def _follow_until_lost(self) -> None:
        async def keep(follower: Follower) -> None:
            while True:
                await follower.follow(_PATIENCE)

        streams = (self._store.streams[kind] for kind in ("record", "receipt"))
        followers = [Follower(stream, "_console", keys.EVERY, self._note) for stream in streams]
        async with contextlib.AsyncExitStack() as stack:
            for each in followers:
                await stack.enter_async_context(each.opened())
                await each.catch_up(_PATIENCE)
            self._is_following, self._not_before = True, time.time()
            await first_to_end(*map(keep, followers))

    def _note(self, message: Message) -> None:
        record = Known.of(message).record if self._is_following else None
        if not (record and record.outcome and record.at > self._not_before):
            return
        if (attempt := hash((message.key, record.at))) not in self._counted:
            self._counted[attempt], self._latest = record.at, max(self._latest, record.at)
            succeeded, failed = record.outcome in SUCCESSES, record.outcome in (Outcome.FAILED, Outcome.DEAD)
            ended = AttemptCounts(1, succeeded, failed, record.took)
            self._found[RecordKey.parse(message.key)[:2]].add(ended)
            if failed:
                self._failures.append((RecordKey.parse(message.key), record))

    async def failures(self) -> list[Failure]:
        """The latest of the failed attempts that it has counted, newest first."""
        routes, found = await routes_by_key(self._store), []
        for key, record in reversed(list(self._failures)):
            if key[:2] in routes:
                its, route = routes[key[:2]]
                about = await identity(self._store, route, key.tail, record)
                at = timestamp(record.at)
                found.append(Failure(at, its.name, its.dry_run, route.handler, about, record.explanation))
        return found

    def news(self) -> dict[tuple[str, str], AttemptCounts] | None:
        """Since the last call, by instance and the id of a route. None if it did not follow all that time."""
        found, self._found = self._found, collections.defaultdict(AttemptCounts)
        had_gap, self._has_gap = self._has_gap, not self._is_following
        self._not_before = max(self._not_before, min(self._latest, time.time()) - _REMEMBERED)
        self._counted = {attempt: at for attempt, at in self._counted.items() if at > self._not_before}
        return found if self._is_following and not had_gap else None
