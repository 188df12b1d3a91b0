"""Finds the objects of a watch on the bus by name, label, owner or reference, without reading all of them."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from bus.jetstream.stream import Message
from bus.model import envelope
from bus.model.declarations import Declaration, Watch
from bus.model.errors import Unavailable
from bus.model.keys import EventKey
from bus.model.objects import Object, Ref, decode_json, identity_problem
from bus.model.references import Lookup, terms_of
from bus.process.clock import Clock
from bus.process.queueing import waiting_for_turn
from bus.store.streams import Store
from bus.store.tail import Tail

Get = Callable[[Ref], Awaitable[Object | None]]
_BYTES_READ_AT_ONCE = 2**20
_USUAL_BYTES = _BYTES_READ_AT_ONCE // 32
_LIVE_VERSIONS_KEPT = 2000
_TOO_LARGE = hash("too large")


class IndexHit(NamedTuple):
    object: Object
    is_reference: bool
    """It was too large for the bus, so this only identifies it, and it may not match."""


def found_in(message: Message | None) -> IndexHit | None:
    """None for a deletion, and for garbage."""
    with contextlib.suppress(ValueError, envelope.NewerFormat):
        if message and (sent := envelope.decode(message.data)).type == envelope.CHANGED:
            return None if identity_problem(obj := sent.payload()) else IndexHit(obj, sent.reference)
    return None


def _version_of(obj: Object) -> tuple[str, str]:
    return str(obj["metadata"].get("uid")), str(obj["metadata"].get("resourceVersion"))


class WatchIndex:
    """It holds keys and no bodies. It is built on first use, and each lookup reads only what is new."""

    def __init__(
        self, store: Store, watches: Collection[Watch], paths: Collection[str], clock: Clock
    ) -> None:
        """The watches differ only in their namespace. `paths` are the fields in which objects name others."""
        self._store, self._paths, self._clock = store, paths, clock
        self._ids = {watch.id for watch in watches}
        self._catching_up, self._reading_live = asyncio.Lock(), asyncio.Lock()
        self._live_terms: dict[tuple[str, str], set[int]] = {}
        self._tail = Tail(store.events, self._clear)
        self._clear()

    def _clear(self) -> None:
        self._terms: dict[str, tuple[int, ...]] = {}
        self._tails: dict[int, str | set[str]] = {}
        """Most terms have one object, and a set for each would double the memory."""
        self._sizes: dict[str, int] = {}
        """Of the events that are larger than usual."""
        self._built_at = self._clock.monotonic()
        self._current_at, self._listed_after = -math.inf, math.inf
        self._listed: set[str] = set()

    async def find(self, watch: Watch, lookup: Lookup, since: float, get: Get) -> AsyncIterator[Object]:
        """It reflects all that was on the bus at `since`, a time of the monotonic clock.

        `get` reads an object live, which only one that is too large for the bus can need.
        """
        await self._catch_up(since)
        lookup = lookup._replace(namespace=watch.namespace or lookup.namespace)
        groups = sorted(lookup.terms(), key=lambda terms: sum(len(self._tails_of(term)) for term in terms))
        if groups:
            tails = sorted({tail for term in (*groups[0], _TOO_LARGE) for tail in self._tails_of(term)})
        else:
            tails = sorted(self._terms)
        for batch in self._batches(tails):
            keys = (EventKey(watch.id, tail) for tail in batch)
            messages = await asyncio.gather(*map(self._store.events.latest, keys))
            for obj, is_reference in filter(None, map(found_in, messages)):
                if is_reference:
                    if live := await self._live_match(watch, lookup, obj, get):
                        yield live
                elif lookup.matches(obj):
                    yield obj

    def _batches(self, tails: list[str]) -> Iterator[list[str]]:
        batch, size = list[str](), 0
        for tail in tails:
            batch.append(tail)
            if (size := size + self._sizes.get(tail, _USUAL_BYTES)) >= _BYTES_READ_AT_ONCE:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    async def _live_match(self, watch: Watch, lookup: Lookup, reference: Object, get: Get) -> Object | None:
        if not lookup.could_match(ref := Ref.of(reference)):
            return None
        # One at a time: they are large, and each read may spare the next.
        with waiting_for_turn():
            async with self._reading_live:
                terms = self._live_terms.get(_version_of(reference))
                if terms is not None and any(map(terms.isdisjoint, lookup.terms())):
                    return None
                if not (live := await get(ref)):
                    return None
                self.note_live(live)
        is_match = watch.selects(live) and lookup.matches(live)
        return decode_json(envelope.public_json(watch, live)) if is_match else None

    def note_live(self, obj: Object) -> None:
        """Of an object that is too large for the bus. Lookups that this version cannot match then skip it."""
        self._live_terms[_version_of(obj)] = terms_of(obj, self._paths)
        if len(self._live_terms) > _LIVE_VERSIONS_KEPT:
            del self._live_terms[next(iter(self._live_terms))]

    def _tails_of(self, term: int) -> Collection[str]:
        tails = self._tails.get(term, ())
        return (tails,) if isinstance(tails, str) else tails

    async def _catch_up(self, since: float) -> None:
        # The first read of a large watch is our own work, and must not spend a handler's deadline (P12).
        with waiting_for_turn():
            async with self._catching_up:
                if self._current_at <= since:
                    await self._read_news()

    async def _read_news(self) -> None:
        began = self._clock.monotonic()
        # A deletion can be swept between two lookups, so keys would pile up unless the index were made anew.
        if began - self._built_at > self._store.settings.resync:
            self._tail.restart()
        await self._tail.catch_up(self._read)
        self._current_at = began

    async def _read(self, start: int, last: int) -> AsyncIterator[int]:
        async for key, message in self._store.events.since(self._ids, start, last):
            self._note(key.tail, found_in(message))
            self._sizes.pop(key.tail, None)
            if len(message.data) > _USUAL_BYTES:
                self._sizes[key.tail] = len(message.data)
            self._listed_after = min(self._listed_after, message.stored_at)
            yield message.sequence

    def _note(self, tail: str, found: IndexHit | None) -> None:
        before = set(self._terms.pop(tail, ()))
        after = set[int]()
        if found:
            after = {_TOO_LARGE} if found.is_reference else terms_of(found.object, self._paths)
            self._terms[tail] = tuple(after)
        for term in before - after:
            if isinstance(tails := self._tails[term], str) or len(tails) == 1:
                del self._tails[term]
            else:
                tails.discard(tail)
        for term in after - before:
            if (tails := self._tails.setdefault(term, tail)) is not tail:
                self._tails[term] = tails = {tails} if isinstance(tails, str) else tails
                tails.add(tail)

    async def wait_until_listed(self, watch: Watch, since: float) -> float:
        """Until the bridge has listed the watch once, an object that is missing here may well exist.

        Returns the time to look up from. Raises Unavailable if that takes longer than a lease.
        """
        await self._catch_up(since)
        settings, began = self._store.settings, self._clock.monotonic()
        for round_ in itertools.count():
            if watch.id in self._listed:
                return self._clock.monotonic() if round_ else since
            if self._clock.monotonic() - began > settings.lease:
                break
            with waiting_for_turn():
                await asyncio.sleep(settings.heartbeat / 4 if round_ else 0)
            leader, _, stored_at = await self._store.control.leader.read()
            if leader and leader.value:
                # Its heartbeat says nothing of a watch that it has not heard of yet.
                self._listed_after = min(self._listed_after, stored_at + settings.heartbeat / 2)
                if stored_at > self._listed_after and leader.uncompared is not None:
                    self._listed |= self._ids.difference(leader.uncompared)
        raise Unavailable(f"the bridge has not listed {watch} yet")


def indexes_of(store: Store, declaration: Declaration, clock: Clock) -> dict[Watch, WatchIndex]:
    """Chosen namespaces share an index, or a lookup would cost a request for each of them."""
    paths = sorted({path for route in declaration.routes for path in route.wakes_by.split()})
    groups: dict[Watch, list[Watch]] = {}
    for watch in (declared := declaration.watches):
        everywhere = replace(watch, namespace=None)
        # One that is declared both ways would have each object twice.
        groups.setdefault(watch if everywhere in declared else everywhere, []).append(watch)
    indexes = {key: WatchIndex(store, watches, paths, clock) for key, watches in groups.items()}
    return {watch: indexes[key] for key, watches in groups.items() for watch in watches}
