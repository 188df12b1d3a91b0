"""What `reactor.owns` and `reactor.follows` do with an event: wake the objects that it concerns."""

import asyncio
import itertools

from bus.api.arguments import is_on_the_bus
from bus.ctx.pipeline import Pipeline
from bus.model import applied
from bus.model.declarations import Route
from bus.model.effects import ListCached, SendWake
from bus.model.kinds import ANY
from bus.model.objects import Object, Ref
from bus.model.outcomes import NOBODY_TO_WAKE, Outcome, Result
from bus.model.references import Lookup, Naming, controller_of
from bus.process.queueing import waiting_for_turn

_NAMED = 5
_WOKEN_AT_ONCE = 32


async def pass_on(pipeline: Pipeline, changed: Object) -> Result:
    """An object that has yet to reach the bus needs no wake, since it is handled when it does."""
    is_child = pipeline.route.wakes_owner
    whose = "its child" if is_child else "the followed"
    cause = f"{whose} {pipeline.subject} {'was deleted' if pipeline.event.deleted else 'changed'}"
    # However many there are, this is our own work, which must not spend the deadline (P12).
    with waiting_for_turn():
        concerned = await _find(pipeline, _owner(pipeline, changed) if is_child else _referrers(pipeline))
        wakes = (SendWake(routes, ref, uid, cause) for (ref, uid), routes in concerned.items())
        while batch := list(itertools.islice(wakes, _WOKEN_AT_ONCE)):
            await asyncio.gather(*map(pipeline.perform, batch))
    woken = list(dict.fromkeys(ref for ref, _ in concerned))
    more = f" and {len(woken) - _NAMED} more" if len(woken) > _NAMED else ""
    names = ", ".join(map(str, woken[:_NAMED]))
    return Result(Outcome.DONE, explanation=f"woke {names}{more}" if woken else NOBODY_TO_WAKE)


async def _find(
    pipeline: Pipeline, lookups: list[tuple[Route, Lookup]]
) -> dict[tuple[Ref, str | None], tuple[Route, ...]]:
    """The handlers to wake, by object and uid."""
    found: dict[tuple[Ref, str | None], tuple[Route, ...]] = {}
    for route, lookup in lookups:
        assert route.watch
        for obj in await pipeline.perform(ListCached(route.watch, lookup, pipeline.began, identities=True)):
            if route not in (routes := found.get(key := (Ref.of(obj), obj["metadata"].get("uid")), ())):
                found[key] = (*routes, route)
    return found


def _owner(pipeline: Pipeline, child: Object) -> list[tuple[Route, Lookup]]:
    """By name and not by uid: a successor of the owner may be waiting for this child to go."""
    noted = str((child["metadata"].get("annotations") or {}).get(applied.OWNER_ANNOTATION, ""))
    owners = {tuple(noted.split("/", 1))}
    if controller := controller_of(child):
        owners.add((str(controller.get("kind")), str(controller.get("name"))))
    namespace = pipeline.event.namespace
    return [
        (route, Lookup(namespace, owner[1]))
        for route in pipeline.bound.handlers_of_objects()
        for owner in sorted(owners)
        if route.watch and route.watch.kind in (owner[0], ANY) and len(owner) > 1 and owner[1]
        if route.watch.namespace in (None, namespace)
    ]


def _referrers(pipeline: Pipeline) -> list[tuple[Route, Lookup]]:
    return [
        (route, Lookup(naming=Naming(path, pipeline.event.namespace, pipeline.event.name)))
        for route in pipeline.bound.handlers_of_objects()
        for path in pipeline.route.wakes_by.split()
        if route.watch and is_on_the_bus(route.watch, path)
    ]
