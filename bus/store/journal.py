"""What reactors did to each object: the journal, and the audit of destructive writes."""

import collections
import contextlib
import functools
from collections.abc import AsyncGenerator, AsyncIterator
from typing import NamedTuple, cast

from bus.jetstream.stream import Message
from bus.model import keys, stored
from bus.model.stored import JournalEntry
from bus.store import fitting
from bus.store.base import TypedStream
from bus.store.shares import Shares

Subject = tuple[str, str | None, str]
"""The kind, namespace and name of the object that an entry is filed under."""


ENTRIES_KEPT = 10
"""By the journal, for each object and instance of a reactor."""
_KEPT_OF_ONE_OBJECT = 100


class Filed(NamedTuple):
    sequence: int
    namespace: str | None
    """That of the object under which it is filed."""
    entry: JournalEntry


class Journal(TypedStream):
    async def add(self, subject: Subject, entry: JournalEntry) -> None:
        """Shortens it to fit."""
        key = keys.joined(keys.journal_key(*subject), keys.instance_name(entry.reactor, entry.dry_run))
        put = functools.partial(self._stream.put, key)
        await fitting.put_fitted(self._stream, fitting.versions_of_entry(entry), put)

    async def about(self, subject: Subject) -> list[JournalEntry]:
        """The last hundred."""
        found = collections.deque[JournalEntry](maxlen=_KEPT_OF_ONE_OBJECT)
        async for message in self._stream.scan(keys.joined(keys.journal_key(*subject), "*")):
            if entry := stored.decode(message.data, JournalEntry):
                found.append(entry)
        return list(found)

    async def of_reactor(self, subject: Subject, instance: str) -> AsyncIterator[JournalEntry]:
        """With a request for each entry."""
        async for message in self._stream.walk(keys.joined(keys.journal_key(*subject), instance)):
            if entry := stored.decode(message.data, JournalEntry):
                yield entry

    async def between(
        self, first: int, last: int, *, namespace_token: str = "*", instance: str = "*"
    ) -> AsyncIterator[Filed]:
        """Both sequences are included."""
        found = self._stream.scan(keys.joined("*", namespace_token, "*", instance), start=first)
        async with contextlib.aclosing(cast(AsyncGenerator[Message, None], found)) as messages:
            async for message in messages:
                if message.sequence > last:
                    return
                if entry := stored.decode(message.data, JournalEntry):
                    yield Filed(message.sequence, subject_of(message.key)[1], entry)

    async def subjects(self, kind: str = "", name: str = "", *, start: int = 1) -> AsyncIterator[Subject]:
        """What each entry is filed under. It reads no body."""
        parts = (keys.token(kind.lower()) if kind else "*", "*", keys.token(name[:253]) if name else "*", "*")
        async for message in self._stream.scan(keys.joined(*parts), start=start, headers_only=True):
            yield subject_of(message.key)

    async def has_reactor(self, name: str) -> bool:
        return bool(await self._stream.first(keys.joined("*", "*", "*", keys.token(name)), 1))

    async def has_kind(self, kind: str) -> bool:
        return bool(await self._stream.first(keys.joined(keys.token(kind.lower()), keys.EVERY), 1))


def subject_of(key: str) -> Subject:
    """Its kind is in lower case."""
    kind, namespace, name, _ = map(keys.text_of, key.split("."))
    return kind, namespace or None, name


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
