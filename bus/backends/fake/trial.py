"""Tries an event on the handlers that would get it, in a world of fixtures."""

import asyncio
import datetime
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from bus.api.bound import BoundReactor
from bus.attempt.run import Attempt
from bus.backends.fake.backend import MemoryBackend
from bus.backends.fake.deliveries import object_event
from bus.backends.fake.server_rules import deleting
from bus.ctx.backend import Backend
from bus.model import envelope, ticks
from bus.model.declarations import Route
from bus.model.envelope import Envelope
from bus.model.objects import Object, Ref, finalizers_of, is_deleting, merged
from bus.model.outcomes import Result
from bus.model.sources import Relay


class Round(NamedTuple):
    deliveries: list[tuple[Route, Envelope]]
    is_clean_up: bool


def rounds(bound: BoundReactor, backend: MemoryBackend, event: Envelope) -> Iterator[Round]:
    """The clean-ups that hold up a deletion, and then the event, unless they have kept the object.

    Each round is to be run before the next is taken.
    """
    if clean_ups := _stage_clean_up(bound, backend, event):
        yield Round(clean_ups, is_clean_up=True)
        if backend.find(Ref.of(event.payload())):
            return
    yield Round(stage(bound, backend, event), is_clean_up=False)


def stage(bound: BoundReactor, backend: MemoryBackend, event: Envelope) -> list[tuple[Route, Envelope]]:
    """Makes the event true in the world, and returns it as each route would get it from the bridge."""
    if event.kubereactorfor:
        return _stage_addressed(bound, backend, event)
    if event.type not in envelope.OBJECT_TYPES:
        return [(route, event) for route in bound.routes_taking(event.type)]
    obj = backend.put(event.payload())
    if event.type == envelope.DELETED:
        del backend.objects[Ref.of(obj)]
        backend.collect_garbage(obj)
    routes = bound.routes_of_object(obj, left=event.type == envelope.LEFT)
    # Unless the object is being deleted, a clean-up's route at most adds the finalizer, as a handler does.
    is_handled = bool(set(routes) & set(bound.handlers_of_kind(Ref.of(obj))))
    idle = is_handled and (event.type == envelope.DELETED or not is_deleting(obj))
    return [(route, _as_watched(route, event, obj)) for route in routes if not (route.finalizer and idle)]


def _stage_addressed(
    bound: BoundReactor, backend: MemoryBackend, event: Envelope
) -> list[tuple[Route, Envelope]]:
    """A webhook's event, a tick for one object, or a tick for every object in the world."""
    routes = bound.routes_taking(event.type, event.kubereactorfor)
    deliveries = [(route, event) for route in routes if route.source.in_log]
    if not (schedules := [route for route in routes if route.schedule]):
        return deliveries
    time = event.kubereactortick
    tick = datetime.datetime.fromisoformat(time).timestamp() if time else int(backend.now())
    is_of_one = event.type in envelope.OBJECT_TYPES
    objects = [backend.put(event.payload())] if is_of_one else list(backend.objects.values())
    for route in schedules:
        deliveries += [(route, each) for each in at_tick(route, event, tick, objects)]
    return deliveries


def at_tick(route: Route, event: Envelope, tick: float, objects: Iterable[Object]) -> list[Envelope]:
    """What a scheduled route gets, out of these objects."""
    if not route.watch:
        return [ticks.at_tick(event, route, tick)]
    changed = msgspec.structs.replace(event, type=envelope.CHANGED)
    return [
        ticks.at_tick(_as_watched(route, changed, obj), route, tick, obj["metadata"]["uid"])
        for obj in objects
        if route.watch.selects(obj)
    ]


def _stage_clean_up(
    bound: BoundReactor, backend: MemoryBackend, event: Envelope
) -> list[tuple[Route, Envelope]]:
    """For each clean-up that would hold up this deletion, the object as its finalizer keeps it."""
    if event.type != envelope.DELETED or event.finalstateunknown or event.kubereactorfor:
        return []
    obj = backend.completed(event.payload())
    if not (routes := bound.finalizers_of_kind(Ref.of(obj))):
        return []
    obj = merged(backend.find(Ref.of(obj)) or {}, obj)
    names = list(dict.fromkeys([*finalizers_of(obj), *(route.finalizer for route in routes)]))
    kept = backend.put(deleting(merged(obj, {"metadata": {"finalizers": names}}), backend.now()))
    changed = msgspec.structs.replace(event, type=envelope.CHANGED)
    return [(route, _as_watched(route, changed, kept)) for route in routes]


def of_change(
    bound: BoundReactor, before: Object | None, after: Object, exists: bool, *, inferred: bool = False
) -> Iterator[tuple[Route, Envelope]]:
    """What the bridge publishes when an object is written or removed."""
    for route in bound.routes_of_kind(Ref.of(after)):
        assert route.watch
        if route.schedule:
            continue
        if exists and route.watch.selects(after):
            event_type = envelope.CHANGED
        elif before and route.watch.selects(before):
            event_type = envelope.LEFT if exists else envelope.DELETED
        else:
            continue
        # A child that lost its marks names its owner only in the last state that was selected.
        has_lost_marks = event_type == envelope.LEFT and isinstance(route.source, Relay)
        shown = before if before and has_lost_marks else after
        yield route, _as_watched(route, object_event(event_type, shown, inferred), shown)


def of_wake(route: Route, obj: Object | None, uid: str | None) -> Envelope | None:
    """None unless the route watches the object, and that has the uid, if the wake names one."""
    if obj and route.watch and route.watch.selects(obj) and uid in (None, "", obj["metadata"]["uid"]):
        return _as_watched(route, object_event(envelope.CHANGED, obj), obj)
    return None


def _as_watched(route: Route, event: Envelope, obj: Object) -> Envelope:
    """The event with this object as its data, projected and masked as the bridge publishes it."""
    assert route.watch
    return msgspec.structs.replace(event, data=msgspec.Raw(envelope.public_json(route.watch, obj)))


async def simulate(
    bound: BoundReactor, backend: Backend, route: Route, event: Envelope, *, woken: bool, seen: Any = None
) -> tuple[Result, Attempt]:
    """The secrets in `seen` are kept out of the result."""
    attempt = Attempt(bound, backend, route, msgspec.json.encode(event))
    attempt.scrub.saw(seen)
    attempt.scrub.is_for_storage = False
    timer = asyncio.get_running_loop().call_later(attempt.deadline, attempt.interrupt_as_overdue)
    try:
        return await attempt.run(woken=woken, parent=event.traceparent), attempt
    finally:
        timer.cancel()
