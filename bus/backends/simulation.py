"""Tries an event on the handlers that would get it, in a world of fixtures."""

import asyncio

import msgspec

from bus.backends.memory import MemoryBackend
from bus.backends.server_rules import deleting
from bus.handler.attempt import Attempt
from bus.handler.bound import BoundReactor
from bus.model import envelope
from bus.model.declarations import Route
from bus.model.envelope import Envelope
from bus.model.objects import Ref, finalizers_of, is_deleting, merged
from bus.model.outcomes import Result


def stage(bound: BoundReactor, backend: MemoryBackend, event: Envelope) -> list[tuple[Route, Envelope]]:
    """Makes the event true in the world, and returns it as each route would get it from the bridge."""
    if event.type not in envelope.OBJECT_TYPES:
        return [(route, event) for route in bound.routes_of_type(event.type)]
    obj = backend.put(event.payload())
    if event.type == envelope.DELETED:
        del backend.objects[Ref.of(obj)]
        backend.collect_garbage(obj)
    stored = msgspec.structs.replace(event, data=msgspec.Raw(msgspec.json.encode(obj)))
    routes = bound.routes_of_object(obj, left=event.type == envelope.LEFT)
    # Unless the object is being deleted, a clean-up's route at most adds the finalizer, as a handler does.
    is_handled = bool(set(routes) & set(bound.handlers_of_kind(Ref.of(obj))))
    idle = is_handled and (event.type == envelope.DELETED or not is_deleting(obj))
    return [(route, as_watched(route, stored)) for route in routes if not (route.finalizer and idle)]


def stage_clean_up(
    bound: BoundReactor, backend: MemoryBackend, event: Envelope
) -> list[tuple[Route, Envelope]]:
    """For each clean-up that would hold up this deletion, the object as its finalizer keeps it.

    The deletion itself is to be staged only if the object is gone after those.
    """
    if event.type != envelope.DELETED or event.finalstateunknown:
        return []
    obj = backend.completed(event.payload())
    if not (routes := bound.finalizers_of_kind(Ref.of(obj))):
        return []
    obj = merged(backend.find(Ref.of(obj)) or {}, obj)
    names = list(dict.fromkeys([*finalizers_of(obj), *(route.finalizer for route in routes)]))
    kept = backend.put(deleting(merged(obj, {"metadata": {"finalizers": names}}), backend.now()))
    changed = msgspec.structs.replace(
        event, type=envelope.CHANGED, data=msgspec.Raw(msgspec.json.encode(kept))
    )
    return [(route, as_watched(route, changed)) for route in routes]


def is_kept(backend: MemoryBackend, event: Envelope) -> bool:
    return backend.find(Ref.of(event.payload())) is not None


def as_watched(route: Route, event: Envelope) -> Envelope:
    """An object's event with its data projected and masked, as the bridge publishes it."""
    assert route.watch
    return msgspec.structs.replace(
        event, data=msgspec.Raw(envelope.public_json(route.watch, event.payload()))
    )


async def simulate(
    bound: BoundReactor, backend: MemoryBackend, route: Route, event: Envelope, *, woken: bool
) -> tuple[Result, Attempt]:
    attempt = Attempt(bound, backend, route, msgspec.json.encode(event))
    timer = asyncio.get_running_loop().call_later(attempt.deadline, attempt.interrupt_as_overdue)
    try:
        return await attempt.run(woken=woken, parent=event.traceparent), attempt
    finally:
        timer.cancel()
