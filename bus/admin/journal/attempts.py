"""Follows attempts as they end: the journal has those with writes or failures, and the records the rest."""

import asyncio
import functools
import time
from collections.abc import AsyncIterator

import msgspec

from bus.admin.health.work import identity
from bus.admin.journal.activity import LogFilter, check_reactor, handled_subjects, writes_in
from bus.admin.journal.history import JournalRow, journal_row
from bus.admin.lookup import routes_by_key
from bus.model.sources import Relay
from bus.model.stored import JournalEntry
from bus.model.text import object_title
from bus.store import search
from bus.store.records import Records
from bus.store.streams import Store
from bus.store.tail import Tail

_POLL = 0.25
_READ_AT_ONCE = 2000
_REMEMBERED = 30.0
"""A record is stored again for other reasons than an attempt, so attempts are kept this many seconds."""

_AttemptId = tuple[str, bool, str, float, str]


class Attempts:
    """`async for` gives each attempt that ends from `start` on. After Unavailable it can be iterated again.

    A record keeps only its last attempt, so of several on one object within a moment, those that neither
    wrote nor failed can be missed.
    """

    def __init__(self, store: Store, wanted: LogFilter) -> None:
        self._store, self._wanted = store, wanted
        self._journal = Tail(store.journal)
        self._records = {each: Tail(each) for each in (store.records, store.receipts)}
        self._filed: list[JournalEntry] = []
        self._recorded: list[JournalEntry] = []
        """Read from the journal and from records, and not shown yet."""
        self._origin, self._not_before = "", 0.0
        self._shown: dict[_AttemptId, set[str]] = {}
        """With the ids of the writes that were shown."""

    async def start(self) -> None:
        """Iterating does this too, if it has not been done."""
        store = self._store
        await check_reactor(store, self._wanted)
        self._origin, self._not_before = (await search.origin(store, "journal"))[1], time.time()
        for tail in (*self._records.values(), self._journal):
            await tail.skip_to_end()

    async def __aiter__(self) -> AsyncIterator[JournalRow]:
        while True:
            for each in await self.news():
                yield each
            await asyncio.sleep(_POLL)

    async def news(self) -> list[JournalRow]:
        """Those since the last call, oldest first."""
        store = self._store
        if self._origin != (await search.origin(store, "journal"))[1]:
            await self.start()
        # A record is stored after the journal entries of its attempt, and must not be shown without them.
        # So records are read only once the journal is, and the journal is read again after them.
        if (
            await self._journal.catch_up(self._read_journal, most=_READ_AT_ONCE)
        ).last <= self._journal.position:
            for records, tail in () if self._wanted.destructive else self._records.items():
                await tail.catch_up(functools.partial(self._read_records, records))
            await self._journal.catch_up(self._read_journal)
        found, self._filed, self._recorded = self._merged([*self._filed, *self._recorded]), [], []
        if found:
            self._not_before = max(self._not_before, min(found[-1].at, time.time()) - _REMEMBERED)
            self._shown = {key: each for key, each in self._shown.items() if key[3] >= self._not_before}
        return [journal_row(store.settings, each) for each in found if self._is_wanted(each)]

    async def _read_journal(self, start: int, last: int) -> AsyncIterator[int]:
        async for filed in self._store.journal.between(start, last):
            self._filed.append(filed.entry)
            yield filed.sequence

    async def _read_records(self, records: Records, start: int, _: int) -> AsyncIterator[int]:
        store = self._store
        routes = {
            key: (each, route)
            for key, (each, route) in (await routes_by_key(store)).items()
            if self._wanted.takes_reactor(each.name, each.dry_run) and not isinstance(route.source, Relay)
        }
        async for key, (record, revision), _at in records.scan(start=start):
            if record and record.outcome and record.at >= self._not_before and key[:2] in routes:
                declaration, route = routes[key[:2]]
                entry = JournalEntry(
                    at=record.at,
                    reactor=declaration.name,
                    dry_run=declaration.dry_run,
                    handler=route.handler,
                    object=object_title(*await identity(store, route, key.tail, record)),
                    outcome=record.outcome,
                    explanation=record.explanation,
                    writes=[],
                    trace_id=record.trace_id,
                    cause=record.cause,
                )
                self._recorded.append(entry)
            yield revision

    def _merged(self, entries: list[JournalEntry]) -> list[JournalEntry]:
        """One for each attempt, with those of its wanted writes that have not been shown."""
        merged: dict[_AttemptId, JournalEntry] = {}
        for entry in entries:
            attempt = (entry.reactor, entry.dry_run, entry.handler, entry.at, entry.trace_id)
            is_new, shown = attempt not in self._shown, self._shown.setdefault(attempt, set())
            writes = {write_id: write for write_id, write in writes_in(entry) if write_id not in shown}
            shown.update(writes)
            if is_new or writes:
                namespace = handled_subjects(entry)[0][1]
                whole = merged.setdefault(attempt, msgspec.structs.replace(entry, writes=[]))
                whole.writes += [each for each in writes.values() if self._wanted.takes(each, namespace)]
        return sorted(merged.values(), key=lambda entry: entry.at)

    def _is_wanted(self, entry: JournalEntry) -> bool:
        wanted = self._wanted
        is_here = not wanted.destructive and wanted.namespace in (None, handled_subjects(entry)[0][1])
        return wanted.takes_reactor(entry.reactor, entry.dry_run) and (bool(entry.writes) or is_here)
