"""What a destructive write must pass: approval, the pause flag, a cap that replicas share, and the audit."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Hashable
from typing import TypeVar

import msgspec

from bus.brakes import approvals
from bus.brakes.line import HeldTicket, Line
from bus.ctx.backend import DestructiveWrite, Refund
from bus.model.declarations import Declaration
from bus.model.errors import ApiError, Conflict, Held
from bus.model.stored import Budget, JournalEntry
from bus.process.clock import Clock
from bus.process.tasks import first_to_end, wait_at_most
from bus.store.streams import Store
from bus.telemetry.log import log

T = TypeVar("T")
_MINUTE, _HOUR = 60.0, 3600.0
_ENTRY_REUSED_FOR = 3600.0
_REFUSALS_KEPT = 20_000
_CALLED_AT_ONCE = 500
_CALL_LASTS = 10.0
"""If called work has not taken its place by then, the next in line is called."""


class SharedBrakes:
    """Held work sleeps. In each replica, `run` calls the first in line when there is room."""

    def __init__(
        self,
        store: Store,
        declaration: Declaration,
        clock: Clock,
        require_own_cluster: Callable[[], Awaitable[None]],
    ) -> None:
        self._require_own_cluster = require_own_cluster
        self._store, self._reactor, self._clock = store, declaration.name, clock
        self._cap = store.settings.destructive_per_minute
        self._ceiling, self._asks = declaration.ceiling, declaration.requires_approval
        self._approvals = approvals.Approvals(store, declaration.name, clock)
        self._budget, self._changing = store.control.budget(declaration.name), asyncio.Lock()
        self._line = Line(store, declaration, clock)
        self._someone_joined = asyncio.Event()
        self._audited: dict[Hashable, float] = {}
        """Writes that have an entry in the audit but were not made, with the time of that entry."""

    async def permit(self, intent: JournalEntry, write: DestructiveWrite) -> Refund:
        """Counts and audits a destructive write, or raises Held."""
        approval = await self._approvals.find(write)
        if self._asks and not approval:
            raise approvals.awaited(write.planned.id)
        if await self._store.control.is_paused(self._reactor):
            raise Held(f"{self._reactor} is paused")
        ticket = await self._line.ticket_of(write)
        spent_at = await self._count(write, ticket, is_approved=approval is not None)
        entry = msgspec.structs.replace(intent, approved_by=approval.by if approval else "")
        audited = (write.route, write.tail, write.planned, entry.approved_by)
        try:
            await self._require_own_cluster()
            await self._line.leave(ticket)
            await self._audit(entry, audited, spent_at)
            # Spent last, so that nothing which can hold the write back comes between this and sending it.
            use = await self._approvals.spend(write, approval) if approval else None
        except ApiError:
            await self._refund(spent_at)
            raise
        audited_at = self._audited.pop(audited, spent_at)

        async def refund() -> None:
            self._note_audited(audited, audited_at)
            if use:
                await self._approvals.give_back(use)
            await self._refund(spent_at)
            await self._line.put_back(ticket)

        return refund

    async def _audit(self, entry: JournalEntry, audited: Hashable, now: float) -> None:
        """Refusals cost nothing of the cap, so their retries would flood the audit: they share an entry."""
        if now > self._audited.get(audited, -math.inf) + _ENTRY_REUSED_FOR:
            write = entry.writes[0]
            await self._store.audit.add((write.kind, write.namespace, write.name), entry)
            self._note_audited(audited, now)

    def _note_audited(self, audited: Hashable, at: float) -> None:
        if len(self._audited) >= _REFUSALS_KEPT:
            self._audited.clear()
        self._audited[audited] = at

    async def _count(self, write: DestructiveWrite, ticket: HeldTicket | None, *, is_approved: bool) -> float:
        """Uses up one write of this minute, and returns its time."""
        is_called = ticket is not None and ticket.ticket.called
        spent_at, is_over_ceiling = await self._change(
            lambda budget: self._take_place(budget, is_approved, is_called, write.follows_another)
        )
        if is_over_ceiling:
            why = f", since the ceiling was reached (KUBEREACTOR_DESTRUCTIVE_PER_HOUR={self._ceiling})"
            raise approvals.awaited(write.planned.id, why)
        if spent_at is not None:
            return spent_at
        raise Held(
            f"the cap on destructive writes is reached (KUBEREACTOR_DESTRUCTIVE_PER_MINUTE={self._cap})",
            retry_after=await self._get_in_line(write),
        )

    async def _refund(self, spent_at: float) -> None:
        """If the bus is away, the write stays counted."""

        def refund(budget: Budget) -> None:
            for times in (budget.spent_at, budget.this_hour):
                if spent_at in times:
                    times.remove(spent_at)

        with contextlib.suppress(ApiError):
            await self._change(refund)

    def _take_place(
        self, budget: Budget, is_approved: bool, is_called: bool, follows_another: bool
    ) -> tuple[float | None, bool]:
        """The time of the write if there is room, and whether it needs an approval that it lacks."""
        now, counts = self._clock.now(), self._ceiling is not None and not is_approved
        if counts and (budget.ceiling_reached_at or len(budget.this_hour) >= (self._ceiling or 0)):
            budget.ceiling_reached_at = budget.ceiling_reached_at or now
            # If it was called to a place, the next in line can have that.
            del budget.called_at[:is_called]
            return None, True
        if is_called:
            has_place = len(budget.spent_at) < self._cap
        else:
            # Nobody passes those who wait. But a run that has had its turn may use what is left over.
            has_place = self._room_in(budget) > 0 and (follows_another or not budget.last_turn)
        if not has_place:
            return None, False
        budget.spent_at.append(now)
        budget.this_hour += [now] * counts
        del budget.called_at[:is_called]
        return now, False

    async def _get_in_line(self, write: DestructiveWrite) -> float:
        """Returns the longest to sleep. Without a ticket nobody would call, so then it is short."""

        def next_turn(budget: Budget) -> float:
            budget.last_turn = max(budget.last_turn, self._clock.now()) + _MINUTE / max(self._cap, 1)
            return budget.last_turn

        try:
            sleep = await self._line.join(write, lambda: self._change(next_turn))
        except ApiError:
            return self._store.settings.parked_retry
        self._someone_joined.set()
        return sleep

    async def _read(self) -> tuple[Budget, int]:
        """Without what no longer counts."""
        found, revision, _ = await self._budget.read()
        budget, now = found or Budget(spent_at=[]), self._clock.now()
        budget.spent_at = sorted(at for at in budget.spent_at if at > now - _MINUTE)
        budget.called_at = [at for at in budget.called_at if at > now - _CALL_LASTS]
        budget.this_hour = [at for at in budget.this_hour if at > now - _HOUR]
        return budget, revision

    async def _change(self, change: Callable[[Budget], T]) -> T:
        async with self._changing:
            while True:
                budget, revision = await self._read()
                before = msgspec.json.encode(budget)
                result = change(budget)
                with contextlib.suppress(Conflict):
                    if msgspec.json.encode(budget) != before:
                        await self._budget.write(budget, replaces=revision)
                    return result

    async def run(self) -> None:
        await first_to_end(self._keep_calling(), self._keep_giving_back())

    async def _keep_giving_back(self) -> None:
        while True:
            await asyncio.sleep(self._store.settings.heartbeat)
            with contextlib.suppress(ApiError):
                await self._approvals.give_back_owed()

    async def _keep_calling(self) -> None:
        settings, anyone_waits = self._store.settings, False
        while True:
            anyone_waits = anyone_waits or self._someone_joined.is_set()
            self._someone_joined.clear()
            is_away = False
            try:
                anyone_waits = await self._call_next(anyone_waits)
            except ApiError:
                is_away = True
            except Exception:
                log.exception("cannot call the work that the cap holds")
            if anyone_waits or is_away:
                await asyncio.sleep(settings.heartbeat)
            else:
                await wait_at_most(self._someone_joined, settings.parked_retry)

    async def _call_next(self, anyone_waited: bool) -> bool:
        """Returns whether anyone may still be waiting."""
        seen, _ = await self._read()
        if not (anyone_waited or seen.last_turn):
            return False
        if not self._room_in(seen) or await self._store.control.is_paused(self._reactor):
            return True
        if not await self._line.anyone_waits():

            def end_line(budget: Budget) -> None:
                if budget.last_turn == seen.last_turn:
                    budget.last_turn = 0

            await self._change(end_line)
            return False
        now = self._clock.now()

        def reserve(budget: Budget) -> int:
            # Before calling, or each replica would call its own waiters to the same places.
            budget.called_at += [now] * (room := min(self._room_in(budget), _CALLED_AT_ONCE))
            return room

        def release(budget: Budget) -> None:
            del budget.called_at[-unused:]

        room = await self._change(reserve)
        if unused := room - await self._line.call(room):
            await self._change(release)
        return True

    def _room_in(self, budget: Budget) -> int:
        return max(self._cap - len(budget.spent_at) - len(budget.called_at), 0)
