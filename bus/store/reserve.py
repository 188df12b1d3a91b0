"""Room that is kept for the day when NATS is full.

A full NATS refuses every write, even one that replaces a larger message. No bridge could lead, no reactor
could record that it has handled a deletion, and so nothing could be swept. On a full cluster the streams
lose their leaders too, and then not even a message can be removed. Deleting a whole stream still works, so
the bridge keeps three streams of filler, which are given up one by one.
"""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import msgspec

from bus.jetstream.stream import ACCOUNT_FULL, NO_SUCH_STREAM, JetStreamError, StoreFull, Stream
from bus.model.errors import ApiError, Unavailable
from bus.model.settings import CoreSettings
from bus.model.stored import ReserveSize
from bus.store import tables

T = TypeVar("T")
_FOR_EDITS, _FOR_SWEEPS, _FOR_COMMANDS = "reserve-1", "reserve-2", "reserve-3"
_UNITS = {_FOR_COMMANDS: 1, _FOR_SWEEPS: 3, _FOR_EDITS: 4}
_UNIT_SIZES = [1 << power for power in range(20, 13, -1)]
_SIZE, _PROBE = tables.RESERVE.key(), tables.ROOM_PROBE.key()
_NO_LEADER, _NO_ROOM = 10008, (10005, 10023, 10047)
_LEASES_BEFORE_REFILL = 5
ELECTION_PATIENCE = 20


class Reserve:
    def __init__(self, streams: Mapping[str, Stream], settings: CoreSettings) -> None:
        self._streams, self._control, self._settings = streams, streams["control"], settings
        self._parts = {kind: Stream(self._control.connection, settings.prefix, kind) for kind in _UNITS}
        self._unit = 0
        """In bytes; 0 until the store has had a whole reserve."""
        self._whole: set[str] = set()
        self._given_up_at = self._exhausted_at = -math.inf
        self._filling = asyncio.Lock()

    @property
    def streams(self) -> list[Stream]:
        """Those that were whole when last measured."""
        return [part for kind, part in self._parts.items() if kind in self._whole]

    @property
    def is_kept(self) -> bool:
        return bool(self._unit)

    @property
    def is_short(self) -> bool:
        return self.is_kept and len(self._whole) < len(_UNITS)

    @property
    def is_low(self) -> bool:
        return self.is_kept and _FOR_SWEEPS not in self._whole

    @property
    def is_exhausted(self) -> bool:
        """Whether `with_room` has failed within the last second."""
        return _now() - self._exhausted_at < 1

    async def measure(self) -> None:
        size, _ = await self._control.read(_SIZE, ReserveSize)
        unit, whole = size.unit if size else 0, set()
        for kind, part in self._parts.items():
            state = await _unless_missing(part.state())
            if state and state["bytes"] >= max(unit * _UNITS[kind], 1):
                whole.add(kind)
        self._unit, self._whole = unit, whole

    async def fill(self) -> None:
        """Stores the parts that are missing, as far as that leaves as much room again to work in."""
        async with self._filling:
            await self.measure()
            if _now() - self._given_up_at < _LEASES_BEFORE_REFILL * self._settings.lease:
                return
            unit = self._unit or await self._unit_that_fits()
            for kind, units in _UNITS.items():
                if kind not in self._whole:
                    # The first time, room for all parts has just been proven, and a cluster still counts it.
                    room = 2 * (units + 1) * unit if self.is_kept else 0
                    if not unit or not await self._create(kind, room=room):
                        return
                    await self._store_filler(kind, units * unit)
            if not self._unit:
                await self._control.put(_SIZE, msgspec.json.encode(ReserveSize(unit=unit)))
                self._unit = unit

    async def _unit_that_fits(self) -> int:
        self._whole.clear()
        for unit in _UNIT_SIZES:
            if await self._create(_FOR_COMMANDS, room=2 * sum(_UNITS.values()) * unit):
                await self._store_filler(_FOR_COMMANDS, unit)
                return unit
        return 0

    async def _create(self, kind: str, *, room: int) -> bool:
        """NATS does not tell clients its limit, but it refuses a stream whose `max_bytes` would not fit."""
        part = self._parts[kind]
        if room and not (await self._control.info()).get("cluster", {}).get("name"):
            # Only a cluster allows for what is stored already.
            room += sum([(await each.state())["bytes"] for each in self._streams.values()])
            room += self._unit * sum(_UNITS[each] for each in self._whole)
        config = {
            "name": part.name,
            "subjects": [part.base + ">"],
            "num_replicas": self._settings.stream_replicas,
        }
        await _unless_missing(part.api("STREAM.DELETE"))
        try:
            await part.api("STREAM.CREATE", config | {"max_bytes": room or -1})
        except JetStreamError as error:
            if error.status in _NO_ROOM:
                return False
            raise
        part.missing = False
        await part.api("STREAM.UPDATE", config)
        return True

    async def _store_filler(self, kind: str, size: int) -> None:
        part = self._parts[kind]
        filler = bytes(min(size, part.connection.largest_body))
        for start in range(0, size, len(filler)):
            await part.put("filler", filler[: size - start])
        self._whole.add(kind)

    async def make_room(self, cause: ApiError, *, for_a_command: bool = False) -> bool:
        """Gives up parts until NATS takes a write. Returns False if nothing that may be used was left."""
        # An account refuses a write that would not fit, so a small one proves nothing.
        is_needed = cause.status == ACCOUNT_FULL
        for kind in (_FOR_EDITS, _FOR_SWEEPS, _FOR_COMMANDS)[: 3 if for_a_command else 2]:
            if await self._give_up(kind):
                if await self._takes_a_write():
                    self._given_up_at = _now()
                    return True
            elif kind == _FOR_EDITS and not is_needed and await self._takes_a_write(patience=0):
                # Another process has made room.
                return True
        # The journal only explains, and its oldest entries go at its own limit too.
        journal = self._streams["journal"]
        while isinstance(cause, StoreFull) and (entries := (await journal.state())["messages"]):
            await journal.api("STREAM.PURGE", {"keep": entries // 2})
            if await self._takes_a_write():
                return True
        return False

    async def _give_up(self, kind: str) -> bool:
        self._whole.discard(kind)
        return bool(await _through_elections(lambda: _unless_missing(self._parts[kind].api("STREAM.DELETE"))))

    async def _takes_a_write(self, patience: float = ELECTION_PATIENCE) -> bool:
        with contextlib.suppress(Unavailable):
            return bool(await _through_elections(lambda: self._control.put(_PROBE, b""), patience))
        return False

    async def with_room(self, write: Callable[[], Awaitable[T]], *, for_a_command: bool = False) -> T:
        """Raises StoreFull only when there is nothing left to give up."""
        patience = 0
        while True:
            try:
                return await _through_elections(write, patience)
            except Unavailable as error:
                if not may_be_full(error):
                    raise
                is_certain = patience or isinstance(error, StoreFull)
                if is_certain and not await self.make_room(error, for_a_command=for_a_command):
                    self._exhausted_at = _now()
                    raise
                patience = ELECTION_PATIENCE


def may_be_full(error: ApiError) -> bool:
    """A full cluster says so once at most. After that it looks like one whose streams have no leaders."""
    is_silence = error.reason in ("Timeout", "NoStream")
    return (
        is_silence
        or (isinstance(error, JetStreamError) and error.status == _NO_LEADER)
        or isinstance(error, StoreFull)
    )


async def _unless_missing(call: Awaitable[T]) -> T | None:
    try:
        return await call
    except JetStreamError as error:
        if error.status != NO_SUCH_STREAM:
            raise
        return None


async def _through_elections(call: Callable[[], Awaitable[T]], patience: float = ELECTION_PATIENCE) -> T:
    deadline = _now() + patience
    while True:
        try:
            return await call()
        except Unavailable as error:
            if isinstance(error, StoreFull) or not may_be_full(error) or _now() >= deadline:
                raise
            await asyncio.sleep(0.25)


def _now() -> float:
    return asyncio.get_running_loop().time()
