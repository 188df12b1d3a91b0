"""Which replicas are working, and so which share of the keys is ours.

A share only says who goes first. Leases keep P3, so replicas may disagree about it for a while.
"""

import asyncio
import contextlib
import zlib
from collections.abc import Awaitable, Callable

from bus.model.errors import ApiError, Conflict
from bus.model.keys import RecordKey
from bus.model.stored import Replicas
from bus.process.clock import Clock
from bus.store.streams import Store


class Roster:
    def __init__(self, store: Store, instance: str, clock: Clock, process: str) -> None:
        self._document, self._settings = store.control.replicas(instance), store.settings
        self._clock, self._process = clock, process
        self._beats: dict[str, int] = {}
        self._revision = 0
        self._heard_at: dict[str, float] = {}
        self._members = [process]

    def owns(self, key: RecordKey) -> bool:
        members = self._members
        return len(members) == 1 or members[zlib.crc32(key.tail.encode()) % len(members)] == self._process

    async def join(self) -> None:
        await self._read()
        await self._beat()

    async def stay(self, on_change: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(self._settings.heartbeat)
            before = self._members
            with contextlib.suppress(ApiError):
                await self._beat()
            if self._members != before:
                await on_change()

    async def leave(self) -> None:
        """Spares the others the wait for our silence."""
        with contextlib.suppress(ApiError):
            await self._change(
                lambda: {name: beat for name, beat in self._beats.items() if name != self._process}
            )

    async def _beat(self) -> None:
        def beats() -> dict[str, int]:
            long_ago = self._clock.monotonic() - self._settings.lease
            alive = {name: beat for name, beat in self._beats.items() if self._heard_at[name] > long_ago}
            return alive | {self._process: self._beats.get(self._process, 0) + 1}

        await self._change(beats)
        self._members = sorted(self._beats)

    async def _change(self, beats: Callable[[], dict[str, int]]) -> None:
        while True:
            try:
                self._revision = await self._document.write(
                    Replicas(beats=(new := beats())), replaces=self._revision
                )
                return self._hear(new)
            except Conflict:
                await self._read()

    async def _read(self) -> None:
        found, self._revision, _ = await self._document.read()
        self._hear(found.beats if found else {})

    def _hear(self, beats: dict[str, int]) -> None:
        now = self._clock.monotonic()
        self._heard_at = {
            name: self._heard_at[name] if self._beats.get(name) == beat else now
            for name, beat in beats.items()
        }
        self._beats = beats
