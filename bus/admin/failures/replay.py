"""Has dead letters tried again, and finds out what came of it."""

import asyncio
import collections
import functools
import time
from collections.abc import AsyncIterator, Sequence

import msgspec

from bus.admin import instances
from bus.admin.failures.dead_letters import Letter
from bus.admin.lookup import OnProgress, routes_by_key, unobserved
from bus.model import purging
from bus.model.declarations import Route
from bus.model.keys import RecordKey
from bus.model.messages import ProcessState
from bus.model.outcomes import SUCCESSES, Outcome
from bus.model.stored import Record, Wake
from bus.model.text import title
from bus.rpc import presence
from bus.store.records import Records
from bus.store.streams import Store
from bus.store.tail import Tail

_POLL = 0.25
_SENT_BETWEEN_READS = 500


class ReplayResult(msgspec.Struct, kw_only=True):
    replayed: int
    succeeded: int
    failed: int
    """Their latest attempt failed. Those with attempts left are still retried."""
    waiting: int
    """Not tried yet, or blocked."""


class Replay:
    """A letter stays until its handler succeeds."""

    def __init__(self, store: Store, chosen: Sequence[Letter]) -> None:
        self._store, self._chosen = store, chosen
        self.orphans: list[Letter] = []
        """Those that `send` left out, because they have no handler any more."""
        self._earlier_wakes: dict[str, int] = {}
        """By key, the wake that its record had taken before ours."""
        self._outcomes: dict[str, Outcome] = {}
        """DONE, FAILED, or HELD for any wait."""
        self._tails: dict[Records, Tail] = {}
        self._reading = asyncio.Lock()

    async def send(self, on_progress: OnProgress = unobserved) -> int:
        """Returns how many it sent."""
        store = self._store
        routes = await routes_by_key(store)
        tables = {store.records_of(route) for _, route in routes.values()}
        self._tails = {each: Tail(each) for each in tables}
        for tail in self._tails.values():
            await tail.skip_to_end()
        self.orphans = [each for each in self._chosen if RecordKey.parse(each.key)[:2] not in routes]
        wanted = [each.key for each in self._chosen if RecordKey.parse(each.key)[:2] in routes]
        async for key, _, letter in store.dead.whole(wanted):
            _, route = routes[key[:2]]
            before = (await store.records_of(route).read(key)).record
            self._earlier_wakes[str(key)] = before.wake if before else 0
            if await self._has_other_work(key, before, route, letter.sequence):
                await store.inbox.put(key, Wake(cause="a replay was asked for"))
            else:
                await store.inbox.put(key, Wake(replay=True, sequence=letter.sequence))
            on_progress(sent := len(self._earlier_wakes), len(wanted))
            # The record of a deleted object is swept soon after its success.
            if not sent % _SENT_BETWEEN_READS:
                await self.result()
        return len(self._earlier_wakes)

    async def _has_other_work(
        self, key: RecordKey, record: Record | None, route: Route, sequence: int
    ) -> bool:
        """A replay would take the place of that work, which a purge would then void. A wake joins it."""
        if not record or not route.source.changes_of:
            return False
        if not record.done:
            return not purging.is_for_letter(record, route, sequence)
        waiting = None if record.gone else await self._store.inbox.get(key)
        return bool(waiting and not waiting.wake.replay and not waiting.wake.answered)

    async def delays(self) -> list[str]:
        """After `send`: why some letters are not tried now."""
        sent = (each.summary for each in self._chosen if each.key in self._earlier_wakes)
        return await instances.delays(self._store, {title(each.reactor, each.dry_run) for each in sent})

    async def result(self) -> ReplayResult:
        """As far as it has come."""
        async with self._reading:
            for records, tail in self._tails.items():
                await tail.catch_up(functools.partial(self._read, records))
        counts, replayed = collections.Counter(self._outcomes.values()), len(self._earlier_wakes)
        succeeded, failed = counts[Outcome.DONE], counts[Outcome.FAILED]
        return ReplayResult(
            replayed=replayed, succeeded=succeeded, failed=failed, waiting=replayed - succeeded - failed
        )

    async def _read(self, records: Records, start: int, _: int) -> AsyncIterator[int]:
        async for key, (record, revision), _at in records.scan(start=start):
            if record:
                self._note(str(key), record)
            yield revision

    def _note(self, key: str, record: Record) -> None:
        if (
            record.wake == self._earlier_wakes.get(key, record.wake)
            or self._outcomes.get(key) == Outcome.DONE
        ):
            return
        if record.outcome in SUCCESSES or not record.lettered:
            self._outcomes[key] = Outcome.DONE
        elif record.outcome in (Outcome.FAILED, Outcome.DEAD) or record.done:
            self._outcomes[key] = Outcome.FAILED
        elif record.outcome not in ("", Outcome.CONFLICT):
            self._outcomes[key] = Outcome.HELD

    async def wait(self, patience: float, on_progress: OnProgress = unobserved) -> ReplayResult:
        """Ends when each letter of a working reactor is tried, or none has been for `patience` seconds."""
        alive = await presence.ping(self._store) if patience and self._earlier_wakes else []
        working = {each.instance for each in alive if each.state == ProcessState.WORKING}
        expected = [key for key in self._earlier_wakes if RecordKey.parse(key).instance in working]
        tried, progress_at = 0, time.monotonic()
        while True:
            result = await self.result()
            if (tried_now := sum(key in self._outcomes for key in expected)) > tried:
                tried, progress_at = tried_now, time.monotonic()
            on_progress(tried, len(expected))
            if tried == len(expected) or time.monotonic() - progress_at > patience:
                return result
            await asyncio.sleep(_POLL)
