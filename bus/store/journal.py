"""What reactors did to each object: the journal, and the audit of destructive writes."""

import functools

import msgspec

from bus.model import keys, stored
from bus.model.stored import JournalEntry
from bus.store.base import Table
from bus.store.shares import Shares

Subject = tuple[str, str | None, str]
"""The kind, namespace and name of the object that an entry is filed under."""


class Journal(Table):
    async def add(self, subject: Subject, entry: JournalEntry) -> None:
        instance = keys.instance_name(entry.reactor, entry.dry_run)
        await self._stream.put(keys.joined(keys.journal_key(*subject), instance), msgspec.json.encode(entry))

    async def about(self, subject: Subject) -> list[JournalEntry]:
        found = self._stream.scan(keys.joined(keys.journal_key(*subject), "*"))
        return [entry async for message in found if (entry := stored.decode(message.data, JournalEntry))]


class Audit(Journal):
    @functools.cached_property
    def _shares(self) -> Shares:
        stream, advice = self._stream, "wait for its entries to expire"
        return Shares(
            self, stream.name, lambda owner: stream.count(keys.joined("*", "*", "*", owner)), advice
        )

    async def add(self, subject: Subject, entry: JournalEntry) -> None:
        """Raises Held if the reactor has used its share."""
        await self._shares.admit(keys.instance_name(entry.reactor, entry.dry_run))
        await super().add(subject, entry)
