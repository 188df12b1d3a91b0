"""A person's answers to destructive writes (P14), and arming a reactor again after its ceiling."""

import asyncio
import contextlib
import getpass
import socket
import time
from collections.abc import Collection

import msgspec

from bus.admin.lookup import OnProgress, declarations, unobserved
from bus.admin.plans import plan
from bus.admin.plans.plan import Chosen, PlanEntry, PlanFilter, WriteState
from bus.model import denials, keys
from bus.model.denials import Scope
from bus.model.errors import ApiError, Conflict, UserError
from bus.model.keys import RecordKey
from bus.model.stored import Answer, JournalEntry, Wake
from bus.model.text import clip, one_line
from bus.store.handover import pass_on_approved
from bus.store.streams import Store

LASTS = 86400.0
_LONGEST = 30 * 86400.0
_AT_ONCE = 32


def giver(name: str | None = None) -> str:
    """NATS tells us nobody's identity, so this is what the giver says of themselves."""
    if name and name.strip():
        return clip(one_line(name.strip()), 200)
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        # A container's user often has no name.
        user = "someone"
    return f"{user}@{socket.gethostname()}"


def require_duration(lasts: float) -> None:
    if not 1 <= lasts <= _LONGEST:
        raise UserError("an approval lasts from a second to 30 days")


async def choose(store: Store, ids: Collection[str], wanted: PlanFilter) -> list[Chosen]:
    """Destructive writes: those with these ids, or without any those that have no answer yet.

    Raises UserError if one of `ids` is no such write, or fails the filter.
    """
    found, harmless, ids = [], set(), set(ids)
    async for key, entry, scope in plan.entries(store, wanted):
        if entry.id not in ids if ids else entry.answered_by is not None:
            continue
        if entry.destructive:
            found.append(Chosen(key, msgspec.structs.replace(entry, diff="", explanation=""), scope))
        elif ids:
            harmless.add(entry.id)
    if harmless:
        raise UserError(f"write {min(harmless)} is not destructive, so it needs no answer")
    if unknown := ids - {each.entry.id for each in found}:
        raise UserError(
            f"no planned or waiting write has the id {min(unknown)}: it was made, has changed or is "
            "no longer wanted. `kubereactor plan` shows the ids"
        )
    return found


async def answer(
    store: Store,
    chosen: list[Chosen],
    *,
    approved: bool,
    by: str,
    lasts: float = LASTS,
    on_progress: OnProgress = unobserved,
) -> list[Chosen]:
    """Returns those that the reactor has stopped wanting meanwhile. An approval of them is void."""
    require_duration(lasts)
    by_record: dict[RecordKey, list[Chosen]] = {}
    for each in chosen:
        by_record.setdefault(each.key, []).append(each)
    groups, gone, count = list(by_record.values()), list[Chosen](), 0
    for start in range(0, len(groups), _AT_ONCE):
        batch = groups[start : start + _AT_ONCE]
        for found in await asyncio.gather(*(_answer(store, each, approved, by, lasts) for each in batch)):
            gone += found
        on_progress(count := count + sum(map(len, batch)), len(chosen))
    return gone


async def _answer(store: Store, chosen: list[Chosen], approved: bool, by: str, lasts: float) -> list[Chosen]:
    """For the writes of one record."""
    key, reactor, now = chosen[0].key, chosen[0].entry.reactor, time.time()
    given = Answer(approved=approved, by=by, at=now, expires=now + lasts if approved else 0)
    wanted = await _wanted_by(store, reactor, key)
    gone = await _approve(store, chosen, wanted, given) if approved else []
    if not approved:
        await _deny(store, chosen, wanted, given)
    armed = key._replace(instance=keys.instance_name(reactor, dry_run=False))
    if key != armed and approved and len(gone) < len(chosen):
        await pass_on_approved(store, key, now)
    if key == armed or (await store.plans.read(armed)).plan:
        await store.inbox.put(armed, Wake(answered=True))
    void = {each.entry.id for each in gone}
    for each in chosen:
        if each.entry.id not in void:
            await _note(store, each.entry, given)
    return gone


async def _approve(
    store: Store, chosen: list[Chosen], wanted: dict[str, Scope], given: Answer
) -> list[Chosen]:
    key, reactor = chosen[0].key, chosen[0].entry.reactor
    for each in chosen:
        if scope := wanted.get(each.entry.id):
            await store.plans.give(reactor, scope.write_id, given)
            for wider in scope.keys[1:]:
                if scope.is_denied_by(await store.plans.answer(reactor, wider)):
                    # An approval that has expired lifts the denial, and allows nothing.
                    await store.plans.give(reactor, wider, msgspec.structs.replace(given, expires=0))
    # A replica may be dropping a write right now. It stores the plan and then reads the answer, and we
    # store the answer and then read the plan, so at least one of us voids the approval.
    dropped = wanted.keys() - await _wanted_by(store, reactor, key)
    return [
        each
        for each in chosen
        if each.entry.id not in wanted
        or (each.entry.id in dropped and await store.plans.void(reactor, each.entry.id, given))
    ]


async def _deny(store: Store, chosen: list[Chosen], wanted: dict[str, Scope], given: Answer) -> None:
    """It goes by the scope that the person was shown, since the write may have changed its id meanwhile."""
    reactor, denied = chosen[0].entry.reactor, {each.entry.id: each.scope for each in chosen if each.scope}
    shared = {scope.of_asker or scope.of_object for scope in denied.values()}
    earlier = {key: await store.plans.answer(reactor, key) for key in sorted(shared)}
    others = (each for each in wanted.values() if each.write_id not in denied and not each.denial_in(earlier))
    for key, answer in denials.to_store(given, denied.values(), others).items():
        await store.plans.give(reactor, key, answer)


async def _wanted_by(store: Store, reactor: str, key: RecordKey) -> dict[str, Scope]:
    """The record's destructive writes, by id."""
    found = (await store.plans.read(key)).plan
    writes = (each for each in found.writes if each.write.reason is not None) if found else ()
    return {each.id: denials.scope_of(reactor, each, key.tail) for each in writes}


async def _note(store: Store, entry: PlanEntry, given: Answer) -> None:
    """The answer itself is the record. This shows it in `why`."""
    outcome = "approved" if given.approved else "denied"
    line = JournalEntry(
        at=given.at,
        reactor=entry.reactor,
        dry_run=False,
        handler=entry.handler,
        object=entry.object,
        outcome=outcome,
        explanation=f"{given.by} {outcome} write {entry.id}, to {entry.verb} {entry.kind} {entry.name}",
        writes=[],
        trace_id="",
    )
    try:
        await store.journal.add((entry.kind, entry.namespace, entry.name), line)
    except ApiError as error:
        raise UserError(
            f"write {entry.id} is {outcome}, but `why` will not show that: {error}. "
            "Answer again for the writes that `kubereactor plan` still shows without an answer"
        ) from error


async def rearm(store: Store, reactor: str) -> int:
    """Starts the ceiling's hour anew, and returns how many waiting writes then go ahead."""
    await declarations(store, reactor)
    document = store.control.budget(reactor)
    while True:
        budget, revision, _ = await document.read()
        if not budget or not budget.ceiling_reached_at:
            raise UserError(f"{reactor} has not reached a ceiling")
        with contextlib.suppress(Conflict):
            await document.write(
                msgspec.structs.replace(budget, ceiling_reached_at=0, this_hour=[]), replaces=revision
            )
            break
    waiting = await choose(store, (), PlanFilter(reactor, states=frozenset((WriteState.WAITING,))))
    for key in dict.fromkeys(each.key for each in waiting):
        await store.inbox.put(key, Wake(answered=True))
    return len(waiting)
