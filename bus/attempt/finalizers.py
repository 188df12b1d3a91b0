"""Finalizers: on before any handler runs, and off only when the clean-up has returned.

A clean-up is a handler of its own, with its own lease. It must still never overlap another handler of the
object, which could make again what it has just removed. So each other handler reads the object after it has
taken its lease, and does not run once the deletion has begun; and the clean-up, having seen the deletion,
waits until none of them holds a lease.
"""

from collections.abc import Awaitable, Callable, Collection

from bus.ctx.cluster import Cluster
from bus.ctx.pipeline import Pipeline
from bus.model import former_finalizers
from bus.model.declarations import Route
from bus.model.effects import GetRecord, PatchFinalizers
from bus.model.errors import Conflict, Forbidden, Held
from bus.model.objects import Object, finalizers_of, is_deleting
from bus.model.outcomes import Outcome, Result
from bus.model.sources import Scheduled, Watched

GONE = "it is gone, and its deletion follows"
_TRIES_TO_RELEASE = 5


async def protect(cluster: Cluster, routes: list[Route]) -> str:
    """Adds those that are missing, and takes off their former names. Returns why no handler may run."""
    if not (live := await cluster.read_own()):
        return GONE
    if is_deleting(live):
        return "it is being deleted, so only its clean-up runs"
    former = {name for route in routes for name in route.former_finalizers}
    kept = [name for name in finalizers_of(live) if name not in former]
    wanted = [*kept, *(route.finalizer for route in routes if route.finalizer not in kept)]
    if wanted != list(finalizers_of(live)):
        live = await _set(cluster, live, wanted)
    cluster.keep_for_handler(live)
    return ""


async def finalize(
    cluster: Cluster, seen: Object, fit: Callable[[], object], clean_up: Callable[[], Awaitable[Result]]
) -> Result:
    """One attempt of a clean-up's route. `fit` raises Reject if the clean-up could not read this object."""
    pipeline = cluster.pipeline
    route = pipeline.route
    names = {route.finalizer, *route.former_finalizers}
    if pipeline.event.deleted:
        return Result(Outcome.DONE)
    if not is_deleting(seen):
        if names.intersection(finalizers_of(seen)) - {route.finalizer}:
            return Result(Outcome.DONE, explanation=await protect(cluster, [route]))
        if route.finalizer not in finalizers_of(seen) and await _is_left_to_us(pipeline):
            fit()
            return Result(Outcome.DONE, explanation=await protect(cluster, [route]))
        return Result(Outcome.DONE)
    live = await cluster.read_own() if names.intersection(finalizers_of(seen)) else None
    if not live or not is_deleting(live) or names.isdisjoint(finalizers_of(live)):
        return Result(Outcome.DONE)
    await cluster.original(live)
    await _require_no_other_handler(pipeline)
    fit()
    cluster.keep_for_handler(live)
    # A clean-up may have gone on past a write that waits for a person.
    if (result := await clean_up()).outcome == Outcome.DONE and not pipeline.unapproved:
        await _release(cluster, pipeline.reads.latest(live), names)
    return result


async def release_former(cluster: Cluster, seen: Object) -> Result:
    """One attempt of the route that takes off a finalizer which the reactor no longer declares."""
    pipeline = cluster.pipeline
    route, bound, namespace = pipeline.route, pipeline.bound, pipeline.event.namespace
    assert route.watch
    name, routes = route.releases, bound.finalizers_of_kind(pipeline.own_ref)
    is_carried = name in finalizers_of(seen) and not pipeline.event.deleted
    if not is_carried or former_finalizers.has_clean_up(routes, name, namespace, route.watch):
        return Result(Outcome.DONE)
    way_out = f"`kubereactor release {bound.name}` takes it off with your kubeconfig"
    if namespace and bound.core.namespaces and namespace not in bound.core.namespaces:
        # Another install may have taken the namespace over, and the finalizer with it.
        raise Held(f"the finalizer {name} is left on objects outside KUBEREACTOR_NAMESPACES: {way_out}")
    try:
        await _release(cluster, await cluster.read_own(), {name})
    except Forbidden as error:
        cause = f"its role no longer lets it take off its former finalizer {name}: {way_out}"
        raise Forbidden(cause, status=error.status, reason=error.reason) from error
    return Result(Outcome.DONE, explanation=f"took off the finalizer {name}, which it no longer declares")


async def _is_left_to_us(pipeline: Pipeline) -> bool:
    """Whether the object should have the finalizer, and no handler is about to add it."""
    if not pipeline.bound.handles_kind(pipeline.own_ref):
        return True
    # A handler that has yet to run adds it, and one that has no record does not select the object.
    for route in pipeline.bound.handlers_of_kind(pipeline.own_ref):
        record = await pipeline.perform(GetRecord(route, pipeline.record_tail))
        if record and record.outcome and not record.gone:
            return True
    return False


async def _require_no_other_handler(pipeline: Pipeline) -> None:
    for route in pipeline.bound.routes_of_kind(pipeline.own_ref):
        if not isinstance(route.source, Watched | Scheduled):
            continue
        record = await pipeline.perform(GetRecord(route, pipeline.record_tail))
        if record and record.holder:
            pause = pipeline.bound.core.heartbeat
            raise Held(f"the clean-up waits for the handler {route.handler} to end", retry_after=pause)
        if record and (pause := record.command_until - pipeline.backend.now()) > 0:
            cause = f"the clean-up waits, since {route.handler}'s command may still be running"
            raise Held(cause, retry_after=pause)


async def _release(cluster: Cluster, live: Object | None, names: Collection[str]) -> None:
    """A conflict is settled here if it can be, so that the clean-up need not run again."""
    for tries_left in reversed(range(_TRIES_TO_RELEASE)):
        if not live:
            return
        try:
            await _set(cluster, live, [each for each in finalizers_of(live) if each not in names])
            return
        except Conflict:
            if not tries_left:
                raise
            live = await cluster.read_own()


async def _set(cluster: Cluster, live: Object, names: list[str]) -> Object:
    patch = {"metadata": {"finalizers": names or None}}
    return await cluster.patch(PatchFinalizers(await cluster.original(live), patch))
