"""Removes obsolete ShinyProxy instances. Whenever the evidence is incomplete, it keeps and reports."""

from bus import Again, Context, Event, Reactor
from reactors.recycling import cluster, objects
from reactors.recycling.lingering import of_realms
from reactors.recycling.memory import Store
from reactors.recycling.settings import RecyclingSettings
from reactors.recycling.sweep import Sweep

# Only v1 keeps an entry's revision in a status write.
API_VERSION = "openanalytics.eu/v1"

reactor = Reactor("recycling", settings=RecyclingSettings)
reactor.reads("apps/v1", "ReplicaSet", "list")
reactor.reads("v1", "ConfigMap", "list")
reactor.reads("v1", "Pod", "list")
reactor.reads("v1", "Service", "list")
reactor.writes(API_VERSION, "ShinyProxy", "status")
reactor.writes("apps/v1", "ReplicaSet", "delete")
reactor.writes("v1", "ConfigMap", "delete")
reactor.writes("v1", "Event", "create")


@reactor.on(API_VERSION, "ShinyProxy", only=[], namespaced=True)
async def recycle(event: Event, ctx: Context[RecyclingSettings]) -> Again | None:
    store = await Store.open(ctx, event.uid)
    if event.deleted:
        return await _report_abandoned_apps(event, ctx, store)
    survey = await cluster.take_survey(ctx, event.namespace or "default")
    if survey is None:
        ctx.explain("It is being deleted, and Kubernetes removes its instances.")
        return None
    return Again(after=await Sweep(ctx, survey, store).run())


async def _report_abandoned_apps(event: Event, ctx: Context[RecyclingSettings], store: Store) -> Again | None:
    """App pods have no owner, so they outlast their ShinyProxy. With it gone, the Event goes on the pod."""
    memory, now = store.memory, ctx.now().timestamp()
    if not memory.realms:
        await store.forget()
        return None
    memory.deleted_at = memory.deleted_at or now
    # Servers that shut down may yet stop their apps.
    if (remaining := memory.deleted_at + ctx.settings.wait - now) > 0:
        await store.save()
        return Again(after=remaining)
    if not await ctx.get(API_VERSION, "ShinyProxy", event.name, event.namespace):
        message = f"ShinyProxy {event.namespace}/{event.name} is gone. Delete this app once it is not needed."
        namespaces = {event.namespace or "default", *memory.apps_seen_on}
        for pods in (await cluster.list_apps(ctx, namespaces)).values():
            for pod in of_realms(pods, memory.realms):
                if not objects.terminating(pod) and not objects.ignored(pod):
                    await ctx.report(pod, "AppsLingering", message, warning=True)
    await store.forget()
    return None
