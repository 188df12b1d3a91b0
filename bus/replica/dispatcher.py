"""Takes work from the queue while there is room, one task for each record."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import Awaitable, Callable, Iterator

from bus.model import purging
from bus.model.errors import Conflict, Held, Postponed
from bus.model.keys import RecordKey
from bus.model.settings import CoreSettings
from bus.process import health, room
from bus.process.clock import Clock
from bus.replica.claim import Claims
from bus.replica.lease import LeaseLost
from bus.replica.pending import Pending, Work
from bus.replica.slots import Slots
from bus.telemetry.log import log

# The event loop rounds its timers to this.
_MILLISECOND = 0.001
_WORK_PER_HANDLER = 2
"""The next handler starts while an outcome is being stored.

NATS answers the writes that wait on a stream only when it has synced them all. Without this overlap, every
run would wait for the same stream at the same time, and the other streams and the API server would idle.
"""


class Dispatcher:
    """It outlives each `Pending`, so a handler that runs across a reconnection is not started twice."""

    def __init__(
        self,
        settings: CoreSettings,
        clock: Clock,
        claims: Claims,
        connection: Callable[[], int],
        may_work: Callable[[], bool],
    ) -> None:
        """`connection` gives the number of the connection to NATS.

        `may_work` is asked before each run, since events still arrive while a paused intake is ending.
        """
        self._settings, self._clock, self._claims, self._connection = settings, clock, claims, connection
        self._may_work = may_work
        self._slots = Slots(_WORK_PER_HANDLER * settings.concurrency)
        size = room.LARGE * max(settings.concurrency, CoreSettings.concurrency)
        self._room = room.Room(size, patience=settings.deadline / 2)
        self._pending: Pending | None = None
        self._loaded_on = 0
        self.running: dict[RecordKey, asyncio.Task[None]] = {}
        self._settling: set[RecordKey] = set()
        """Those of the running whose handler has ended."""
        self._afterwards: dict[RecordKey, Callable[[], Awaitable[None]]] = {}
        self._paused_until: dict[RecordKey, float] = {}
        """After an internal error. It is kept here, since any news of a key puts it back in the queue."""
        self._is_filling = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf

    @contextlib.contextmanager
    def working_on(self, pending: Pending, connection: int) -> Iterator[None]:
        """Work starts only on this connection: on the next, the same sequence may be another event."""
        self._pending, self._loaded_on = pending, connection
        try:
            self.fill()
            yield
        finally:
            self._pending = None

    def fill(self) -> None:
        # Scheduling a paused key calls this again.
        if self._pending and not self._is_filling:
            self._is_filling = True
            try:
                self._fill_from(self._pending)
            finally:
                self._is_filling = False

    def _fill_from(self, pending: Pending) -> None:
        while not pending.is_empty and self._has_free_slot() and self._is_current(pending):
            with_large = not self._room.is_full
            if not (work := pending.pop(with_large=with_large)):
                self._wake_at(pending.next_due(with_large=with_large))
                return
            if self._paused_until and (until := self._paused_until.get(work.key, 0)) > self._clock.now():
                pending.schedule(work.key, until)
            else:
                self._room.take(share := room.Share(self._room), work.size)
                self.running[work.key] = asyncio.create_task(self._work_on(work, pending, share))

    def _has_free_slot(self) -> bool:
        running, most = len(self.running), self._settings.concurrency
        return running - len(self._settling) < most and running < _WORK_PER_HANDLER * most

    def _pause(self, key: RecordKey) -> None:
        paused, now = self._paused_until, self._clock.now()
        paused.pop(key, None)
        # All pauses are equally long, so those that are over come first.
        for over in list(itertools.takewhile(lambda each: paused[each] <= now, paused)):
            del paused[over]
        paused[key] = now + self._settings.parked_retry

    def _is_current(self, pending: Pending) -> bool:
        return pending is self._pending and self._loaded_on == self._connection() and self._may_work()

    def _wake_at(self, due: float | None) -> None:
        if due is not None and due < self._timer_due:
            if self._timer:
                self._timer.cancel()
            delay = min(due - self._clock.now(), self._settings.lease) + _MILLISECOND
            self._timer, self._timer_due = asyncio.get_running_loop().call_later(delay, self._on_timer), due

    def _on_timer(self) -> None:
        self._timer, self._timer_due = None, math.inf
        self.fill()

    def after_the_run(self, key: RecordKey, action: Callable[[], Awaitable[None]]) -> bool:
        """If the key is running, has `action` awaited before its next run, in place of any earlier one."""
        if key in self.running:
            self._afterwards[key] = action
        return key in self.running

    async def _work_on(self, work: Work, pending: Pending, share: room.Share) -> None:
        key = work.key
        room.current.set(share)
        try:
            await self._advance(work, pending, share.size)
            while action := self._afterwards.pop(key, None):
                await action()
        except Exception:
            # Nothing about one event may stop the others (P4).
            log.exception("cannot process an event; it will come again", key=str(key))
            self._pause(key)
        finally:
            del self.running[key]
            self._settling.discard(key)
            self._room.release(share)
            self._afterwards.pop(key, None)
        if self._pending:
            self._pending.schedule(key)
            self.fill()

    async def _advance(self, work: Work, pending: Pending, size: int) -> None:
        deaths = work.known.record.deaths if work.known.record else 0
        replay = 0

        def is_allowed() -> bool:
            # The record may be read again on the way, and then show a replay that nobody has checked.
            record = work.known.record
            is_unchecked = (
                record and record.wake != replay and purging.needs_its_letter(record, work.feed.route)
            )
            # So may the event, and turn out to be large. Then it has to wait for room.
            has_room = bool(size or not work.size)
            # Once its handler has ended, its slot may have gone to another.
            has_slot = work.key not in self._settling
            return self._is_current(pending) and not is_unchecked and has_room and has_slot

        def on_handled() -> None:
            self._settling.add(work.key)
            self.fill()

        try:
            async with self._slots.slot(deaths):
                replay = await self._check_replay(work, pending)
                await self._claims.advance(work, pending, deaths, is_allowed, on_handled)
            health.set_problem("records", "")
        except (Postponed, LeaseLost) as error:
            if isinstance(error, Held):
                health.set_problem("records", str(error))
            # The pause keeps its place among the running, so trouble with the store slows all work down.
            await asyncio.sleep(self._settings.heartbeat)
            # A holder could not have renewed its lease either, so its silence starts again.
            pending.set_record(work, work.known)

    async def _check_replay(self, work: Work, pending: Pending) -> int:
        """Returns the wake of a replay that may run. One whose letter was purged meanwhile is undone."""
        record, revision = work.known
        if not record or not purging.needs_its_letter(record, work.feed.route):
            return 0
        if await work.feed.has_letter(work.key):
            return record.wake
        try:
            known = await work.feed.records.write(work.key, purging.on_purge(record), revision)
            pending.on_record(work.key, work.feed, known)
        except Conflict:
            await pending.reread(work)
        return 0

    async def wait_for_running(self, seconds: float) -> None:
        if self.running:
            await asyncio.wait(self.running.values(), timeout=seconds)
