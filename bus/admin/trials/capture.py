"""Asks a running reactor for a preview of one object or event, as a file that replays its decision."""

import asyncio
from typing import NamedTuple

from bus.admin import instances, lookup
from bus.admin.failures import dead_letters
from bus.files.reader import MAX_BYTES
from bus.files.writer import as_yaml
from bus.model import captures, envelope, keys
from bus.model.captures import Capture, PreviewRequest
from bus.model.declarations import Declaration, Route
from bus.model.errors import UserError
from bus.model.keys import ObjectKey, RecordKey
from bus.model.objects import is_deleting
from bus.model.sources import CleanUp
from bus.model.text import object_title
from bus.rpc import presence, previews
from bus.store.index import found_in
from bus.store.streams import Store


class _Choice(NamedTuple):
    declaration: Declaration
    route: Route
    question: PreviewRequest
    is_idle: bool = False
    """A clean-up while its object lives, or another handler while it is being deleted."""


async def as_file(found: Capture) -> bytes:
    data = (await asyncio.to_thread(as_yaml, [captures.as_document(found)])).encode()
    if len(data) > MAX_BYTES:
        raise UserError(
            f"the capture comes to {len(data):,} bytes, and a file may have {MAX_BYTES >> 20} MiB"
        )
    return data


async def of_target(
    store: Store,
    target: lookup.Target,
    *,
    reactor: str | None = None,
    handler: str | None = None,
    uid: str | None = None,
    of_dry_run: bool | None = None,
) -> Capture:
    """`uid` chooses among the objects of one name. Raises UserError unless just one handler gets it."""
    title = object_title(target.kind.name, target.namespace, target.name)
    declarations = await instances.meant(store, reactor, of_dry_run)
    routes = [
        (declaration, route)
        for declaration in declarations
        for route in declaration.routes
        if lookup.is_about(route, target) and route.source.has_code
    ]
    senders = await lookup.declarations(store)
    choices = [found for each in routes if (found := await _choice(store, *each, target, senders, uid))]
    if not choices:
        raise UserError(
            f"{reactor + ' has not' if reactor else 'no reactor has'} an event or letter of {title}"
        )
    handlers = sorted({each.route.handler for each in choices})
    if handler and not (choices := [each for each in choices if each.route.handler == handler]):
        raise UserError(f"no handler named {handler!r} gets {title}; those that do: {', '.join(handlers)}")
    if len(reactors := sorted({each.declaration.name for each in choices})) > 1:
        raise UserError(f"several reactors get {title}; choose one with --reactor: {', '.join(reactors)}")
    if any(isinstance(each.route.source, CleanUp) for each in choices):
        choices = [each for each in choices if not each.is_idle] or choices
    if len(handlers := sorted({each.route.handler for each in choices})) > 1:
        raise UserError(f"several handlers get {title}; choose one with --handler: {', '.join(handlers)}")
    return await _ask(store, sorted(choices, key=lambda each: each.declaration.dry_run))


async def of_letter(store: Store, letter_id: str) -> Capture:
    key = RecordKey.parse((await dead_letters.keys_of(store, [letter_id]))[0])
    if not (found := (await lookup.routes_by_key(store)).get(key[:2])):
        raise UserError(f"the handler of the dead letter {letter_id} is no longer registered")
    question = PreviewRequest(route=key.route, tail=key.tail, dead=True, capture=True)
    return await _ask(store, [_Choice(*found, question)])


async def _choice(
    store: Store,
    declaration: Declaration,
    route: Route,
    target: lookup.Target,
    senders: list[Declaration],
    uid: str | None,
) -> _Choice | None:
    """What exists comes first, then a dead letter, and then a deletion."""
    tombstone = None

    def of(tail: str, *, sequence: int = 0, dead: bool = False, is_idle: bool = False) -> _Choice:
        question = PreviewRequest(route=route.id, tail=tail, sequence=sequence, dead=dead, capture=True)
        return _Choice(declaration, route, question, is_idle)

    if route.watch:
        is_clean_up = isinstance(route.source, CleanUp)
        events = await store.events.of_name(route.watch, target.namespace, target.name)
        for key, message in sorted(events.items(), key=lambda each: each[1].sequence):
            if uid not in (None, ObjectKey.parse(key.tail).uid):
                continue
            if found := found_in(message):
                return of(key.tail, is_idle=is_deleting(found.object) != is_clean_up)
            if message.event_header.startswith(envelope.TOMBSTONES) and route.source.changes_of:
                tombstone = of(key.tail, is_idle=is_clean_up)
    elif sequences := await lookup.events_about(store, route, target, senders):
        tail = max(sequences, key=sequences.__getitem__)
        return of(tail, sequence=sequences[tail])
    lettered = await _lettered(store, declaration, route, target)
    is_its = lettered and uid in (None, ObjectKey.parse(lettered).uid)
    return of(lettered, dead=True) if is_its else tombstone


async def _lettered(store: Store, declaration: Declaration, route: Route, target: lookup.Target) -> str:
    """The tail of the target's latest dead letter, if it has one."""
    tail = ""
    async for heading in store.dead.headings():
        key = RecordKey.parse(heading.key)
        if heading.is_cleared or key[:2] != (declaration.instance, route.id):
            continue
        if route.watch:
            is_its = key.tail.startswith(keys.any_uid(target.namespace, target.name).removesuffix("*"))
        else:
            is_its = (letter := await store.dead.get(key)) is not None and letter.name == target.name
        tail = key.tail if is_its else tail
    return tail


async def _ask(store: Store, choices: list[_Choice]) -> Capture:
    """The first of them that has a replica."""
    for declaration, _, question, _ in choices:
        try:
            answer = await previews.ask(store, declaration, question)
        except previews.NoReplica:
            continue
        if not answer.capture:
            raise UserError(f"{declaration.name} cannot capture this: {answer.refusal}")
        return answer.capture
    name = choices[0].declaration.name
    if await has_replicas(store, [each.declaration for each in choices]):
        raise UserError(not_ready(name))
    raise UserError(f"no replica of {name} is running, and a capture needs one")


async def has_replicas(store: Store, declarations: list[Declaration]) -> bool:
    return bool({each.instance for each in await presence.ping(store)} & {d.instance for d in declarations})


def not_ready(reactor: str) -> str:
    return f"no replica of {reactor} answers for its registered version yet: try again once it has started"
