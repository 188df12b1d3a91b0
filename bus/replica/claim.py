"""Carries out `next_step` for one record: read, take over, or run the handler under a lease."""

from collections.abc import Callable

import msgspec

from bus.api.bound import BoundReactor
from bus.attempt.run import Attempt
from bus.ctx.backend import Backend, Brakes
from bus.model.applied import manager_of
from bus.model.errors import Conflict
from bus.model.fights import Fights
from bus.model.outcomes import Outcome, Result
from bus.model.stored import Record
from bus.model.transitions import DEATHS_ALLOWED, Refresh, Run, StoreRecord, on_death
from bus.process.clock import Clock
from bus.replica.blocking import LoopPacer
from bus.replica.lease import Lease, Leases
from bus.replica.pending import Pending, Work
from bus.replica.settlement import EndedAttempt, Settlement, retry_during_outage
from bus.store.records import Known
from bus.telemetry import metrics
from bus.telemetry.log import log

_KILLER = (
    f"the process died or froze {DEATHS_ALLOWED} times while handling this, the last time with nothing else "
    "running: look for a crash, an out-of-memory kill or a blocking call in the handler"
)


class Claims:
    def __init__(
        self,
        bound: BoundReactor,
        backend: Backend,
        brakes: Brakes | None,
        settlement: Settlement,
        clock: Clock,
        process: str,
    ) -> None:
        self._bound, self._backend, self._brakes, self._settlement = bound, backend, brakes, settlement
        self._clock, self._process, self._manager = clock, process, manager_of(bound.name)
        self.leases = Leases(bound.core, clock)
        self.pacer = LoopPacer(clock)

    async def advance(
        self,
        work: Work,
        pending: Pending,
        deaths: int,
        is_allowed: Callable[[], bool],
        on_handled: Callable[[], None],
    ) -> None:
        """Returns after one run, or when nothing is to be done now. The slot was chosen for `deaths`.

        `on_handled` is called when the handler has ended, before its outcome is stored.
        """
        records = work.feed.records
        while is_allowed():
            step, (before, revision) = pending.next_step(work), work.known
            try:
                match step:
                    case Refresh():
                        await pending.refresh(work)
                    case StoreRecord(record):
                        pending.on_record(
                            work.key, work.feed, await records.write(work.key, record, revision)
                        )
                        if before and record.deaths > before.deaths:
                            log.warning(
                                "took over from a replica that died", holder=before.holder, key=str(work.key)
                            )
                        if work.known.revision == revision:
                            # The stream was recreated, and counts from 1 again.
                            await pending.reread(work)
                    case Run(record) if record.deaths <= deaths:
                        known = await self._run(work, record, revision, on_handled)
                        pending.on_record(work.key, work.feed, known)
                        return
                    case _:
                        return
            except Conflict:
                await pending.reread(work)

    async def _run(self, work: Work, record: Record, replaces: int, on_handled: Callable[[], None]) -> Known:
        """Raises Conflict if the lease could not be taken, and LeaseLost if it was taken away."""
        assert work.message
        feed = work.feed
        record = feed.explained(work.known.record, record, work.message)
        message = feed.for_attempt(work.key, record, work.message)
        validity = self._bound.core.lease_validity
        lease = Lease(feed.records, work.key, record, self._process, validity, self._clock)
        await lease.take(replaces)
        if not lease.holds():
            # We stood still meanwhile, so the event may be long outdated. No handler is to blame.
            return await retry_during_outage(lambda: lease.end(msgspec.structs.replace(record, holder="")))
        # A dry run's writes do not land, so each would look like a write back.
        fights = None if self._backend.dry_run else Fights(record.written, self._manager, self._clock.now())
        attempt = Attempt(
            self._bound,
            self._backend,
            feed.route,
            message.data,
            lease.holds,
            brakes=self._brakes,
            fights=fights,
            note_command=None if self._backend.dry_run else lease.note_command,
        )
        self.leases.add(lease, attempt)
        try:
            result = await self.pacer.run(
                self._attempted(attempt, record, await feed.refusal(record, self._clock.now())),
                self._bound.handlers.get(feed.route),
                attempt.stop_without_lease,
            )
            if result.outcome == Outcome.OUTAGE and self.leases.lapsed_in_a_freeze(lease):
                # A handler that blocks the process would otherwise be rerun for ever, at no cost to itself.
                return await retry_during_outage(lambda: lease.end(on_death(record)))
            on_handled()
            return await self._settlement.settle(
                lease, EndedAttempt(work.key, feed, message, attempt, record), result
            )
        finally:
            self.leases.remove(lease)

    async def _attempted(self, attempt: Attempt, record: Record, refusal: str) -> Result:
        origin = attempt.sent.traceparent if attempt.sent else None
        if refusal := _KILLER if record.deaths >= DEATHS_ALLOWED else refusal:
            return Result(Outcome.REJECTED, error=refusal, trace_id=(origin or "")[3:35])
        # A retry continues its trace. A timer, wake or replay starts one that links to the event's.
        starts_anew = not record.traceparent and (record.outcome == Outcome.AGAIN or record.woken)
        parent, link = (None, origin) if starts_anew else (record.traceparent or origin, None)
        started = self._clock.monotonic()
        result = await attempt.run(woken=record.woken, parent=parent, link=link)
        metrics.handler_time.record(self._clock.monotonic() - started, reactor=self._settlement.instance)
        return result
