"""Whether a person has let one destructive write through (P14)."""

import asyncio
import contextlib
import uuid
from typing import NamedTuple

from bus.ctx.backend import DestructiveWrite
from bus.model import denials
from bus.model.errors import ApiError, Conflict, Unapproved
from bus.model.keys import RecordKey
from bus.model.stored import Answer, Wake
from bus.process.clock import Clock
from bus.store.streams import Store


class Use(NamedTuple):
    """One replica's use of an approval."""

    write: DestructiveWrite
    id: str


class Approvals:
    def __init__(self, store: Store, reactor: str, clock: Clock) -> None:
        self._store, self._plans, self._reactor, self._clock = store, store.plans, reactor, clock
        self._owed: dict[str, Use] = {}
        """Uses whose write was not made, and that are still to be undone on the bus."""

    async def find(self, write: DestructiveWrite) -> Answer | None:
        """An approval that can be used now. Raises Unapproved for a denial, which holds in every mode."""
        scope = denials.scope_of(self._reactor, write.planned, write.tail)
        found = await asyncio.gather(*(self._plans.answer(self._reactor, key) for key in scope.keys))
        answers = dict(zip(scope.keys, found, strict=True))
        if denial := scope.denial_in(answers):
            raise Unapproved(f"write {scope.write_id} was denied by {denial.by}", reason="Denied")
        approval = answers[scope.write_id]
        if not approval or not approval.allows(self._clock.now()):
            return None
        spent = await self._plans.spent_on(self._reactor, scope.write_id, approval)
        if not spent or spent.allows_retry(write.precondition):
            return approval
        if spent.precondition:
            # The object has changed, perhaps by that very write. So that `plan` shows it as waiting again:
            await self._plans.void(self._reactor, scope.write_id, approval)
        return None

    async def spend(self, write: DestructiveWrite, approval: Answer) -> Use:
        """The last step before the write is sent. Raises Conflict if it was used or voided meanwhile."""
        use, write_id = Use(write, uuid.uuid4().hex), write.planned.id
        try:
            is_ours = await self._plans.spend(self._reactor, write_id, approval, use.id, write.precondition)
        except BaseException:
            # NATS may have stored the use without answering, and the write will not be sent.
            self._owed[use.id] = use
            raise
        if not is_ours:
            raise Conflict(f"the approval of write {write_id} was just used", status=409, reason="Conflict")
        return use

    async def give_back(self, use: Use) -> None:
        """For a write that surely was not made. If the bus is away, `give_back_owed` does it later."""
        self._owed[use.id] = use
        with contextlib.suppress(ApiError):
            await self._plans.unspend(self._reactor, use.write.planned.id, use.id)
            self._owed.pop(use.id, None)

    async def give_back_owed(self) -> None:
        for use in list(self._owed.values()):
            await self._plans.unspend(self._reactor, use.write.planned.id, use.id)
            # A retry may have found the approval spent meanwhile, and gone to sleep.
            key = RecordKey(self._reactor, use.write.route, use.write.tail)
            await self._store.inbox.put(key, Wake(answered=True))
            self._owed.pop(use.id, None)


def awaited(write_id: str, why: str = "") -> Unapproved:
    return Unapproved(f"write {write_id} waits for approval{why}: see `kubereactor plan`", reason="Approval")
