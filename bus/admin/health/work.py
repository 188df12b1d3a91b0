"""The work that is running, blocked, due or asleep, object by object."""

import asyncio
import collections
import contextlib
import heapq
import time
from collections.abc import AsyncIterator, Collection

import msgspec

from bus.admin.lookup import routes_by_key
from bus.model import envelope
from bus.model.declarations import Declaration, Route
from bus.model.keys import namespace_token, token
from bus.model.sources import Identity
from bus.model.stored import Record
from bus.model.text import timestamp
from bus.store import search
from bus.store.backlog import Backlog, OpenWork, WorkState
from bus.store.streams import Store

_ORDER = {state: position for position, state in enumerate(WorkState)}


class WorkRow(msgspec.Struct, kw_only=True):
    reactor: str
    dry_run: bool
    handler: str
    kind: str
    namespace: str | None
    name: str
    state: WorkState
    age: float
    """Seconds since it began to run or became due, or else since its last attempt."""
    due: str | None
    """When it runs by itself, if that is still to come."""
    holder: str
    outcome: str | None
    explanation: str
    trace_id: str


class WorkPage(msgspec.Struct, kw_only=True):
    total: int
    counts: dict[str, int]
    """By state, whichever states were asked for."""
    work: list[WorkRow]


class WorkReader:
    """Each query reads only what is new on the bus."""

    def __init__(self, store: Store) -> None:
        self._store, self._reading = store, asyncio.Lock()
        self._backlog = Backlog(store, ())
        self._built_for: object = None
        self._built_at = 0.0

    @contextlib.asynccontextmanager
    async def backlog(self) -> AsyncIterator[Backlog]:
        """Current, and unchanged inside the block."""
        async with self._reading:
            store = self._store
            found = list((await store.control.registrations()).values())
            # A reactor that was forgotten and started again has a new time, and no records.
            basis = (
                [(each.declaration, each.installed_at) for each in found],
                await search.origin(store, "record"),
            )
            # It does not learn of what the bridge sweeps, which would pile up.
            if basis != self._built_for or time.monotonic() - self._built_at > store.settings.resync:
                self._backlog = Backlog(store, [each.declaration for each in found])
                self._built_for, self._built_at = basis, time.monotonic()
            await self._backlog.catch_up()
            yield self._backlog

    async def page(
        self,
        *,
        reactor: str | None = None,
        states: Collection[WorkState] = (),
        namespace: str | None = None,
        offset: int = 0,
        limit: int = 50,
    ) -> WorkPage:
        """By state, and then the oldest first; of sleeping work, the next to wake."""
        routes = await routes_by_key(self._store, reactor)
        counts = collections.Counter[str]()

        def is_wanted(work: OpenWork) -> bool:
            if work.key[:2] not in routes or (
                namespace and namespace_token(work.key.tail) != token(namespace)
            ):
                return False
            counts[work.state] += 1
            return not states or work.state in states

        async with self.backlog() as backlog:
            found = filter(is_wanted, backlog.open_work(now := time.time()))
            chosen = heapq.nsmallest(offset + max(limit, 1), found, key=_position)[offset : offset + limit]
        return WorkPage(
            total=sum(count for state, count in counts.items() if not states or state in states),
            counts={state.value: counts[state] for state in WorkState},
            work=[await self._described(each, *routes[each.key[:2]], now) for each in chosen],
        )

    async def _described(self, work: OpenWork, declaration: Declaration, route: Route, now: float) -> WorkRow:
        record = (await self._store.records_of(route).read(work.key)).record or Record(format=0)
        kind, namespace, name = await identity(self._store, route, work.key.tail, record)
        return WorkRow(
            reactor=declaration.name,
            dry_run=declaration.dry_run,
            handler=route.handler,
            kind=kind,
            namespace=namespace,
            name=name,
            state=work.state,
            age=round(max(now - work.since, 0), 1),
            due=timestamp(work.due) if work.due > now else None,
            holder=record.holder if work.state == WorkState.RUNNING else "",
            outcome=record.outcome or None,
            explanation=record.explanation,
            trace_id=record.trace_id,
        )


def _position(work: OpenWork) -> tuple[object, ...]:
    return _ORDER[work.state], work.due if work.state == WorkState.SLEEPING else work.since, work.key


async def identity(store: Store, route: Route, tail: str, record: Record) -> Identity:
    """Of what a record is about. Only the event itself has its id."""
    with contextlib.suppress(ValueError, envelope.NewerFormat):
        if route.source.in_log and record.sequence and (message := await store.emitted.at(record.sequence)):
            return route.source.identity(tail, envelope.decode(message.data).id)
    return route.source.identity(tail)
