"""Which reactors and dry runs have entries in the journal, including those that were forgotten."""

import asyncio

from bus.store import search
from bus.store.streams import Store


class LogWriters:
    """With these, `activity.page` has NATS skip the entries of others, such as a dry run's 50,000."""

    def __init__(self, store: Store) -> None:
        self._store, self._reading = store, asyncio.Lock()
        self._instances: set[str] = set()
        self._origin, self._read_up_to = (0, ""), 0

    async def instances(self) -> set[str]:
        """It reads only what is new, and no body."""
        async with self._reading:
            store = self._store
            origin, last = await search.origin(store, "journal"), await store.journal.last_sequence()
            if origin != self._origin:
                self._instances, self._origin, self._read_up_to = set(), origin, 0
            async for message in store.streams["journal"].scan(start=self._read_up_to + 1, headers_only=True):
                self._instances.add(message.key.rpartition(".")[2])
            self._read_up_to = last
            return set(self._instances)
