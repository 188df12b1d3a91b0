"""Which reactors and dry runs have entries in the journal, including those that were forgotten."""

import asyncio
from collections.abc import AsyncIterator

from bus.store.streams import Store
from bus.store.tail import Tail


class LogWriters:
    """With these, `activity.page` has NATS skip the entries of others, such as a dry run's 50,000."""

    def __init__(self, store: Store) -> None:
        self._store, self._reading = store, asyncio.Lock()
        self._instances: set[str] = set()
        self._tail = Tail(store.journal, self._instances.clear)

    async def instances(self) -> set[str]:
        """It reads only what is new, and no body."""
        async with self._reading:
            await self._tail.catch_up(self._read)
            return set(self._instances)

    async def _read(self, start: int, _: int) -> AsyncIterator[int]:
        async for message in self._store.journal.raw.scan(start=start, headers_only=True):
            self._instances.add(message.key.rpartition(".")[2])
            yield message.sequence
