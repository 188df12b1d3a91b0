"""What a destructive write must pass: approval, the pause flag, a cap that replicas share, and the audit."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Hashable
from typing import TypeVar

import msgspec

from bus.backends import approvals
from bus.backends.turns import Turns
from bus.handler.backend import Waiter
from bus.model.declarations import Declaration
from bus.model.errors import ApiError, Conflict, Held
from bus.model.stored import Budget, JournalEntry
from bus.process.clock import Clock
from bus.process.tasks import wait_at_most
from bus.store.streams import Store
from bus.telemetry.log import log

T = TypeVar("T")
_MINUTE, _HOUR = 60.0, 3600.0
_ENTRY_REUSED_FOR = 3600.0
_REFUSALS_KEPT = 20_000
_CALLED_AT_ONCE = 500
_CALL_LASTS = 10.0
"""If called work has not taken its place by then, the next in line is called."""


class Brakes:
    """Held work sleeps. In each replica, `keep_calling` calls the first in line when there is room."""

    def __init__(self, store: Store, declaration: Declaration, clock: Clock) -> None:
        self._store, self._reactor, self._clock = store, declaration.name, clock
        self._cap = store.settings.destructive_per_minute
        self._ceiling, self._asks = declaration.ceiling, declaration.requires_approval
        self._approvals = approvals.Approvals(store, declaration.name, clock)
        self._budget, self._changing = store.control.budget(declaration.name), asyncio.Lock()
        self._turns = Turns(store, declaration, clock)
        self._someone_joined = asyncio.Event()
        self._refused: dict[Hashable, float] = {}
        """Writes that were audited and then refused, with the time of their entry."""

    async def permit(self, intent: JournalEntry, waiter: Waiter) -> Callable[[], Awaitable[None]]:
        """Counts and audits a destructive write, or raises Held. Returns the refund for one that is refused.

        Refusals cost nothing of the cap, so their retries would flood the audit: they reuse a recent entry.
        """
        approval = await self._approvals.find(waiter.write_id, waiter.likeness)
        give_back = approval and await self._approvals.spend(waiter.write_id, approval)
        try:
            approved_by = approval.by if approval and give_back else ""
            refund = await self._count(msgspec.structs.replace(intent, approved_by=approved_by), waiter)
        except ApiError:
            if give_back:
                await give_back()
            raise

        async def refund_both() -> None:
            await refund()
            if give_back:
                await give_back()

        return refund_both

    async def _count(self, intent: JournalEntry, waiter: Waiter) -> Callable[[], Awaitable[None]]:
        spent_at, write = await self._spend(waiter, bool(intent.approved_by)), intent.writes[0]
        audited_at = self._refused.pop((waiter, write), -math.inf)
        if spent_at > audited_at + _ENTRY_REUSED_FOR:
            try:
                await self._store.audit.add((write.kind, write.namespace, write.name), intent)
            except ApiError:
                await self._refund(spent_at)
                raise
            audited_at = spent_at

        async def refund() -> None:
            if len(self._refused) >= _REFUSALS_KEPT:
                self._refused.clear()
            self._refused[waiter, write] = audited_at
            await self._refund(spent_at)

        return refund

    async def _spend(self, waiter: Waiter, is_approved: bool) -> float:
        """Uses up one write of this minute, and returns its time."""
        if self._asks and not is_approved:
            raise approvals.awaited(waiter.write_id)
        if await self._store.control.is_paused(self._reactor):
            raise Held(f"{self._reactor} is paused")
        spent_at, is_over_ceiling = await self._change(lambda budget: self._take_place(budget, is_approved))
        if is_over_ceiling:
            why = f", since the ceiling was reached (KUBEREACTOR_DESTRUCTIVE_PER_HOUR={self._ceiling})"
            raise approvals.awaited(waiter.write_id, why)
        if spent_at is not None:
            return spent_at
        raise Held(
            f"the cap on destructive writes is reached (KUBEREACTOR_DESTRUCTIVE_PER_MINUTE={self._cap})",
            retry_after=await self._get_in_line(waiter),
        )

    async def _refund(self, spent_at: float) -> None:
        """If the bus is away, the write stays counted."""

        def refund(budget: Budget) -> None:
            for times in (budget.spent_at, budget.this_hour):
                if spent_at in times:
                    times.remove(spent_at)

        with contextlib.suppress(ApiError):
            await self._change(refund)

    def _take_place(self, budget: Budget, is_approved: bool) -> tuple[float | None, bool]:
        """The time of the write if there is room, and whether it needs an approval that it lacks."""
        now, counts = self._clock.now(), self._ceiling is not None and not is_approved
        if counts and (budget.ceiling_reached_at or len(budget.this_hour) >= (self._ceiling or 0)):
            budget.ceiling_reached_at = budget.ceiling_reached_at or now
            # If it was called to a place, the next in line can have that.
            del budget.called_at[:1]
            return None, True
        if len(budget.spent_at) >= self._cap:
            return None, False
        budget.spent_at.append(now)
        budget.this_hour += [now] * counts
        del budget.called_at[:1]
        return now, False

    async def _get_in_line(self, waiter: Waiter) -> float:
        """Returns the longest to sleep. Without a ticket nobody would call, so then it is short."""

        def next_turn(budget: Budget) -> float:
            budget.last_turn = max(budget.last_turn, self._clock.now()) + _MINUTE / max(self._cap, 1)
            return budget.last_turn

        try:
            sleep = await self._turns.join(waiter, lambda: self._change(next_turn))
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

    async def keep_calling(self) -> None:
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
        if not await self._turns.anyone_waits():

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
        if unused := room - await self._turns.call(room):
            await self._change(release)
        return True

    def _room_in(self, budget: Budget) -> int:
        return max(self._cap - len(budget.spent_at) - len(budget.called_at), 0)
