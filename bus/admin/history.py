"""What reactors decided about one object, and what they did to it."""

import time

import msgspec

from bus.admin.lookup import declarations, kind_named, split_path
from bus.model.declarations import Declaration, Route
from bus.model.keys import ObjectKey, RecordKey
from bus.model.outcomes import Outcome
from bus.model.stored import Record, Write
from bus.model.text import timestamp
from bus.store.streams import Store

_ENTRIES_SHOWN = 100


class Decision(msgspec.Struct, kw_only=True):
    reactor: str
    dry_run: bool
    handler: str
    uid: str
    outcome: str | None
    explanation: str
    at: str | None
    pending: str | None
    trace_id: str


class Happening(msgspec.Struct, kw_only=True):
    at: str
    reactor: str
    dry_run: bool
    handler: str
    object: str
    outcome: str
    explanation: str
    writes: list[Write]
    trace_id: str


class Story(msgspec.Struct):
    object: str
    decisions: list[Decision]
    journal: list[Happening]


async def story(store: Store, kind: str, path: str) -> Story:
    found = await declarations(store)
    kind, (namespace, name) = kind_named(kind, found), split_path(path)
    decisions = [
        decision
        for declaration in found
        for route in declaration.routes
        if route.watch and route.watch.kind == kind
        for decision in await _decisions(store, declaration, route, namespace, name)
    ]
    entries = [
        entry for each in (store.audit, store.journal) for entry in await each.about((kind, namespace, name))
    ]
    journal = [
        msgspec.convert(msgspec.structs.asdict(entry) | {"at": timestamp(entry.at)}, Happening)
        for entry in sorted(entries, key=lambda entry: entry.at)[-_ENTRIES_SHOWN:]
    ]
    return Story(f"{kind} {path}", decisions, journal)


async def _decisions(
    store: Store, declaration: Declaration, route: Route, namespace: str | None, name: str
) -> list[Decision]:
    assert route.watch
    decisions = []
    for event_key, event in (await store.events.of_name(route.watch, namespace, name)).items():
        key = RecordKey(declaration.instance, route.id, event_key.tail)
        record = (await store.records.read(key)).record or Record(format=0)
        wake = await store.inbox.get(key)
        has_news = record.sequence < event.sequence or (wake and wake.id != record.wake)
        decisions.append(
            Decision(
                reactor=declaration.name,
                dry_run=declaration.dry_run,
                handler=route.handler,
                uid=ObjectKey.parse(key.tail).uid,
                outcome=record.outcome or None,
                explanation=record.explanation,
                at=timestamp(record.at) if record.at else None,
                pending=_pending(record, bool(has_news)),
                trace_id=record.trace_id,
            )
        )
    return decisions


def _pending(record: Record, has_news: bool) -> str | None:
    if record.holder:
        return f"running on {record.holder}"
    if has_news or (not record.done and record.due <= time.time()):
        return "waiting for a replica"
    if record.done:
        return None
    return f"{'timer' if record.outcome == Outcome.AGAIN else 'retry'} at {timestamp(record.due)}"
