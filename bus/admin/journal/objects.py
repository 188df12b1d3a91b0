"""Searches objects by kind and part of a name, also those that are gone."""

import asyncio
import functools
import heapq
import sys
import time
from collections.abc import AsyncIterator, Iterator

import msgspec

from bus.admin import spellings
from bus.admin.lookup import declarations, find_kind
from bus.admin.spellings import Kind
from bus.model import envelope
from bus.model.declarations import Watch
from bus.model.keys import ObjectKey
from bus.model.kinds import group_of
from bus.store.journal import Journal, Subject
from bus.store.streams import Store
from bus.store.tail import Tail

_AUDIT_SEARCHED = 100_000

_Name = tuple[str, str, str]
"""A kind in lower case, a namespace or nothing, and a name."""


class FoundObject(msgspec.Struct, kw_only=True):
    kind: str
    spelling: str
    """Of its kind, for `find_target`."""
    namespace: str | None
    name: str
    is_watched: bool
    """Otherwise it is gone, or only the target of a write."""


class ObjectPage(msgspec.Struct):
    total: int
    objects: list[FoundObject]
    kinds: list[str]
    """All that have an object, in lower case."""


class ObjectIndex:
    """Holds only names: those on the bus, in the journal, and in the audit's latest 100,000 entries.

    Each search reads only what is new. Names that have expired stay for up to KUBEREACTOR_RESYNC.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._reading = store, asyncio.Lock()
        self._names: dict[_Name, tuple[str, ...]] = {}
        """With the ids of the watches that have had it."""
        self._events = Tail(store.events, self._start_again)
        self._start_again()

    def _start_again(self) -> None:
        store, self._built_at = self._store, time.monotonic()
        self._names.clear()
        self._tails = {each: Tail(each) for each in (store.journal, store.audit)}

    async def search(
        self, text: str = "", *, kind: str = "", namespace: str = "", offset: int = 0, limit: int = 50
    ) -> ObjectPage:
        """`text` is part of `namespace/name`, in any case. Raises UserError for a kind that is not known."""
        store, text = self._store, text.lower()
        wanted = await find_kind(store, kind) if kind else None
        found = await declarations(store)
        watches = {watch.id: watch for each in found for watch in each.watches}
        groups = {watch_id: group_of(watch.api_version) for watch_id, watch in watches.items()}
        proper = {
            each.words[0]: each.kind.name for each in (*spellings.built_in(), *spellings.declared(found))
        }
        async with self._reading:
            await self._catch_up()
        rows = list(self._matching(text, wanted, namespace, groups))
        kinds = sorted({name[0] for name in self._names})
        objects = []
        for name, group, watch_ids in heapq.nsmallest(offset + limit, rows)[offset:]:
            its_kind = Kind(group if watch_ids else None, proper.get(name[0], name[0]))
            is_watched = await self._is_watched(name, [watches[each] for each in watch_ids])
            objects.append(
                FoundObject(
                    kind=its_kind.name,
                    spelling=its_kind.spelling,
                    namespace=name[1] or None,
                    name=name[2],
                    is_watched=is_watched,
                )
            )
        return ObjectPage(len(rows), objects, kinds)

    def _matching(
        self, text: str, kind: Kind | None, namespace: str, groups: dict[str, str]
    ) -> Iterator[tuple[_Name, str, tuple[str, ...]]]:
        """One for each group that has the name, with its watches."""
        lower = kind.name.lower() if kind else ""
        for name, watch_ids in self._names.items():
            if (
                lower in ("", name[0])
                and namespace in ("", name[1])
                and text in f"{name[1]}/{name[2]}".lower()
            ):
                its_groups = {groups[each] for each in watch_ids if each in groups}
                if not its_groups:
                    yield name, "", ()
                for group in its_groups:
                    if not kind or kind.group in (None, group):
                        yield name, group, tuple(each for each in watch_ids if groups.get(each) == group)

    async def _is_watched(self, name: _Name, watches: list[Watch]) -> bool:
        for watch in watches:
            events = await self._store.events.of_name(watch, name[1], name[2])
            if any(each.event_header.startswith(envelope.CHANGED) for each in events.values()):
                return True
        return False

    async def _catch_up(self) -> None:
        if time.monotonic() - self._built_at > self._store.settings.resync:
            self._events.restart()
        await self._events.catch_up(self._read_events)
        for journal, tail in self._tails.items():
            await tail.catch_up(functools.partial(self._read_subjects, journal))

    async def _read_events(self, start: int, _: int) -> AsyncIterator[int]:
        async for key, message in self._store.events.headers(start=start):
            namespace, name, uid = ObjectKey.parse(key.tail)
            if uid:
                self._add((key.source.rpartition("-")[0], namespace, name), sys.intern(key.source))
            yield message.sequence

    async def _read_subjects(self, journal: Journal, start: int, last: int) -> AsyncIterator[int]:
        if journal is self._store.audit:
            start = max(start, last - _AUDIT_SEARCHED + 1)
        async for subject in journal.subjects(start=start):
            self._add(subject, "")
        yield last

    def _add(self, subject: Subject, watch_id: str) -> None:
        name = (sys.intern(subject[0]), sys.intern(subject[1] or ""), subject[2])
        known = self._names.setdefault(name, ())
        if watch_id and watch_id not in known:
            self._names[name] = (*known, watch_id)
