"""Keeps each record's plan: what its dry run would write, or what of it waits for approval."""

import contextlib

import msgspec

from bus.model import keys, verbs
from bus.model.declarations import Declaration
from bus.model.errors import Conflict
from bus.model.keys import RecordKey
from bus.model.outcomes import UNAPPROVED, Outcome, Result
from bus.model.stored import Plan, PlannedWrite, Record, Write
from bus.process.clock import Clock
from bus.store.streams import Store


class Planning:
    def __init__(self, store: Store, declaration: Declaration, clock: Clock) -> None:
        self._store, self._declaration, self._clock = store, declaration, clock

    async def update(
        self, key: RecordKey, about: tuple[str, str], before: Record, after: Record, result: Result
    ) -> str:
        """`about` is the handler and its object. Returns what the record keeps as `planned`."""
        is_dry = self._declaration.dry_run
        # Work that is over, as a dead letter is, would not hear of an answer.
        writes = _would_write(key, result) if is_dry else [] if after.done else result.unapproved
        # A replica may have died between storing a plan and noting that.
        if not (writes or before.planned or before.deaths):
            return ""
        # An attempt that broke off says nothing of what the handler still wants.
        is_whole = after.done or after.outcome in (Outcome.AGAIN, *UNAPPROVED)
        is_whole = is_whole and not await self._stopped_at_a_repeat(writes)
        made = set() if is_dry else {each.id for each in _would_write(key, result)}
        planned = keys.digest(msgspec.json.encode([writes, result.explanation])) if writes else ""
        if not (writes or made or is_whole or before.deaths):
            return before.planned
        while True:
            # Read even if the record says that it is the same, since it can have been lost or swept.
            _, old, revision = await self._store.plans.read(key)
            if old and is_whole and planned == before.planned and not before.deaths:
                return planned
            earlier = {each.id: each for each in old.writes} if old else {}
            kept = {} if is_whole else {id_: each for id_, each in earlier.items() if id_ not in made}
            wanted = kept | {each.id: each for each in writes}
            plan = self._fitting(Plan(*about, self._clock.now(), result.explanation, list(wanted.values())))
            with contextlib.suppress(Conflict):
                if old or plan:
                    await self._store.plans.write(key, plan, revision)
                break
        # A person may be approving a dropped write right now. We store the plan and then read the answer,
        # and `approve` stores the answer and then reads the plan, so at least one of us voids it.
        for write_id in sorted(earlier.keys() - wanted.keys()):
            if earlier[write_id].write.reason is not None:
                await self._void(write_id)
        return planned if is_whole or not wanted else "partly known"

    async def _stopped_at_a_repeat(self, writes: list[PlannedWrite]) -> bool:
        """A call or request that was made is asked for anew in the next run, which stops there to wait.

        If that voided the approval of the write after it, the two could never be approved together.
        """
        if not writes or not writes[-1].ends_run or verbs.named(writes[-1].write.verb).reaches != "service":
            return False
        answer = await self._store.plans.answer(self._declaration.name, writes[-1].id)
        return answer is not None and answer.approved

    def _fitting(self, plan: Plan) -> Plan | None:
        room = self._store.connection.largest_body // 2
        for count, each in enumerate(plan.writes):
            if (room := room - len(msgspec.json.encode(each))) < 0:
                plan.writes, plan.left_out = plan.writes[:count], len(plan.writes) - count
                break
        return plan if plan.writes or plan.left_out else None

    async def _void(self, write_id: str) -> None:
        """An approval holds only while the reactor still wants the write."""
        reactor, plans = self._declaration.name, self._store.plans
        if (answer := await plans.answer(reactor, write_id)) and answer.allows(self._clock.now()):
            await plans.void(reactor, write_id, answer)


def _would_write(key: RecordKey, result: Result) -> list[PlannedWrite]:
    """A destructive write keeps the ids that it was permitted under. Others need only be told apart."""
    permitted: dict[tuple[object, ...], list[PlannedWrite]] = {}
    for each in reversed(result.permitted):
        permitted.setdefault(_what(each.write), []).append(each)
    found = []
    for position, write in enumerate(each for each in result.writes if each.verb != "wake"):
        shown, own = msgspec.structs.replace(write, body=None), permitted.get(_what(write))
        other = PlannedWrite(keys.digest(f"{key} {position}".encode(), 16), shown)
        found.append(msgspec.structs.replace(own.pop(), write=shown) if own else other)
    return found


def _what(write: Write) -> tuple[object, ...]:
    return write.verb, write.kind, write.namespace, write.name, write.reason
