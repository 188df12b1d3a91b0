"""What `reactor.owns` and `reactor.follows` do with an event: wake the objects that it concerns."""

import asyncio

from bus.handler.writer import Writer
from bus.model import applied
from bus.model.declarations import Route
from bus.model.objects import Object, Ref
from bus.model.outcomes import Outcome, Result
from bus.model.references import Lookup, Naming, controller_of
from bus.model.stored import Write

_NAMED = 5
_WOKEN_AT_ONCE = 32


async def pass_on(writer: Writer, changed: Object) -> Result:
    """An object that has yet to reach the bus needs no wake, since it is handled when it does."""
    guard, woken = writer.guard, dict[Ref, None]()
    whose = "its child" if guard.route.wakes_owner else "the followed"
    cause = f"{whose} {guard.subject} {'was deleted' if writer.event.deleted else 'changed'}"
    for route, lookup in _owner(writer, changed) if guard.route.wakes_owner else _referrers(writer):
        assert route.watch
        found = await writer.backend.cached(route.watch, lookup, guard.began)
        uids = [(Ref.of(obj), obj["metadata"].get("uid")) for obj in found]
        for start in range(0, len(uids), _WOKEN_AT_ONCE):
            guard.require_lease()
            await asyncio.gather(
                *(writer.backend.wake(route, *each, cause) for each in uids[start : start + _WOKEN_AT_ONCE])
            )
        woken |= dict.fromkeys(ref for ref, _ in uids)
    guard.writes += (Write("wake", ref.kind, ref.namespace, ref.name) for ref in woken)
    more = f" and {len(woken) - _NAMED} more" if len(woken) > _NAMED else ""
    names = ", ".join(map(str, list(woken)[:_NAMED]))
    return Result(
        Outcome.DONE, explanation=f"woke {names}{more}" if woken else "it concerns no handled object"
    )


def _owner(writer: Writer, child: Object) -> list[tuple[Route, Lookup]]:
    """By name and not by uid: a successor of the owner may be waiting for this child to go."""
    noted = str((child["metadata"].get("annotations") or {}).get(applied.OWNER_ANNOTATION, ""))
    owners = {tuple(noted.split("/", 1))}
    if controller := controller_of(child):
        owners.add((str(controller.get("kind")), str(controller.get("name"))))
    namespace = writer.event.namespace
    return [
        (route, Lookup(namespace, owner[1]))
        for route in writer.bound.handlers_of_objects()
        for owner in sorted(owners)
        if route.watch and owner[0] == route.watch.kind and len(owner) > 1 and owner[1]
        if route.watch.namespace in (None, namespace)
    ]


def _referrers(writer: Writer) -> list[tuple[Route, Lookup]]:
    naming = Naming(writer.guard.route.wakes_by, writer.event.namespace, writer.event.name)
    return [(route, Lookup(naming=naming)) for route in writer.bound.handlers_of_objects()]
