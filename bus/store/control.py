"""The small documents by which processes coordinate: registrations, pauses, budgets and the leader."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Generic, NamedTuple, TypeVar

import msgspec

from bus.jetstream.stream import Stream
from bus.model import keys, stored
from bus.model.declarations import Declaration, Registration
from bus.model.errors import Conflict
from bus.model.stored import Budget, Flag, Replicas
from bus.store import tables
from bus.store.base import TypedStream
from bus.store.tables import Table

T = TypeVar("T")
_BOTH = frozenset([False, True])
_PAUSE_TEXTS = {frozenset(): "", frozenset([False]): "armed", frozenset([True]): "dry-run", _BOTH: "paused"}
"""By the values of `dry_run` that are paused."""


class Reading(NamedTuple, Generic[T]):
    value: T | None
    """None if it is absent or garbage."""
    revision: int
    """0 if it is absent."""
    stored_at: float


class ControlRow(Generic[T]):
    """One row of a table."""

    def __init__(self, stream: Stream, table: Table[T], *key: str) -> None:
        self._stream, self._shape, self._key = stream, table.value, table.key(*key)

    async def read(self) -> Reading[T]:
        if not (message := await self._stream.last(self._key)):
            return Reading(None, 0, 0)
        return Reading(stored.decode(message.data, self._shape), message.sequence, message.stored_at)

    async def write(self, value: T, *, replaces: int | None = None) -> int:
        """Returns the new revision. With `replaces` it is compare-and-set."""
        return await self._stream.put(self._key, msgspec.json.encode(value), replaces=replaces)

    async def remove(self) -> None:
        """Leaves an empty message, since after a crash NATS could bring back what a deleted one replaced."""
        await self._stream.put(self._key, b"")


class Control(TypedStream):
    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._declarations: dict[str, Declaration] = {}
        self.emitters = ControlRow(stream, tables.EMITTERS)
        self.leader = ControlRow(stream, tables.LEADER)
        self.report = ControlRow(stream, tables.REPORT)
        self.gauges = ControlRow(stream, tables.GAUGES)
        self.cluster = ControlRow(stream, tables.CLUSTER)

    def registration(self, instance: str) -> ControlRow[Registration]:
        return ControlRow(self._stream, tables.REGISTRATIONS, instance)

    def replicas(self, instance: str) -> ControlRow[Replicas]:
        return ControlRow(self._stream, tables.HEARTBEATS, instance)

    def budget(self, reactor: str) -> ControlRow[Budget]:
        return ControlRow(self._stream, tables.BUDGETS, reactor)

    async def ceiling_reached_at(self, reactor: str) -> float:
        """0 unless the hourly ceiling has put the reactor under approval."""
        budget = (await self.budget(reactor).read()).value
        return budget.ceiling_reached_at if budget else 0

    def migration(self, step: str) -> ControlRow[Flag]:
        return ControlRow(self._stream, tables.MIGRATIONS, step)

    async def registrations(self) -> dict[str, Registration]:
        found = {}
        for message in await self._stream.latest(tables.REGISTRATIONS.key()):
            if entry := stored.decode(message.data, Registration):
                instance = entry.declaration.instance
                if (known := self._declarations.get(instance)) and known == entry.declaration:
                    # It has the ids of its watches and routes already, and there can be thousands.
                    entry = msgspec.structs.replace(entry, declaration=known)
                found[instance] = entry
        self._declarations = {instance: entry.declaration for instance, entry in found.items()}
        return found

    @contextlib.asynccontextmanager
    async def hearing_registrations(self, hear: Callable[[Registration], None]) -> AsyncIterator[None]:
        """A registration can be heard before the stream has stored it."""
        stream = self._stream
        async with stream.connection.listening(
            stream.base + tables.REGISTRATIONS.key(),
            lambda message: hear(seen) if (seen := stored.decode(message.data, Registration)) else None,
        ):
            yield

    async def is_paused(self, reactor: str, dry_run: bool = False) -> bool:
        return dry_run in _paused_in(await self._pause(reactor).read())

    async def set_paused(self, reactor: str, paused: bool, of_dry_run: bool | None = None) -> None:
        """For one instance, or with None for both."""
        document = self._pause(reactor)
        if not paused and of_dry_run is not None:
            other = self.registration(keys.instance_name(reactor, not of_dry_run))
            if not (await other.read()).value:
                # Otherwise a reactor that is armed later would start under a pause that nobody can see now.
                of_dry_run = None
        if of_dry_run is None:
            await document.write(Flag(value=_PAUSE_TEXTS[_BOTH if paused else frozenset()]))
            return
        while True:
            before = _paused_in(reading := await document.read())
            after = before | {of_dry_run} if paused else before - {of_dry_run}
            with contextlib.suppress(Conflict):
                await document.write(Flag(value=_PAUSE_TEXTS[after]), replaces=reading.revision)
                return

    def _pause(self, reactor: str) -> ControlRow[Flag]:
        return ControlRow(self._stream, tables.PAUSES, keys.token(reactor))


def _paused_in(reading: Reading[Flag]) -> frozenset[bool]:
    """Garbage counts as a pause of both instances."""
    text = reading.value.value if reading.value else None if reading.revision else ""
    return next((paused for paused, known in _PAUSE_TEXTS.items() if known == text), _BOTH)
