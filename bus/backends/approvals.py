"""Whether a person has let one destructive write through (P14)."""

import contextlib
from collections.abc import Awaitable, Callable

from bus.model.errors import ApiError, Unapproved
from bus.model.stored import Answer
from bus.process.clock import Clock
from bus.store.streams import Store


class Approvals:
    def __init__(self, store: Store, reactor: str, clock: Clock) -> None:
        self._plans, self._reactor, self._clock = store.plans, reactor, clock

    async def find(self, write_id: str, likeness: str) -> Answer | None:
        """An approval that has not expired. Raises Unapproved for a denial, which holds in every mode."""
        answer, alike = [await self._plans.answer(self._reactor, each) for each in (write_id, likeness)]
        if denial := next((each for each in (answer, alike) if each and not each.approved), None):
            raise Unapproved(f"write {write_id} was denied by {denial.by}", reason="Denied")
        return answer if answer and answer.allows(self._clock.now()) else None

    async def spend(self, write_id: str, approval: Answer) -> Callable[[], Awaitable[None]] | None:
        """None if it was used before or is void. Otherwise, how to give it back if the write is refused."""
        if (revision := await self._plans.spend(self._reactor, write_id, approval)) is None:
            return None

        async def give_back() -> None:
            # If the bus is away it stays spent, and a person is asked again.
            with contextlib.suppress(ApiError):
                await self._plans.unspend(self._reactor, write_id, revision)

        return give_back


def awaited(write_id: str, why: str = "") -> Unapproved:
    return Unapproved(f"write {write_id} waits for approval{why}: see `kubereactor plan`", reason="Approval")
