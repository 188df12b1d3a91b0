"""The small documents by which processes coordinate: registrations, pauses, budgets and the leader."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Generic, NamedTuple, TypeVar

import msgspec

from bus.jetstream.stream import Stream
from bus.model import keys, stored
from bus.model.declarations import Declaration, Registration
from bus.model.errors import Conflict
from bus.model.stored import BridgeReport, Budget, Emitters, Flag, Leader, Replicas
from bus.store.base import TypedStream

T = TypeVar("T")
_EVERY_REACTOR = keys.joined("reactor", "*")
_BESIDE = ("_replicas", "_cursors")
"""How the keys of the other documents end that lie among the registrations."""
_BOTH = frozenset([False, True])
_PAUSE_TEXTS = {frozenset(): "", frozenset([False]): "armed", frozenset([True]): "dry-run", _BOTH: "paused"}
"""By the values of `dry_run` that are paused."""


class Reading(NamedTuple, Generic[T]):
    value: T | None
    """None if it is absent or garbage."""
    revision: int
    """0 if it is absent."""
    stored_at: float


class Document(Generic[T]):
    def __init__(self, stream: Stream, shape: type[T], *key: str) -> None:
        self._stream, self._shape, self._key = stream, shape, keys.joined(*key)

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
        self.emitters = Document(stream, Emitters, "emitters")
        self.leader = Document(stream, Leader, "leader")
        self.report = Document(stream, BridgeReport, "report")

    def registration(self, instance: str) -> Document[Registration]:
        return Document(self._stream, Registration, "reactor", instance)

    def replicas(self, instance: str) -> Document[Replicas]:
        # Beside the registration, because that is where existing NATS permissions let a reactor write.
        return Document(self._stream, Replicas, "reactor", f"{instance}_replicas")

    def budget(self, reactor: str) -> Document[Budget]:
        return Document(self._stream, Budget, "budget", reactor)

    async def registrations(self) -> dict[str, Registration]:
        found = {}
        for message in await self._stream.latest(_EVERY_REACTOR, lambda key: not key.endswith(_BESIDE)):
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
            stream.base + _EVERY_REACTOR,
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

    def _pause(self, reactor: str) -> Document[Flag]:
        return Document(self._stream, Flag, "paused", keys.token(reactor))


def _paused_in(reading: Reading[Flag]) -> frozenset[bool]:
    """Garbage counts as a pause of both instances."""
    text = reading.value.value if reading.value else None if reading.revision else ""
    return next((paused for paused, known in _PAUSE_TEXTS.items() if known == text), _BOTH)
