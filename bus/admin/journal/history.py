"""What reactors decided about one object or event, and what they did to it."""

import time

import msgspec

from bus.admin import spellings
from bus.admin.lookup import (
    Target,
    declarations,
    events_about,
    find_target,
    is_about,
    object_title,
    title,
    trace_url,
)
from bus.model import keys, verbs
from bus.model.declarations import Declaration, Route
from bus.model.keys import ObjectKey, RecordKey
from bus.model.outcomes import WAITS, Outcome
from bus.model.settings import CoreSettings
from bus.model.stored import JournalEntry, Record, Write
from bus.model.text import clip, timestamp
from bus.store.dead_letters import letter_id
from bus.store.streams import Store

_ENTRIES_SHOWN = 100
_PASSED_OVER = "passed-over"
_ENDINGS: dict[str, str] = {
    _PASSED_OVER: "passed it over",
    Outcome.DONE: "is done with it",
    Outcome.AGAIN: "has handled it, and will look again",
    Outcome.IGNORED: "ignores it",
    Outcome.CONFLICT: "met a conflict",
    Outcome.FAILED: "failed on it",
    Outcome.DEAD: "gave up on it",
    Outcome.APPROVAL: "waits for approval",
    Outcome.DENIED: "was denied a write",
    **{wait: f"is blocked ({wait})" for wait in WAITS},
}


class LatestOutcome(msgspec.Struct, kw_only=True):
    reactor: str
    dry_run: bool
    handler: str
    uid: str
    outcome: str | None
    explanation: str
    at: str | None
    pending: str | None
    trace_id: str
    cause: str
    trace_url: str | None
    dead_letter: str | None
    """Its id."""


class JournalRow(msgspec.Struct, kw_only=True):
    at: str
    reactor: str
    dry_run: bool
    handler: str
    object: str
    outcome: str
    explanation: str
    writes: list[Write]
    trace_id: str
    cause: str
    approved_by: str
    trace_url: str | None


class ObjectHistory(msgspec.Struct, kw_only=True):
    object: str
    answer: str
    """The one thing that most likely was asked for. Empty if nothing is known."""
    decisions: list[LatestOutcome]
    journal: list[JournalRow]


async def object_history(
    store: Store, kind: str, path: str | None = None, namespace: str | None = None
) -> ObjectHistory:
    """Takes what `find_target` takes."""
    target, found = await find_target(store, kind, path, namespace), await declarations(store)
    events: dict[str, dict[str, int]] = {}
    decisions = []
    for declaration in found:
        for route in (each for each in declaration.routes if is_about(each, target)):
            if (key := route.source.key) not in events:
                events[key] = await events_about(store, route, target, found)
            for tail, sequence in events[key].items():
                decisions.append(await _decision(store, declaration, route, tail, sequence))
    is_event = target.kind.group is None and not target.namespace
    subject = (target.kind.name, target.namespace, clip(target.name, 256) if is_event else target.name)
    strangers = _of_another_group(target, found)
    entries = [
        entry
        for table in (store.audit, store.journal)
        for entry in await table.about(subject)
        if keys.instance_name(entry.reactor, entry.dry_run) not in strangers
    ]
    journal = [
        journal_row(store.settings, entry)
        for entry in sorted(entries, key=lambda entry: entry.at)[-_ENTRIES_SHOWN:]
    ]
    return ObjectHistory(
        object=object_title(target.kind.name, target.namespace, target.name),
        answer=_answer(target, decisions, journal),
        decisions=decisions,
        journal=journal,
    )


def journal_row(settings: CoreSettings, entry: JournalEntry) -> JournalRow:
    shown = {"at": timestamp(entry.at), "trace_url": trace_url(settings, entry.trace_id)}
    return msgspec.convert(msgspec.structs.asdict(entry) | shown, JournalRow)


def _of_another_group(target: Target, found: list[Declaration]) -> set[str]:
    """The journal keeps no groups, but a reactor can only have written the kinds that it declares."""
    strangers = set()
    for each in found if target.kind.group is not None else ():
        groups = {kind.group for kind, _ in spellings.declared([each]) if kind.name == target.kind.name}
        if groups and target.kind.group not in groups:
            strangers.add(each.instance)
    return strangers


async def _decision(
    store: Store, declaration: Declaration, route: Route, tail: str, sequence: int
) -> LatestOutcome:
    key = RecordKey(declaration.instance, route.id, tail)
    record = (await store.records_of(route).read(key)).record or Record(format=0)
    wake = await store.inbox.get(key)
    if not record.format and route.source.in_log and await _was_passed_over(store, key, sequence):
        explanation = "the reactor or its dry run had dealt with it before; `kubereactor rewind` runs it"
        record = Record(format=0, sequence=sequence, done=True, outcome=_PASSED_OVER, explanation=explanation)
    has_news = record.sequence < sequence or (wake and wake.id != record.wake)
    return LatestOutcome(
        reactor=declaration.name,
        dry_run=declaration.dry_run,
        handler=route.handler,
        uid=ObjectKey.parse(tail).uid,
        outcome=record.outcome or None,
        explanation=record.explanation,
        at=timestamp(record.at) if record.at else None,
        pending=_pending(record, bool(has_news)),
        trace_id=record.trace_id,
        cause=record.cause,
        trace_url=trace_url(store.settings, record.trace_id),
        dead_letter=letter_id(key) if record.lettered and await store.dead.get(key) else None,
    )


async def _was_passed_over(store: Store, key: RecordKey, sequence: int) -> bool:
    cursor = (await store.cursors.read(key.instance)).get(key.route)
    event = await store.emitted.at(sequence)
    return bool(cursor and event and cursor.covers(sequence, event.stored_at))


def _pending(record: Record, has_news: bool) -> str | None:
    if record.holder:
        since = f" since {timestamp(record.started_at)}" if record.started_at else ""
        return f"running on {record.holder}{since}"
    if has_news or (not record.done and record.due <= time.time()):
        return "waiting for a replica"
    if record.done or record.outcome == Outcome.DENIED:
        return None
    if record.outcome == Outcome.APPROVAL:
        return "waiting for approval: see `kubereactor plan`"
    if record.due == record.next_tick:
        return f"tick at {timestamp(record.due)}"
    return f"{'timer' if record.outcome == Outcome.AGAIN else 'retry'} at {timestamp(record.due)}"


def _answer(target: Target, decisions: list[LatestOutcome], journal: list[JournalRow]) -> str:
    """A removal, else what is stuck, else the last write to it, else the last decision."""
    writes = [
        (entry, write)
        for entry in journal
        for write in entry.writes
        if (write.kind.lower(), write.namespace, write.name)
        == (target.kind.name.lower(), target.namespace, target.name)
        and write.verb not in ("wake", "report")
    ]
    real = [each for each in writes if not each[0].dry_run]
    latest = sorted(decisions, key=lambda each: (not each.dry_run, each.at or ""))
    settled = (None, Outcome.DONE, Outcome.AGAIN, Outcome.IGNORED, _PASSED_OVER)
    stuck = [each for each in latest if each.outcome not in settled]
    was_removed = real and verbs.named(real[-1][1].verb).removes and real[-1][0].outcome != "intent"
    if stuck and not was_removed:
        return _of_decision(stuck[-1])
    if writes:
        return _of_write(*(real or writes)[-1], target)
    if latest:
        return _of_decision(latest[-1])
    if journal:
        last = journal[-1]
        return _sentence(title(last.reactor, last.dry_run), _ending(last.outcome), last.at, last.explanation)
    return ""


def _of_write(entry: JournalRow, write: Write, target: Target) -> str:
    action, whom = ("update", "its status") if write.verb == "status" else (write.verb, "it")
    if entry.dry_run or entry.outcome == "intent":
        deed = f"{'would' if entry.dry_run else 'set out to'} {action} {whom}"
    else:
        deed = f"{'applied' if action == 'apply' else action.removesuffix('e') + 'ed'} {whom}"
    if entry.object.lower() != object_title(target.kind.name, target.namespace, target.name).lower():
        deed += f" while handling {entry.object}"
    return _sentence(title(entry.reactor, entry.dry_run), deed, entry.at, write.reason or entry.explanation)


def _of_decision(decision: LatestOutcome) -> str:
    who = title(decision.reactor, decision.dry_run)
    if not decision.outcome:
        return _sentence(who, "has not decided yet", None, decision.pending or "")
    return _sentence(who, _ending(decision.outcome), decision.at, decision.explanation)


def _ending(outcome: str) -> str:
    return _ENDINGS.get(outcome, f"ended with {outcome}")


def _sentence(who: str, deed: str, at: str | None, reason: str) -> str:
    return f"{who} {deed}{f' ({at})' if at else ''}{f': {clip(reason, 400)}' if reason else ''}"
