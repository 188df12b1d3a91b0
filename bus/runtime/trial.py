"""Tries an event on the handlers that would get it, in a world of fixtures."""

import asyncio

import msgspec

from bus.model import envelope
from bus.model.declarations import Route
from bus.model.envelope import Envelope
from bus.model.objects import Ref
from bus.model.outcomes import Result
from bus.runtime.attempt import Attempt
from bus.runtime.fixtures import FixtureWorld
from bus.runtime.ledger import Ledger
from bus.runtime.program import Program


def staged(program: Program, world: FixtureWorld, event: Envelope) -> list[tuple[Route, Envelope]]:
    """Makes the event true in the world, and returns it as each route would get it from the bridge."""
    if event.type not in envelope.OBJECT_TYPES:
        return [(route, event) for route in program.routes_of_type(event.type)]
    obj = world.put(event.payload())
    if event.type == envelope.DELETED:
        del world.objects[Ref.of(obj)]
    return [
        (route, msgspec.structs.replace(event, data=msgspec.Raw(envelope.public_json(route.watch, obj))))
        for route in program.routes_of_object(obj, left=event.type == envelope.LEFT)
        if route.watch
    ]


async def tried(
    program: Program, world: FixtureWorld, route: Route, event: Envelope, *, woken: bool
) -> tuple[Result, Ledger]:
    attempt = Attempt(Ledger(program, world, route), msgspec.json.encode(event))
    timer = asyncio.get_running_loop().call_later(program.core.deadline, attempt.interrupt_as_overdue)
    try:
        return await attempt.run(woken=woken, parent=event.traceparent), attempt.ledger
    finally:
        timer.cancel()
