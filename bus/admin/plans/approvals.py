"""A person's answers to destructive writes (P14), and arming a reactor again after its ceiling."""

import asyncio
import contextlib
import getpass
import socket
import time
from collections.abc import Collection
from typing import NamedTuple

import msgspec

from bus.admin import instances
from bus.admin.journal import activity
from bus.admin.journal.activity import WriteResult
from bus.admin.lookup import OnProgress, declarations, unobserved
from bus.admin.plans import plan
from bus.admin.plans.plan import Chosen, PlanEntry, PlanFilter, WriteState
from bus.model import denials, keys, verbs
from bus.model.denials import Scope
from bus.model.errors import ApiError, Conflict, UserError
from bus.model.keys import RecordKey
from bus.model.stored import Answer, JournalEntry, Wake
from bus.model.text import clip, counted, one_line, seconds_of
from bus.store.handover import pass_on_approved
from bus.store.streams import Store

LASTS = 86400.0
_LONGEST = 30 * 86400.0
_AT_ONCE = 32
_UNWANTED = "it was not made, and the reactor no longer wants it"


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


class LeftOut(NamedTuple):
    """A write for which an answer came to nothing."""

    entry: PlanEntry
    cause: str
    """Such as "ada denied it meanwhile"."""


async def answer(
    store: Store,
    chosen: list[Chosen],
    *,
    approved: bool,
    by: str,
    lasts: float = LASTS,
    on_progress: OnProgress = unobserved,
) -> list[LeftOut]:
    """An approval lifts only a denial that `chosen` shows. A denial overrules any unused approval."""
    require_duration(lasts)
    by_record: dict[RecordKey, list[Chosen]] = {}
    for each in chosen:
        by_record.setdefault(each.key, []).append(each)
    groups, left_out, count = list(by_record.values()), list[LeftOut](), 0
    for start in range(0, len(groups), _AT_ONCE):
        batch = groups[start : start + _AT_ONCE]
        for found in await asyncio.gather(*(_answer(store, each, approved, by, lasts) for each in batch)):
            left_out += found
        on_progress(count := count + sum(map(len, batch)), len(chosen))
    return left_out


async def outlook(store: Store, chosen: list[Chosen], left_out: list[LeftOut]) -> list[str]:
    """After an approval: sentences on the writes that will not be made now."""
    void = {each.entry.id for each in left_out}
    approved = [each.entry for each in chosen if each.entry.id not in void]
    found = await instances.delays(store, {each.reactor for each in approved if not each.dry_run})
    if ahead := sum(each.dry_run for each in approved):
        some = counted(ahead, "is", "are")
        found.append(f"{some} of a dry run, and will be made once the reactor runs with --require-approval")
    return found


async def _answer(store: Store, chosen: list[Chosen], approved: bool, by: str, lasts: float) -> list[LeftOut]:
    """For the writes of one record."""
    key, reactor, now = chosen[0].key, chosen[0].entry.reactor, time.time()
    given = Answer(approved=approved, by=by, at=now, expires=now + lasts if approved else 0)
    causes = await (_approve if approved else _deny)(store, chosen, given)
    armed = key._replace(instance=keys.instance_name(reactor, dry_run=False))
    if key != armed and approved and len(causes) < len(chosen):
        await pass_on_approved(store, key, now)
    if key == armed or (await store.plans.read(armed)).plan:
        await store.inbox.put(armed, Wake(answered=True))
    for each in chosen:
        if each.entry.id not in causes:
            await _note(store, each.entry, given)
    return [LeftOut(each.entry, causes[each.entry.id]) for each in chosen if each.entry.id in causes]


async def _approve(store: Store, chosen: list[Chosen], given: Answer) -> dict[str, str]:
    """Returns, by id, why it left each out that it did."""
    key, reactor, causes = chosen[0].key, chosen[0].entry.reactor, {}
    wanted = await _wanted_by(store, reactor, key)
    # All are read first, since the writes of one run can share the key of a denial.
    earlier = {its: await store.plans.answer(reactor, its) for its in _keys_of(chosen, wanted)}
    for _, entry, _ in chosen:
        if not (scope := wanted.get(entry.id)):
            causes[entry.id] = await _made(store, entry) or _UNWANTED
        elif other := await _unseen_answer(store, entry, scope, earlier):
            causes[entry.id] = f"{other.by} {'approved' if other.approved else 'denied'} it meanwhile"
        else:
            await store.plans.give(reactor, scope.write_id, given)
            for wider in scope.keys[1:]:
                if scope.is_denied_by(earlier[wider]):
                    # An approval that has expired lifts the denial, and allows nothing.
                    await store.plans.give(reactor, wider, msgspec.structs.replace(given, expires=0))
    # A replica may be dropping a write right now. It stores the plan and then reads the answer, and we
    # store the answer and then read the plan, so at least one of us voids the approval.
    dropped = wanted.keys() - await _wanted_by(store, reactor, key) - causes.keys()
    for _, entry, _ in chosen:
        if entry.id in dropped and await store.plans.void(reactor, entry.id, given):
            causes[entry.id] = await _made(store, entry) or _UNWANTED
    return causes


def _keys_of(chosen: list[Chosen], wanted: dict[str, Scope]) -> list[str]:
    return sorted({key for each in chosen if (scope := wanted.get(each.entry.id)) for key in scope.keys})


async def _unseen_answer(
    store: Store, shown: PlanEntry, scope: Scope, answers: dict[str, Answer | None]
) -> Answer | None:
    """One that stands now, other than the one that the person was shown."""
    if denial := scope.denial_in(answers):
        return None if (shown.state, shown.answered_by) == (WriteState.DENIED, denial.by) else denial
    approval = answers[shown.id]
    if not approval or not approval.approved or shown.state == WriteState.APPROVED:
        return None
    spent = await store.plans.spent_on(shown.reactor, shown.id, approval)
    return approval if plan.stands(approval, spent) else None


async def _made(store: Store, entry: PlanEntry, since: float = 0, *, may_be_sent: bool = True) -> str:
    """Words for it if the audit shows that the write was made after it was planned, or may have been."""
    since = since or seconds_of(entry.planned_at)
    has_object = verbs.named(entry.verb).has_object
    subject = (entry.kind, entry.target_namespace, entry.name)
    intents = [
        each
        async for each in store.audit.of_reactor(subject, keys.token(entry.reactor))
        if each.at >= since and each.writes[0].verb == entry.verb
        if has_object or each.object == entry.object
    ]
    if not intents:
        return ""
    _, result = await activity.ending_of(store, intents[-1])
    if result == WriteResult.FAILED or (result == WriteResult.SENT and not may_be_sent):
        return ""
    approver = f", approved by {intents[-1].approved_by}" if intents[-1].approved_by else ""
    return f"too late, it was already {result}{approver}"


async def _deny(store: Store, chosen: list[Chosen], given: Answer) -> dict[str, str]:
    """It goes by the scope that the person was shown, since the write may have changed its id meanwhile.

    Returns, by id, why it came too late for each that it did.
    """
    record, reactor = chosen[0].key, chosen[0].entry.reactor
    denied = {each.entry.id: each.scope for each in chosen if each.scope}
    wanted, stopped = await _wanted_by(store, reactor, record), set()
    for write_id in denied:
        # A replica that has read an approval must still spend it. Either that fails now, or this does.
        approval = await store.plans.answer(reactor, write_id)
        if approval and approval.allows(given.at) and await store.plans.void(reactor, write_id, approval):
            stopped.add(write_id)
    shared = {scope.of_asker or scope.of_object for scope in denied.values()}
    earlier = {key: await store.plans.answer(reactor, key) for key in sorted(shared)}
    others = (each for each in wanted.values() if each.write_id not in denied and not each.denial_in(earlier))
    for key, answer in denials.to_store(given, denied.values(), others).items():
        await store.plans.give(reactor, key, answer)
    stored = (await store.plans.read(record)).plan
    # A write that was made before and is planned again is another one.
    since = {each.id: stored.at for each in stored.writes} if stored else {}
    return {
        entry.id: cause
        for _, entry, _ in chosen
        if (cause := await _made(store, entry, since.get(entry.id, 0), may_be_sent=entry.id not in stopped))
    }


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
