"""The line of work that the cap on destructive writes holds back.

Each waiter has a ticket in the reactor's state, so the line is shared by replicas and outlives them. A ticket
only says whom to call first: losing one delays its work, and can never let a write past the cap.
"""

import collections
import contextlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec

from bus.ctx.backend import DestructiveWrite
from bus.model.declarations import FORMAT, Declaration
from bus.model.errors import ApiError, Conflict
from bus.model.keys import RecordKey, StateKey, digest
from bus.model.outcomes import Outcome
from bus.model.stored import REMOVED, StateValue
from bus.model.transitions import on_turn
from bus.process.clock import Clock
from bus.store.records import NO_RECORD
from bus.store.streams import Store

_SPACE = "turn"
_KEPT = 3600.0
"""How long a ticket outlasts its call or its sleep, so that work which is held again keeps its place."""
_LIST_TRUSTED = 60.0


class Ticket(msgspec.Struct, frozen=True):
    turn: float
    """When its turn was expected. The earliest is called first."""
    route: str
    tail: str
    called: bool = False


class HeldTicket(NamedTuple):
    ticket: Ticket
    revision: int


def _ticket_in(value: StateValue | None, now: float) -> Ticket | None:
    with contextlib.suppress(msgspec.ValidationError):
        return msgspec.convert(value.value, Ticket) if value and not value.expired(now) else None
    return None


def _key_of(route: str, tail: str) -> StateKey:
    return StateKey(_SPACE, digest(f"{route} {tail}".encode(), 32))


class Line:
    def __init__(self, store: Store, declaration: Declaration, clock: Clock) -> None:
        self._store, self._instance, self._clock = store, declaration.instance, clock
        self._records = {route.id: store.records_of(route) for route in declaration.routes}
        self._line = collections.deque[tuple[Ticket, int]]()
        """As last listed, with the revision of each."""
        self._listed_at = 0.0

    async def ticket_of(self, write: DestructiveWrite) -> HeldTicket | None:
        held, revision = await self._store.state.load(self._instance, _key_of(write.route, write.tail))
        ticket = _ticket_in(held, self._clock.now())
        return HeldTicket(ticket, revision) if ticket else None

    async def leave(self, held: HeldTicket | None) -> None:
        """Its holder has taken a place. For its next write it goes to the end of the line."""
        while held:
            key = _key_of(held.ticket.route, held.ticket.tail)
            try:
                await self._store.state.save(self._instance, key, REMOVED, held.revision)
                return
            except Conflict:
                held = held._replace(revision=(await self._store.state.load(self._instance, key))[1])

    async def put_back(self, held: HeldTicket | None) -> None:
        """Undoes `leave` for a write that was refused, so that its retry need not wait for another turn."""
        if held:
            with contextlib.suppress(ApiError):
                key = _key_of(held.ticket.route, held.ticket.tail)
                await self._save(held.ticket, (await self._store.state.load(self._instance, key))[1], _KEPT)

    async def join(self, waiter: DestructiveWrite, next_turn: Callable[[], Awaitable[float]]) -> float:
        """Returns how long to sleep at most. A waiter that has not had its turn yet keeps it."""
        key, now = _key_of(waiter.route, waiter.tail), self._clock.now()
        held, revision = await self._store.state.load(self._instance, key)
        earlier = _ticket_in(held, now)
        ticket = Ticket(earlier.turn if earlier else await next_turn(), waiter.route, waiter.tail)
        # A call normally ends the sleep. A turn long past, as after a pause, means a long line still ahead.
        sleep = 1.1 * abs(ticket.turn - now) + 120
        if ticket != earlier or not held or held.expired(now + sleep):
            await self._save(ticket, revision, sleep + _KEPT)
            if earlier and earlier.called:
                self._listed_at = 0
        return sleep

    async def _save(self, ticket: Ticket, replaces: int, lasts: float) -> None:
        value = StateValue(value=ticket, expires=self._clock.now() + lasts)
        await self._store.state.save(self._instance, _key_of(ticket.route, ticket.tail), value, replaces)

    async def anyone_waits(self) -> bool:
        now = self._clock.now()
        if not self._line or now > self._listed_at + _LIST_TRUSTED:
            stored = await self._store.state.load_all(self._instance, _SPACE)
            found = [(t, rev) for _, value, rev in stored if (t := _ticket_in(value, now)) and not t.called]
            self._line = collections.deque(sorted(found, key=lambda each: each[0].turn))
            self._listed_at = now
        return bool(self._line)

    async def call(self, count: int) -> int:
        """Ends the sleep of up to that many, and returns how many. Those who no longer wait are skipped."""
        called = 0
        while self._line and called < count:
            # Another replica was first, or the waiter has just run.
            with contextlib.suppress(Conflict):
                called += await self._call(*self._line.popleft())
        return called

    async def _call(self, ticket: Ticket, ticket_revision: int) -> bool:
        key, now = RecordKey(self._instance, ticket.route, ticket.tail), self._clock.now()
        records = self._records.get(ticket.route)
        record, revision = await records.read(key) if records else NO_RECORD
        is_asleep = False
        if records and record and record.format <= FORMAT and not record.done:
            if record.holder or record.due <= now:
                # It is running or about to, and may be held again. Its ticket stays for the next list.
                return False
            if is_asleep := record.outcome == Outcome.HELD:
                await records.write(key, on_turn(record, now), revision)
        with contextlib.suppress(Conflict):
            used = msgspec.structs.replace(ticket, called=True)
            await self._save(used, ticket_revision, _KEPT if is_asleep else 0)
        return is_asleep
