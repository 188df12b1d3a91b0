"""Runs a handler under a lease, and settles how it ended."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec

from bus.handler.attempt import Attempt
from bus.handler.backend import Backend
from bus.handler.bound import BoundReactor
from bus.handler.guard import WriteGuard
from bus.model.declarations import Declaration
from bus.model.errors import Held, Unavailable
from bus.model.outcomes import DEATHS_ALLOWED, SUCCESSES, Result, died, settled
from bus.model.stored import Record
from bus.replica.delivery import Delivery
from bus.replica.lease import Known, Lease, Records
from bus.replica.settlement import Aftermath
from bus.store.streams import Store
from bus.telemetry import metrics

T = TypeVar("T")
_KILLER = (
    f"the process died or froze {DEATHS_ALLOWED} times while handling this, the last time with nothing else "
    "running: look for a crash, an out-of-memory kill or a blocking call in the handler"
)


class Runner:
    def __init__(self, store: Store, bound: BoundReactor, declaration: Declaration, backend: Backend) -> None:
        self._bound, self._backend, self._settings = bound, backend, store.settings
        self._instance = declaration.instance
        self._aftermath = Aftermath(store, declaration)
        self._leases: set[Lease] = set()
        self._ticked_at = time.monotonic()
        self._froze_until = 0.0

    def tick(self) -> None:
        """Each heartbeat: renews the leases, and stops handlers that have lost theirs or are overdue."""
        now, settings = time.monotonic(), self._settings
        if self._is_behind():
            self._froze_until = now
        self._ticked_at = now
        for lease in self._leases:
            if lease.expired:
                lease.attempt.interrupt(Unavailable("the lease could not be renewed"))
                continue
            if now - lease.taken_at > settings.deadline:
                lease.attempt.interrupt_as_overdue()
            if now - lease.renewed_at > settings.heartbeat / 2:
                lease.renew_soon()

    def _is_behind(self) -> bool:
        return time.monotonic() - self._ticked_at > self._settings.lease_validity / 2

    def interrupt_all(self, cause: Exception) -> None:
        for lease in self._leases:
            lease.attempt.interrupt(cause)

    async def run(self, delivery: Delivery, records: Records, wanted: Record, replaces: int) -> Known:
        """Raises Conflict if the lease could not be taken, and LeaseLost if it was taken away."""
        assert delivery.event
        attempt = Attempt(WriteGuard(self._bound, self._backend, delivery.route), delivery.event.data)
        lease = Lease(records, delivery.key, wanted, attempt, self._settings.lease_validity)
        await lease.take(replaces)
        self._leases.add(lease)
        try:
            result = await self._attempted(attempt, wanted)
            if result.outcome == "outage" and lease.expired and self._froze_during(lease):
                # A handler that blocks the process would otherwise be rerun for ever, at no cost to itself.
                return await _insisting(lambda: lease.end(died(wanted)))
            return await self._settle(delivery, lease, wanted, result)
        finally:
            self._leases.remove(lease)

    def _froze_during(self, lease: Lease) -> bool:
        return self._is_behind() or self._froze_until > lease.taken_at

    async def _attempted(self, attempt: Attempt, record: Record) -> Result:
        origin = attempt.sent.traceparent if attempt.sent else None
        if record.deaths >= DEATHS_ALLOWED:
            return Result("rejected", error=_KILLER, trace_id=(origin or "")[3:35])
        # A retry continues its trace. A timer, wake or replay starts one that links to the event's.
        starts_anew = not record.traceparent and (record.outcome == "again" or record.woken)
        parent, link = (None, origin) if starts_anew else (record.traceparent or origin, None)
        started = time.monotonic()
        result = await attempt.run(woken=record.woken, parent=parent, link=link)
        metrics.handler_time.record(time.monotonic() - started, reactor=self._instance)
        return result

    async def _settle(self, delivery: Delivery, lease: Lease, before: Record, result: Result) -> Known:
        attempt, aftermath = lease.attempt, self._aftermath
        after = self._settled(before, result)
        if after.outcome == "dead":
            await _insisting(lease.confirm)
            try:
                await _insisting(lambda: aftermath.bury(delivery, attempt, after, result))
            except Held as error:
                after = self._settled(before, Result("held", error=f"{error}. The cause: {result.error}"))
        elif before.lettered and after.outcome in SUCCESSES:
            await _insisting(lease.confirm)
            await _insisting(lambda: aftermath.clear_letter(delivery))
        after.gone = bool(attempt.event and (attempt.event.deleted or attempt.event.left))
        if self._backend.dry_run:
            after.plan = [
                (write.verb, write.namespace or "") for write in result.writes if write.verb != "wake"
            ]
        await aftermath.tell(delivery, attempt, before, after, result)
        return await _insisting(lambda: lease.end(after))

    def _settled(self, before: Record, result: Result) -> Record:
        after = settled(
            before, result, now=time.time(), attempts=self._bound.attempts, settings=self._settings
        )
        if before.deaths >= DEATHS_ALLOWED:
            return msgspec.structs.replace(after, deaths=before.deaths, attempts=before.attempts)
        return after


async def _insisting(write: Callable[[], Awaitable[T]]) -> T:
    """Waits out an outage. An outcome that is never written would count as a death (P5)."""
    while True:
        try:
            return await write()
        except Unavailable:
            await asyncio.sleep(0.2)
