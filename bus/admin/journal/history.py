"""What reactors decided about one object or event, and what they did to it."""

import collections
import contextlib
import time
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from bus.admin import spellings
from bus.admin.instances import is_working
from bus.admin.lookup import (
    Target,
    declarations,
    events_about,
    find_target,
    is_about,
    trace_url,
)
from bus.jetstream.stream import Message
from bus.model import envelope, keys, verbs
from bus.model.declarations import Declaration, Route
from bus.model.keys import ObjectKey, RecordKey
from bus.model.objects import at_path
from bus.model.outcomes import NOBODY_TO_WAKE, UNAPPROVED, WAITS, Outcome
from bus.model.settings import CoreSettings
from bus.model.sources import CleanUp, Relay, Release
from bus.model.stored import JournalEntry, Record, Write
from bus.model.text import clip, object_title, seconds_of, timestamp, title
from bus.store.dead_letters import letter_id
from bus.store.journal import ENTRIES_KEPT
from bus.store.streams import Store

_ENTRIES_SHOWN = 100
_CLOCKS_DIFFER_BY = 2.0
_DUE, _DRY_RUN_STOPPED = "waiting for a replica", "nothing until the dry run runs again"
_OVER = (Outcome.DONE, Outcome.CONFLICT, Outcome.FAILED, Outcome.DEAD, Outcome.DENIED)
"""The outcomes whose words stay true when the work has ended."""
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
    gone: bool = False
    """This uid was deleted, or has left the handler's selectors."""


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
    uid: str | None = None
    created: str | None = None
    """With `uid`, of the latest object of this name that the bus has."""
    before_creation: int = 0
    """How many of the journal's first entries are older than that object."""
    is_cut_short: bool = False
    """Older entries may have been dropped from the journal."""


class _Sighting(NamedTuple):
    """What one watch has of one uid. The greatest is the latest news of the name."""

    exists: bool
    stored_at: float
    has_left: bool
    uid: str
    created_at: float
    event_id: str

    @classmethod
    def of(cls, tail: str, message: Message) -> "_Sighting":
        created_at, header = 0.0, message.event_header
        with contextlib.suppress(ValueError, TypeError, envelope.NewerFormat):
            stamp = at_path(envelope.decode(message.data).payload(), "metadata.creationTimestamp")
            created_at = seconds_of(stamp)
        exists, has_left = header.startswith(envelope.CHANGED), header.startswith(envelope.LEFT)
        return cls(
            exists, message.stored_at, has_left, ObjectKey.parse(tail).uid, created_at, message.event_id
        )


async def object_history(
    store: Store, kind: str, path: str | None = None, namespace: str | None = None
) -> ObjectHistory:
    """Takes what `find_target` takes."""
    target, found = await find_target(store, kind, path, namespace), await declarations(store)
    routes = [(each, route) for each in found for route in each.routes if is_about(route, target)]
    events: dict[str, dict[str, int]] = {}
    sightings: dict[tuple[str, str], _Sighting] = {}
    decisions = []
    for declaration, route in routes:
        if (key := route.source.key) not in events and route.watch:
            stored = await store.events.of_name(route.watch, target.namespace, target.name)
            events[key] = {its.tail: message.sequence for its, message in stored.items()}
            sightings |= {(key, its.tail): _Sighting.of(its.tail, message) for its, message in stored.items()}
        elif key not in events:
            events[key] = await events_about(store, route, target, found)
        for tail, sequence in events[key].items():
            seen = sightings.get((key, tail))
            decision = await _decision(
                store, declaration, route, tail, sequence, seen.event_id if seen else None
            )
            decision.gone = bool(seen and not seen.exists)
            if not _had_nothing_to_do(route, decision):
                decisions.append(decision)
    entries, is_cut_short = await _entries(store, target, found)
    journal = [journal_row(store.settings, entry) for entry in entries]
    latest = max(sightings.values(), default=None)
    before = _before_creation(target, entries, latest, sightings.values()) if latest else 0
    own = [each for each in decisions if not latest or each.uid == latest.uid]
    is_watched = any(route.watch for _, route in routes)
    answer = _answer(target, own, journal[before:], _absence(target, journal, latest) if is_watched else "")
    if before and latest:
        answer += f"{'. ' * bool(answer)}{_predecessor(target, journal[:before], latest)}"
    return ObjectHistory(
        object=object_title(target.kind.name, target.namespace, target.name),
        answer=answer or "reactors have seen it, and had nothing to do" * bool(latest),
        decisions=decisions,
        journal=journal,
        uid=latest.uid if latest else None,
        created=timestamp(latest.created_at) if latest and latest.created_at else None,
        before_creation=before,
        is_cut_short=is_cut_short,
    )


async def _entries(store: Store, target: Target, found: list[Declaration]) -> tuple[list[JournalEntry], bool]:
    """Oldest first, and whether there may have been more."""
    is_event = target.kind.group is None and not target.namespace
    subject = (target.kind.name, target.namespace, clip(target.name, 256) if is_event else target.name)
    strangers = _of_another_group(target, found)
    audited, journaled = [
        [each for each in await table.about(subject) if _instance(each) not in strangers]
        for table in (store.audit, store.journal)
    ]
    entries = sorted(audited + journaled, key=lambda entry: entry.at)
    most_of_one = max(collections.Counter(map(_instance, journaled)).values(), default=0)
    return entries[-_ENTRIES_SHOWN:], most_of_one >= ENTRIES_KEPT or len(entries) >= _ENTRIES_SHOWN


def _instance(entry: JournalEntry) -> str:
    return keys.instance_name(entry.reactor, entry.dry_run)


def _had_nothing_to_do(route: Route, decision: LatestOutcome) -> bool:
    """Relays and clean-ups run for each version of each object, and most often only to find that."""
    if not isinstance(route.source, Relay | CleanUp | Release) or decision.pending or decision.dead_letter:
        return False
    return decision.outcome == Outcome.DONE and decision.explanation in ("", NOBODY_TO_WAKE)


def _before_creation(
    target: Target, entries: list[JournalEntry], latest: _Sighting, sightings: Iterable[_Sighting]
) -> int:
    """Entries have no uid, so it goes by their times. An object's creation is known only to the second."""
    if not latest.created_at:
        return 0
    created, count, is_removal_earlier = latest.created_at, 0, False
    # Within that second, a removal was of another object if that was seen gone afterwards, or this one alive.
    replaced_at = max(
        (each.stored_at for each in sightings if each.exists or each.uid != latest.uid), default=0
    )
    for position, entry in enumerate(entries, 1):
        removes = not entry.dry_run and any(
            verbs.named(w.verb).removes for w in _writes_to(target, entry.writes)
        )
        if removes and entry.outcome == "intent":
            is_removal_earlier = entry.at < created or entry.at < min(created + 1, replaced_at)
        if entry.at < created - _CLOCKS_DIFFER_BY or (removes and is_removal_earlier):
            count = position
    return count


def _predecessor(target: Target, earlier: list[JournalRow], latest: _Sighting) -> str:
    real = [(row, write) for row in earlier if not row.dry_run for write in _writes_to(target, row.writes)]
    if not real or not verbs.named(real[-1][1].verb).removes:
        return f"It was created at {timestamp(latest.created_at)}, and older entries are not about this uid"
    return f"It was created again at {timestamp(latest.created_at)}, after {_of_write(*real[-1], target)}"


def _absence(target: Target, journal: list[JournalRow], latest: _Sighting | None) -> str:
    """What to say of a watched object that is gone, if no reactor has removed it."""
    if not latest:
        # The bus keeps a deletion only until it is handled.
        own = object_title(target.kind.name, target.namespace, target.name).lower()
        was_handled = any(each.object.lower() == own for each in journal)
        return "it is gone or no longer selected, and no reactor deleted it directly" * was_handled
    if latest.exists:
        return ""
    when = timestamp(latest.stored_at)
    if latest.has_left:
        return f"it left the reactors' selectors ({when})"
    return f"it was deleted ({when}), but not directly by a reactor"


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
    store: Store, declaration: Declaration, route: Route, tail: str, sequence: int, event_id: str | None
) -> LatestOutcome:
    key = RecordKey(declaration.instance, route.id, tail)
    record = (await store.records_of(route).read(key)).record or Record(format=0)
    wake = await store.inbox.get(key)
    if not record.format and route.source.in_log and await _was_passed_over(store, key, sequence):
        explanation = "the reactor or its dry run had dealt with it before; `kubereactor rewind` runs it"
        record = Record(format=0, sequence=sequence, done=True, outcome=_PASSED_OVER, explanation=explanation)
    is_news = record.sequence < sequence and not (record.echo and record.echo == event_id)
    pending = _pending(record, bool(is_news or (wake and wake.id != record.wake)))
    if pending and declaration.dry_run and not await is_working(store, declaration.instance):
        # Most often its reactor has been armed, and nobody means to start it again.
        pending = _DRY_RUN_STOPPED
    return LatestOutcome(
        reactor=declaration.name,
        dry_run=declaration.dry_run,
        handler=route.handler,
        uid=ObjectKey.parse(tail).uid,
        outcome=record.outcome or None,
        explanation=record.explanation,
        at=timestamp(record.at) if record.at else None,
        pending=pending,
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
        return _DUE
    if record.done or record.outcome == Outcome.DENIED:
        return None
    if record.outcome == Outcome.APPROVAL:
        return "waiting for approval: see `kubereactor plan`"
    if record.burst_began and not record.outcome:
        return f"debounced until {timestamp(record.due)}"
    if record.due == record.next_tick:
        return f"tick at {timestamp(record.due)}"
    return f"{'timer' if record.outcome == Outcome.AGAIN else 'retry'} at {timestamp(record.due)}"


def _writes_to(target: Target, writes: list[Write]) -> list[Write]:
    own = (target.kind.name.lower(), target.namespace, target.name)
    return [
        each
        for each in writes
        if (each.kind.lower(), each.namespace, each.name) == own and each.verb not in ("wake", "report")
    ]


def _answer(target: Target, decisions: list[LatestOutcome], journal: list[JournalRow], absence: str) -> str:
    """A removal, else what is stuck, else that it is gone, else the last write, else the last decision."""
    writes = [(entry, write) for entry in journal for write in _writes_to(target, entry.writes)]
    real = [each for each in writes if not each[0].dry_run]
    removals = [each for each in real if verbs.named(each[1].verb).removes]
    latest = sorted(decisions, key=lambda each: (not each.dry_run, each.at or ""))
    settled = (None, Outcome.DONE, Outcome.AGAIN, Outcome.IGNORED, _PASSED_OVER)
    waits = (_DUE, _DRY_RUN_STOPPED)
    stuck = [
        each for each in latest if each.outcome not in settled and not (each.gone and each.pending in waits)
    ]
    # After a removal, a finalizer may still come off.
    removal = removals[-1] if removals and (absence or removals[-1] is real[-1]) else None
    if stuck and not (removal and removal[0].outcome != "intent"):
        lead = f"{absence}. " if absence and not removal else ""
        return lead + _of_decision(stuck[-1])
    if removal or (writes and not absence):
        return _of_write(*(removal or (real or writes)[-1]), target)
    if absence:
        return absence
    if latest:
        return _of_decision(latest[-1])
    if journal:
        last = journal[-1]
        deed = _ENDINGS[last.outcome] if last.outcome in _OVER else f"last ended with {last.outcome}"
        return _sentence(title(last.reactor, last.dry_run), deed, last.at, last.explanation)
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
    if decision.outcome in UNAPPROVED and decision.pending == _DUE:
        # An answer or an edit has come since.
        return _sentence(who, "has yet to look at it again", None, decision.pending)
    deed = _ENDINGS.get(decision.outcome, f"ended with {decision.outcome}")
    return _sentence(who, deed, decision.at, decision.explanation)


def _sentence(who: str, deed: str, at: str | None, reason: str) -> str:
    return f"{who} {deed}{f' ({at})' if at else ''}{f': {clip(reason, 400)}' if reason else ''}"
