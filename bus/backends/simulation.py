"""Tries an event on the handlers that would get it, in a world of fixtures."""

import asyncio

import msgspec

from bus.backends.memory import MemoryBackend
from bus.handler.attempt import Attempt
from bus.handler.bound import BoundReactor
from bus.model import envelope
from bus.model.declarations import Route
from bus.model.envelope import Envelope
from bus.model.objects import Ref
from bus.model.outcomes import Result


def stage(bound: BoundReactor, backend: MemoryBackend, event: Envelope) -> list[tuple[Route, Envelope]]:
    """Makes the event true in the world, and returns it as each route would get it from the bridge."""
    if event.type not in envelope.OBJECT_TYPES:
        return [(route, event) for route in bound.routes_of_type(event.type)]
    obj = backend.put(event.payload())
    if event.type == envelope.DELETED:
        del backend.objects[Ref.of(obj)]
    stored = msgspec.structs.replace(event, data=msgspec.Raw(msgspec.json.encode(obj)))
    routes = bound.routes_of_object(obj, left=event.type == envelope.LEFT)
    return [(route, as_watched(route, stored)) for route in routes]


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
    timer = asyncio.get_running_loop().call_later(bound.core.deadline, attempt.interrupt_as_overdue)
    try:
        return await attempt.run(woken=woken, parent=event.traceparent), attempt
    finally:
        timer.cancel()
