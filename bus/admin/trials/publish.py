"""Turns files into test events, and asks the reactors that would get them."""

import contextlib
import dataclasses
import uuid

import msgspec

from bus.admin.lookup import declarations
from bus.files import Document, Problem, Value, manifests_in, read_paths, read_values
from bus.jetstream.connection import NoResponders, NotPermitted
from bus.model import captures, envelope, kinds, stored
from bus.model.captures import Capture
from bus.model.declarations import Declaration
from bus.model.envelope import Envelope, NewerFormat
from bus.model.errors import Unavailable, UserError
from bus.model.messages import STUBS, HttpReply, TestOutcome
from bus.model.objects import Object, Ref, identity_problem, merged, with_generated_name
from bus.rpc import presence
from bus.store.streams import Store

_SOURCE = "/kubereactor/publish"


@dataclasses.dataclass
class Input:
    events: list[Envelope] = dataclasses.field(default_factory=list)
    captures: list[Capture] = dataclasses.field(default_factory=list)
    problems: list[Problem] = dataclasses.field(default_factory=list)
    skipped: int = 0


def read(paths: list[str]) -> Input:
    result = Input()
    for item in read_paths(paths):
        if isinstance(item, Problem):
            result.problems.append(item)
        elif not item.value.keys() & {"kind", "specversion"}:
            result.skipped += 1
        else:
            try:
                if captures.is_capture(item.value):
                    result.captures.append(captures.from_document(item.node.payload()))
                else:
                    result.events.append(_event_of(item))
            except (ValueError, NewerFormat, OverflowError) as error:
                result.problems.append(Problem(item.source, item.line, str(error)))
    return result


def read_bodies(paths: list[str], webhook: str) -> Input:
    """Each document is the body of one request to `<reactor>/<hook>`, unless it is a fixture."""
    result = Input()
    for item in read_values(paths):
        if isinstance(item, Problem):
            result.problems.append(item)
            continue
        try:
            events = _events_in_place_of_body(item) or [_request(item, webhook)]
        except (ValueError, NewerFormat, OverflowError) as error:
            result.problems.append(Problem(item.source, item.node.line, str(error)))
            continue
        for event in events:
            if event.type not in (*envelope.OBJECT_TYPES, *STUBS):
                event.kubereactorfor = f"webhook/{webhook}"
        result.events += events
    return result


def _request(body: Value, webhook: str) -> Envelope:
    data = msgspec.json.encode(body.node.payload())
    return envelope.new(envelope.WEBHOOK, uuid.uuid4().hex, f"/hooks/{webhook}", data)


def _events_in_place_of_body(value: Value) -> list[Envelope]:
    """Of a CloudEvent, a fixture, or a list of nothing but fixtures. Empty for any other document."""
    parts = list(manifests_in(value))
    events = [
        each
        for each in parts
        if isinstance(each, Document)
        and (
            each.value.keys() >= {"apiVersion", "kind", "metadata"}
            or _stub_type(each.value)
            or ("specversion" in each.value and each.node is value.node)
        )
    ]
    return list(map(_event_of, events)) if len(events) == len(parts) else []


def tick_for(handler: str) -> Envelope:
    """The other events of the input are then its world, in which `each=` finds its objects."""
    return envelope.new(envelope.TICK, "tick", _SOURCE, b"{}", kubereactorfor=f"schedule/{handler}")


def _stub_type(value: Object) -> str:
    """The type of event for a document that answers a request or a call. Empty for any other."""
    kind = value.get("kind") if value.get("apiVersion") == "kubereactor/v1" else None
    return next((event_type for event_type, shape in STUBS.items() if shape.__name__ == kind), "")


def _event_of(document: Document) -> Envelope:
    value = document.value
    if "specversion" in value:
        event = envelope.decode(msgspec.json.encode(document.node.payload()))
    elif event_type := _stub_type(value):
        data = msgspec.json.encode(document.node.payload())
        event = envelope.new(event_type, uuid.uuid4().hex, _SOURCE, data)
    else:
        event = envelope.new(envelope.CHANGED, uuid.uuid4().hex, _SOURCE, msgspec.json.encode(value))
    if shape := STUBS.get(event.type):
        try:
            msgspec.convert(event.payload(), shape)
        except msgspec.ValidationError as error:
            raise ValueError(f"not {'an' if shape is HttpReply else 'a'} {shape.__name__}: {error}") from None
    elif event.type in envelope.OBJECT_TYPES:
        event.data = msgspec.Raw(msgspec.json.encode(_identified(with_generated_name(event.payload()))))
    return event


def _identified(obj: Object) -> Object:
    if problem := identity_problem(obj):
        raise ValueError(f"not a Kubernetes object: {problem}")
    # The scope of a custom kind is left to the reactor, which may have declared it.
    if not obj["metadata"].get("namespace") and kinds.is_namespaced(obj["apiVersion"], obj["kind"]):
        obj["metadata"]["namespace"] = "default"
    return obj


def _takes(declaration: Declaration, event: Envelope) -> bool:
    if event.kubereactorfor or event.type not in envelope.OBJECT_TYPES:
        return any(route.source.takes(event.type, event.kubereactorfor) for route in declaration.routes)
    watches = {watch for route in declaration.routes if (watch := route.source.changes_of)}
    obj = event.payload()
    if event.type == envelope.LEFT:
        return any(watch.kind == obj["kind"] and watch.can_be_left for watch in watches)
    placed = merged(obj, {"metadata": {"namespace": Ref.of(obj).namespace or "default"}})
    return any(watch.selects(obj) or watch.selects(placed) for watch in watches)


def _label(event: Envelope) -> str:
    if event.kubereactorfor:
        return event.kubereactorfor
    return str(Ref.of(event.payload())) if event.type in envelope.OBJECT_TYPES else f"{event.type} {event.id}"


@dataclasses.dataclass
class Answers:
    watched: list[str] = dataclasses.field(default_factory=list)
    outcomes: list[TestOutcome] = dataclasses.field(default_factory=list)
    not_running: set[str] = dataclasses.field(default_factory=set)
    untaken: list[str] = dataclasses.field(default_factory=list)


async def send(
    store: Store, events: list[Envelope], to: str | None, deleted: bool, timeout: float
) -> Answers:
    listeners = await _listeners(store, to)
    routes = (route for each in listeners for route in (*each.routes, *each.wildcards) if not route.wildcard)
    answers = Answers(watched=sorted({route.source.description for route in routes}))
    encoded = [msgspec.json.encode(event) for event in events]
    if (size := sum(map(len, encoded)) + len(encoded) + 16) > store.connection.largest_body:
        raise UserError(
            f"the objects come to {size} bytes, and a test event carries all of them: "
            f"NATS allows {store.connection.largest_body}, so publish fewer at once"
        )
    # Beside a request or a tick, objects are only there to be read.
    is_addressed = any(event.kubereactorfor for event in events)
    for position, event in enumerate(events):
        if event.type in STUBS or (is_addressed and not event.kubereactorfor):
            continue
        if deleted and event.type == envelope.CHANGED:
            event = msgspec.structs.replace(event, type=envelope.DELETED)
        request = b"[%b]" % b",".join(
            [msgspec.json.encode(event), *encoded[:position], *encoded[position + 1 :]]
        )
        if not (names := dict.fromkeys(each.name for each in listeners if _takes(each, event))):
            answers.untaken.append(_label(event))
        for name in names:
            try:
                answers.outcomes += await _ask(store, name, _label(event), request, timeout)
            except NoResponders:
                answers.not_running.add(name)
    return answers


async def replay(store: Store, given: list[Capture], timeout: float, answers: Answers) -> None:
    """Adds to `answers`. Each capture is a world of its own."""
    for capture in given:
        request = msgspec.json.encode(captures.packed(capture))
        if len(request) > store.connection.largest_body:
            raise UserError(
                f"the capture of {capture.object} packs to {len(request)} bytes, and NATS allows "
                f"{store.connection.largest_body}: replay it in the harness"
            )
        try:
            answers.outcomes += await _ask(store, capture.reactor, capture.object, request, timeout)
        except NoResponders:
            answers.not_running.add(capture.reactor)


async def _listeners(store: Store, to: str | None) -> list[Declaration]:
    with contextlib.suppress(NotPermitted):
        return await declarations(store, to)
    # A tester may not read streams, so it learns only of the replicas that answer in time.
    running = [each.declaration for each in await presence.ping(store) if each.declaration]
    return [each for each in running if to in (None, each.name)]


async def _ask(store: Store, reactor: str, label: str, request: bytes, timeout: float) -> list[TestOutcome]:
    try:
        reply = await store.connection.request(store.subject("test", reactor), request, timeout=timeout)
    except Unavailable as error:
        if error.reason != "Timeout":
            raise
        return [
            TestOutcome(reactor=reactor, object=label, outcome="timeout", error=f"no answer in {timeout:g}s")
        ]
    if (outcomes := stored.decode(reply.data, list[TestOutcome])) is None:
        raise UserError(f"the answer of {reactor} cannot be read")
    return [msgspec.structs.replace(outcome, object=outcome.object or label) for outcome in outcomes]
