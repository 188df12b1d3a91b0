"""Brings what earlier releases stored up to date. A bridge runs it when it begins to lead.

Each step can be repeated, and leaves alone what a person has changed since. `bridge/remasking.py` is one more
step, kept there since only the bridge's publisher may write events.
"""

import asyncio
import contextlib

import msgspec

from bus.jetstream.stream import Message
from bus.model import denials, keys, stored
from bus.model.errors import Conflict
from bus.model.stored import Flag, Record
from bus.store import tables
from bus.store.streams import LIMITS, Store
from bus.telemetry.log import log

_LEASES_OF_A_ROLLOUT = 50
_LIMITS_OF_66A9477 = {"state": 1_000_000, "dead": 20_000, "emit": 1_000_000, "audit": 1_000_000}
"""One reactor can still use that much. What was added since is kept for the others."""


async def migrate(store: Store) -> None:
    await _raise_limits(store)
    await _remove_old_heartbeats(store)
    if not (await (done := store.control.migration("plans")).read()).value:
        await _widen_denials(store)
        await _plan_again(store)
        await done.write(Flag(value="done"))


async def _raise_limits(store: Store) -> None:
    for kind, earlier in _LIMITS_OF_66A9477.items():
        config = (await store.streams[kind].info())["config"]
        if config.get("max_msgs") == earlier:
            await store.streams[kind].api("STREAM.UPDATE", config | {"max_msgs": LIMITS[kind]["max_msgs"]})


async def _widen_denials(store: Store) -> None:
    """A denial of ccaecf3 held only for one handler or reason. Its plan tells which object it was about."""
    answers = {key: answer async for key, answer, _ in store.plans.answers()}
    if all(answer.approved for answer in answers.values()):
        return
    async for key, plan, _ in store.plans.scan():
        reactor = keys.reactor_of(key.instance)
        writes = [each for each in plan.writes if each.write.reason is not None] if plan else []
        scopes = {denials.scope_of(reactor, each, key.tail) for each in writes}
        denied = {scope: denial for scope in scopes if (denial := scope.denial_in(answers))}
        for scope, denial in denied.items():
            if (scope.of_object or scope.of_asker) not in answers:
                for its_key, answer in denials.to_store(denial, [scope], scopes - denied.keys()).items():
                    await store.plans.give(reactor, its_key, answers.setdefault(its_key, answer))


async def _old_heartbeats(store: Store) -> list[Message]:
    """ccaecf3 kept them among the registrations, where every command would go on reading them."""
    found = await store.streams["control"].latest(tables.REGISTRATIONS.key())
    return [message for message in found if message.key.endswith("_replicas")]


async def _remove_old_heartbeats(store: Store) -> None:
    for message in await _old_heartbeats(store):
        await store.streams["control"].delete(message.sequence)


async def wait_for_old_replicas(store: Store) -> None:
    """Returns once no replica of ccaecf3 is working, or when a rollout would long have replaced them."""
    seen = None
    for _ in range(_LEASES_OF_A_ROLLOUT):
        if (beats := [each.sequence for each in await _old_heartbeats(store)]) == seen:
            return
        if beats and seen:
            log.info("waiting for the replicas of the earlier release to stop")
        seen = beats
        await asyncio.sleep(store.settings.lease)


class _Totals(msgspec.Struct):
    plan: list[object] = []


async def _plan_again(store: Store) -> None:
    """A dry run of 66a9477 kept only totals, in its records. One more run gives each of them a plan."""
    for instance, found in (await store.control.registrations()).items():
        for records in (store.records, store.receipts) if found.declaration.dry_run else ():
            async for message in records.raw.scan(tables.RECORDS.key(instance)):
                record, totals = stored.decode(message.data, Record), stored.decode(message.data, _Totals)
                if record and totals and totals.plan and not record.planned:
                    with contextlib.suppress(Conflict):
                        due = msgspec.structs.replace(record, done=False, due=0)
                        await records.write(keys.RecordKey.parse(message.key), due, message.sequence)
