"""What dry runs would write, what waits for approval, and people's answers (P14).

Plans and spent approvals lie beside the reactors' state. Answers lie in `control`, where NATS lets no reactor
write.
"""

import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec

from bus.jetstream.stream import Message, Stream
from bus.model import keys, stored
from bus.model.errors import Conflict
from bus.model.keys import RecordKey, StateKey
from bus.model.stored import REMOVED, Answer, Plan, SpentApproval, StateValue
from bus.store import tables
from bus.store.state import StateValues

_SPENT = "spent"
_SPENT_KEPT = 86400.0
"""Beyond the approval's own end, since clocks differ."""


class StoredPlan(NamedTuple):
    key: RecordKey
    plan: Plan | None
    """None once it is cleared."""
    revision: int


class _Value(msgspec.Struct):
    value: Plan | None


def _plan_in(message: Message) -> StoredPlan:
    held = stored.decode(message.data, _Value)
    return StoredPlan(keys.record_of_state(message.key), held.value if held else None, message.sequence)


class Plans:
    def __init__(self, state: StateValues, state_stream: Stream, control: Stream) -> None:
        self._state, self._state_stream, self._control = state, state_stream, control

    async def read(self, key: RecordKey) -> StoredPlan:
        message = await self._state_stream.last(keys.joined(key.instance, *keys.plan_key(key)))
        return _plan_in(message) if message else StoredPlan(key, None, 0)

    async def write(self, key: RecordKey, plan: Plan | None, replaces: int) -> None:
        """Raises Conflict, or Held if the reactor has used its share of the state."""
        value = StateValue(value=plan, expires=None) if plan else REMOVED
        await self._state.save(key.instance, keys.plan_key(key), value, replaces)

    async def scan(self, instance: str = "*", *, start: int = 1) -> AsyncIterator[StoredPlan]:
        async for message in self._state_stream.scan(tables.PLANS.key(instance), start=start):
            yield _plan_in(message)

    async def answer(self, reactor: str, write_id: str) -> Answer | None:
        """Garbage counts as a denial."""
        answer, revision = await self._control.read(tables.ANSWERS.key(reactor, write_id), Answer)
        return answer or (Answer(approved=False, by="an unreadable answer", at=0) if revision else None)

    async def has_approval(self, key: RecordKey, now: float) -> bool:
        """Whether a person has approved a write of this record's plan."""
        plan, reactor = (await self.read(key)).plan, keys.reactor_of(key.instance)
        for each in (each for each in (plan.writes if plan else ()) if each.write.reason is not None):
            if (answer := await self.answer(reactor, each.id)) and answer.allows(now):
                return True
        return False

    async def answers(self) -> AsyncIterator[tuple[str, Answer, int]]:
        """With the id of its write and its own sequence."""
        async for message in self._control.scan(tables.ANSWERS.key()):
            if answer := stored.decode(message.data, Answer):
                yield RecordKey.parse(message.key).tail, answer, message.sequence

    async def give(self, reactor: str, write_id: str, answer: Answer) -> None:
        await self._control.put(tables.ANSWERS.key(reactor, write_id), msgspec.json.encode(answer))

    async def delete_answer(self, sequence: int) -> None:
        await self._control.delete(sequence)

    async def spent(self) -> dict[str, SpentApproval]:
        """By the id of a write, the mark of its approval that was used or has become void."""
        return {
            StateKey.parse(message.key).name: held
            async for message in self._state_stream.scan(tables.SPENT_APPROVALS.key())
            if (held := stored.decode(message.data, SpentApproval))
        }

    async def spent_on(self, reactor: str, write_id: str, approval: Answer) -> SpentApproval | None:
        held, _ = await self._read_spent(reactor, write_id)
        return held if held and held.value == approval.at else None

    async def spend(self, reactor: str, write_id: str, approval: Answer, use: str, precondition: str) -> bool:
        """Returns whether the write may be sent."""
        earlier = await self._mark_spent(reactor, write_id, approval, use, precondition)
        return earlier is None or earlier.allows_retry(precondition)

    async def void(self, reactor: str, write_id: str, approval: Answer) -> bool:
        """Nobody can use it or give it back afterwards. Returns whether it was unused."""
        return await self._mark_spent(reactor, write_id, approval, "", "") is None

    async def _mark_spent(
        self, reactor: str, write_id: str, approval: Answer, use: str, precondition: str
    ) -> SpentApproval | None:
        """Returns the earlier mark. Only voiding replaces one."""
        expires = approval.expires + _SPENT_KEPT
        mark = SpentApproval(value=approval.at, expires=expires, use=use, precondition=precondition)
        while True:
            held, revision = await self._read_spent(reactor, write_id)
            earlier = held if held and held.value == approval.at else None
            with contextlib.suppress(Conflict):
                if not earlier or (earlier.use and not use):
                    await self._state.save(reactor, StateKey(_SPENT, write_id), mark, revision)
                return earlier

    async def unspend(self, reactor: str, write_id: str, use: str) -> None:
        held, revision = await self._read_spent(reactor, write_id)
        if held and held.use == use:
            # A conflict means that it has just been voided.
            with contextlib.suppress(Conflict):
                await self._state.save(reactor, StateKey(_SPENT, write_id), REMOVED, revision)

    async def _read_spent(self, reactor: str, write_id: str) -> tuple[SpentApproval | None, int]:
        return await self._state_stream.read(tables.SPENT_APPROVALS.key(reactor, write_id), SpentApproval)
