"""Reads for a reactor that has not registered, whose watches are therefore not on the bus."""

import asyncio
import contextlib
import sqlite3
from collections.abc import AsyncIterator
from typing import Any

from bus.backends.live.backend import LiveBackend
from bus.kube.client import Kube
from bus.kube.errors import NotFound
from bus.model import effects, envelope
from bus.model.declarations import Declaration, Watch
from bus.model.objects import Object, decode_json
from bus.model.references import Lookup, terms_of
from bus.process.clock import Clock
from bus.store.streams import Store

_PAGE = 250
_COUNTED = 200
"""Enough to tell a term that few objects have from a common one."""


async def listed(kube: Kube, watch: Watch) -> AsyncIterator[Object]:
    """A page at a time. Raises NotFound if the kind is not served."""
    async with contextlib.aclosing(kube.pages(watch, _PAGE)) as pages:
        async for _, items in pages:
            for item in items:
                yield {**item, "apiVersion": watch.api_version, "kind": watch.kind}


class ListedBackend(LiveBackend):
    """A cached read lists its watch once, into a temporary file, so memory does not grow with the cluster.

    Only a preview may use it. Its state is that of the registered reactor, if there is one.
    """

    def __init__(
        self, store: Store, kube: Kube, declaration: Declaration, installed_at: float | None
    ) -> None:
        """`installed_at` is None if no version of the reactor is registered."""
        super().__init__(store, kube, declaration, Clock(), lambda: installed_at or self._began_at)
        self._is_registered, self._began_at = installed_at is not None, self.now()
        self._listing, self._listed = asyncio.Lock(), set[Watch]()
        self._file = sqlite3.connect("")
        self._file.executescript(
            "create table objects (data); "
            "create table terms (watch, term, object, primary key (watch, term, object)) without rowid"
        )

    async def close(self) -> None:
        self._file.close()
        await super().close()

    async def perform(self, effect: effects.Effect[Any]) -> Any:
        match effect:
            case effects.ListCached(watch, lookup):
                return await self._find(watch, lookup)
            case effects.GetRecord() if not self._is_registered:
                return None
            case effects.GetState() if not self._is_registered:
                return None, 0
            case effects.ListState() if not self._is_registered:
                return []
        return await super().perform(effect)

    async def _find(self, watch: Watch, lookup: Lookup) -> list[Object]:
        async with self._listing:
            if watch not in self._listed:
                await self._list(watch)
                self._listed.add(watch)
        having = "from terms where watch = ? and term = ?"

        def count(terms: list[int]) -> int:
            query = f"select count(*) from (select 1 {having} limit {_COUNTED})"
            return sum(self._file.execute(query, (watch.id, term)).fetchone()[0] for term in terms)

        query = f"select rowid, data from objects where rowid in (select object {having})"
        rarest = min([*lookup.terms(), [0]], key=count)
        rows = dict(row for term in rarest for row in self._file.execute(query, (watch.id, term)))
        return list(filter(lookup.matches, map(decode_json, rows.values())))

    async def _list(self, watch: Watch) -> None:
        """Every object has the term 0. A list that breaks off is rolled back."""
        with self._file, contextlib.suppress(NotFound):
            async for obj in listed(self._kube, watch):
                data = envelope.public_json(watch, obj)
                row = self._file.execute("insert into objects values (?)", (data,)).lastrowid
                terms = ((watch.id, term, row) for term in {0, *terms_of(obj, ())})
                self._file.executemany("insert into terms values (?, ?, ?)", terms)
