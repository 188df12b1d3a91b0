"""Pages of what `plan.entries` lists, for a process that asks again and again."""

import asyncio
import sys
from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec

from bus.admin.lookup import declarations
from bus.admin.plans import plan
from bus.admin.plans.plan import Chosen, PlanEntry, PlanFilter, PlanTotals
from bus.model.declarations import Declaration
from bus.model.denials import Scope
from bus.model.keys import RecordKey
from bus.model.stored import Plan
from bus.store import tables
from bus.store.base import Extent
from bus.store.streams import Store
from bus.store.tail import Tail

_EVERY_PLAN = tables.PLANS.key()
_CLEARED_ASKED_FOR = 500


class _Summary(msgspec.Struct, gc=False):
    revision: int
    entries: tuple[tuple[PlanEntry, Scope | None], ...]
    """Without answers and without their long texts."""
    left_out: int


class PlanPage(NamedTuple):
    writes: list[Chosen]
    """Without diff, reason and explanation, which `PlanIndex.whole` adds."""
    totals: PlanTotals


class PlanIndex:
    """Keeps a summary of each plan. Each query reads all answers, but only the plans that are new."""

    def __init__(self, store: Store) -> None:
        self._store, self._reading = store, asyncio.Lock()
        self._declarations: dict[str, Declaration] = {}
        self._plans: dict[RecordKey, _Summary] = {}
        self._cleared: dict[RecordKey, int] = {}
        self._tail = Tail(store.state, self._forget_all)
        self._extent: Extent | None = None

    async def find(self, wanted: PlanFilter) -> PlanPage:
        """The same writes as `plan.entries`, in the same order."""
        store = self._store
        wanted = await plan.with_proper_kind(store, wanted)
        in_order = plan.in_order(await declarations(store, wanted.reactor))
        listing = await plan.Listing.of(store, in_order)
        await self.catch_up()
        found = PlanPage([], PlanTotals())
        for declaration in in_order:
            instance, routes = declaration.instance, {route.id for route in declaration.routes}
            for key, summary in self._plans.items():
                if key.instance != instance or key.route not in routes:
                    continue
                found.totals.left_out += summary.left_out
                for stored, scope in summary.entries:
                    if (entry := listing.current(key, stored, scope)) and wanted.matches(entry):
                        found.totals.add(entry)
                        found.writes.append(Chosen(key, entry, scope))
        return found

    async def whole(self, writes: list[Chosen]) -> list[Chosen]:
        """For one page of what `find` gave. Leaves out those that are no longer planned."""
        wanted, texts = {(each.key, each.entry.id) for each in writes}, {}
        for key in dict.fromkeys(each.key for each in writes):
            if stored := (await self._store.plans.read(key)).plan:
                for each in stored.writes:
                    if (key, each.id) in wanted:
                        texts[key, each.id] = {
                            "diff": each.write.diff,
                            "reason": each.write.reason,
                            "explanation": stored.explanation,
                        }
        return [
            Chosen(key, msgspec.structs.replace(entry, **texts[key, entry.id]), scope)
            for key, entry, scope in writes
            if (key, entry.id) in texts
        ]

    async def catch_up(self) -> None:
        async with self._reading:
            found = {each.instance: each for each in await declarations(self._store)}
            if found.keys() != self._declarations.keys():
                self._tail.restart()
            self._declarations = found
            if (extent := await self._tail.catch_up(self._read)) != self._extent:
                await self._forget_removed()
                self._extent = extent

    def _forget_all(self) -> None:
        self._plans, self._cleared, self._extent = {}, {}, None

    async def _read(self, start: int, _: int) -> AsyncIterator[int]:
        async for key, stored, revision in self._store.plans.scan(start=start):
            self._note(key, stored, revision)
            yield revision

    def _note(self, key: RecordKey, stored: Plan | None, revision: int) -> None:
        self._plans.pop(key, None)
        self._cleared.pop(key, None)
        if stored and (declaration := self._declarations.get(key.instance)):
            entries = tuple((_summarised(e), scope) for e, scope in plan.entries_of(declaration, key, stored))
            self._plans[key] = _Summary(revision, entries, stored.left_out)
        else:
            self._cleared[key] = revision

    async def _forget_removed(self) -> None:
        """A plan can be cleared and swept between two reads. That shows only in the count."""
        stream = self._store.streams["state"]
        if not self._count() or self._count() <= (count := await stream.count(_EVERY_PLAN)):
            return
        if len(self._cleared) <= _CLEARED_ASKED_FOR:
            self._cleared = {key: each for key, each in self._cleared.items() if await stream.at(each)}
        if self._count() > count:
            present = {each.sequence async for each in stream.scan(_EVERY_PLAN, headers_only=True)}
            self._plans = {key: each for key, each in self._plans.items() if each.revision in present}
            self._cleared = {key: each for key, each in self._cleared.items() if each in present}

    def _count(self) -> int:
        return len(self._plans) + len(self._cleared)


def _summarised(entry: PlanEntry) -> PlanEntry:
    entry.diff, entry.explanation, entry.reason = "", "", None
    for field in ("verb", "kind", "namespace", "handler", "planned_at"):
        if text := getattr(entry, field):
            setattr(entry, field, sys.intern(text))
    return entry
