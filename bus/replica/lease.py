"""Records on the bus, and the lease that a replica holds on one while it runs the handler (P3)."""

import asyncio
import contextlib
import time
from typing import NamedTuple

import msgspec

from bus.handler.attempt import Attempt
from bus.jetstream.stream import Stream
from bus.model.errors import ApiError, Conflict
from bus.model.stored import Record
from bus.process.main import NAME

_REMEMBERED = 10_000
_encode = msgspec.json.Encoder().encode


class Known(NamedTuple):
    record: Record | None
    revision: int


class Records:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._last_written: dict[str, Known] = {}
        self._generation = 0

    def guess(self, key: str) -> Known:
        """Saves a read. It is good only for a compare-and-set, which a wrong guess fails."""
        if self._generation != self._stream.connection.generation:
            self._generation, self._last_written = self._stream.connection.generation, {}
        return self._last_written.get(key) or Known(None, 0)

    async def read(self, key: str) -> Known:
        return Known(*await self._stream.read(key, Record))

    async def write(self, key: str, record: Record, replaces: int) -> Known:
        known = Known(record, await self._stream.put(key, _encode(record), replaces=replaces))
        if len(self._last_written) >= _REMEMBERED and key not in self._last_written:
            self._last_written = dict(list(self._last_written.items())[_REMEMBERED // 2 :])
        self._last_written[key] = known
        return known


class LeaseLost(Exception):
    """Another replica took the record over, or the store was wiped."""


class Lease:
    def __init__(self, records: Records, key: str, record: Record, attempt: Attempt, validity: float) -> None:
        self._records, self._key, self._validity = records, key, validity
        self.record = msgspec.structs.replace(record, holder=NAME)
        self.attempt = attempt
        self.taken_at = self.renewed_at = time.monotonic()
        self._revision = 0
        self._renewal: asyncio.Task[None] | None = None
        self._ending = self._lost = False

    async def take(self, replaces: int) -> None:
        """Raises Conflict if the record changed."""
        self._revision = (await self._records.write(self._key, self.record, replaces)).revision
        self.attempt.guard.valid_until = self.taken_at + self._validity

    @property
    def expired(self) -> bool:
        return time.monotonic() > self.renewed_at + self._validity

    def renew_soon(self) -> None:
        if not self._ending and (not self._renewal or self._renewal.done()):
            self._renewal = asyncio.create_task(self._renew())

    async def _renew(self) -> None:
        asked_at = time.monotonic()
        with contextlib.suppress(ApiError, LeaseLost):
            await self._write(self.record)
            # Once it has lapsed, it stays so: the handler may already have been told.
            if not self.expired:
                self.renewed_at = asked_at
                if self.attempt.guard.valid_until:
                    self.attempt.guard.valid_until = asked_at + self._validity

    async def confirm(self) -> None:
        """Raises LeaseLost unless the record is still ours."""
        await self.end(self.record)

    async def end(self, record: Record) -> Known:
        # A renewal that is written after the outcome would take the lease again.
        self._ending = True
        if self._renewal:
            await self._renewal
        return await self._write(record)

    async def _write(self, record: Record) -> Known:
        while not self._lost:
            try:
                known = await self._records.write(self._key, record, self._revision)
            except Conflict:
                # An earlier write of ours may have been stored although its answer was lost.
                current, self._revision = await self._records.read(self._key)
                self._lost = not current or current.holder != NAME
            else:
                self._revision = known.revision
                return known
        raise LeaseLost
