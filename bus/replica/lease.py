"""The lease that a replica holds in a record while it runs the handler (P3)."""

import asyncio
import contextlib
from typing import Literal

import msgspec

from bus.attempt.run import Attempt
from bus.model.errors import ApiError, Conflict, Unavailable
from bus.model.keys import RecordKey
from bus.model.settings import CoreSettings
from bus.model.stored import Record
from bus.process.clock import Clock
from bus.store.records import Known, Records


class LeaseLost(Exception):
    """Another replica took the record over, or the store was wiped."""


class Lease:
    """It holds for `validity` seconds from when its last write was sent, which ends before any takeover."""

    def __init__(
        self, records: Records, key: RecordKey, record: Record, process: str, validity: float, clock: Clock
    ) -> None:
        self._records, self._key, self._process, self._validity = records, key, process, validity
        self._clock = clock
        self._record = msgspec.structs.replace(
            record, holder=process, started_at=clock.now(), command_until=0
        )
        self.taken_at = self.renewed_at = clock.monotonic()
        self._revision, self._stored_command_until = 0, 0.0
        self._renewal: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()
        self._ending = self._lost = False

    async def take(self, replaces: int) -> None:
        """Raises Conflict if the record changed."""
        self._revision = (await self._records.write(self._key, self._record, replaces)).revision

    def holds(self) -> bool:
        return not self._lost and self._clock.monotonic() <= self.renewed_at + self._validity

    async def note_command(self, until: float) -> None:
        """Keeps later attempts waiting until then, even if this process dies. With 0, no command runs."""
        self._record.command_until = until
        # An earlier time can wait for the next renewal or the outcome.
        if until > self._stored_command_until:
            try:
                await self._write(self._record)
            except LeaseLost:
                raise Unavailable("this attempt no longer holds its lease") from None

    def renew_soon(self) -> None:
        if not self._ending and (not self._renewal or self._renewal.done()):
            self._renewal = asyncio.create_task(self._renew())

    async def _renew(self) -> None:
        asked_at = self._clock.monotonic()
        with contextlib.suppress(ApiError, LeaseLost):
            await self._write(self._record)
            # Once it has lapsed, it stays so: the handler may already have been told.
            if self.holds():
                self.renewed_at = asked_at

    async def confirm(self) -> Literal[True]:
        """Ends the renewals, and raises LeaseLost unless the record is still ours."""
        await self.end(self._record)
        return True

    async def end(self, record: Record) -> Known:
        # A renewal that is written after the outcome would take the lease again.
        self._ending = True
        if self._renewal:
            await self._renewal
        return await self._write(record)

    async def _write(self, record: Record) -> Known:
        async with self._writing:
            record = msgspec.structs.replace(record, command_until=self._record.command_until)
            while not self._lost:
                try:
                    known = await self._records.write(self._key, record, self._revision)
                except Conflict:
                    # An earlier write of ours may have been stored although its answer was lost.
                    current, self._revision = await self._records.read(self._key)
                    self._lost = not current or current.holder != self._process
                else:
                    self._revision, self._stored_command_until = known.revision, record.command_until
                    return known
        raise LeaseLost


class Leases:
    """The leases of this process, each with the attempt that it covers."""

    def __init__(self, settings: CoreSettings, clock: Clock) -> None:
        self._settings, self._clock = settings, clock
        self._attempts: dict[Lease, Attempt] = {}
        self._ticked_at = clock.monotonic()
        self._froze_until = 0.0

    def add(self, lease: Lease, attempt: Attempt) -> None:
        self._attempts[lease] = attempt

    def remove(self, lease: Lease) -> None:
        del self._attempts[lease]

    def tick(self) -> None:
        """Each heartbeat: renews the leases, and stops handlers that have lost theirs or are overdue."""
        now, settings = self._clock.monotonic(), self._settings
        if self._is_behind():
            self._froze_until = now
        self._ticked_at = now
        for lease, attempt in self._attempts.items():
            if not lease.holds():
                attempt.interrupt_as_unleased()
                continue
            if now - lease.taken_at - attempt.time_in_queues() > attempt.deadline:
                attempt.interrupt_as_overdue()
            if now - lease.renewed_at > settings.heartbeat / 2:
                lease.renew_soon()

    def _is_behind(self) -> bool:
        return self._clock.monotonic() - self._ticked_at > self._settings.lease_validity / 2

    def lapsed_in_a_freeze(self, lease: Lease) -> bool:
        """Whether it was lost because this process stood still, rather than because NATS was away."""
        return not lease.holds() and (self._is_behind() or self._froze_until > lease.taken_at)

    def interrupt_all(self, cause: Exception) -> None:
        for attempt in self._attempts.values():
            attempt.interrupt(cause)
