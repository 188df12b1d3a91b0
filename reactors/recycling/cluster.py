"""The live reads of recycling."""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import Any

from bus import Context, Forbidden
from reactors.recycling import objects
from reactors.recycling.objects import Object
from reactors.recycling.survey import Survey

_APPS = f"{objects.PROXIED_APP}=true"


async def take_survey(ctx: Context[Any], namespace: str) -> Survey | None:
    """None if the ShinyProxy is gone or going, and Kubernetes removes all that it owns."""
    replica_sets = await ctx.list("apps/v1", "ReplicaSet", namespace, labels=objects.HASH)
    config_maps = await ctx.list("v1", "ConfigMap", namespace, labels=objects.HASH)
    pods = await ctx.list("v1", "Pod", namespace, labels=f"{objects.HASH},{objects.PROXIED_APP}!=true")
    services = await ctx.list("v1", "Service", namespace)
    # Read last: the operator lists an instance before it creates it, so a new one cannot look like a leak.
    resource = await ctx.live()
    if resource is None or objects.terminating(resource):
        return None
    # Parsing a pile of large configurations takes seconds, in which the lease must still be renewed.
    return await asyncio.to_thread(Survey, resource, replica_sets, config_maps, services, pods)


async def list_apps(ctx: Context[Any], namespaces: Iterable[str]) -> dict[str, list[Object]]:
    """A namespace that may not be listed is left out, which is not the same as empty."""
    found = {}
    for namespace in sorted(namespaces):
        with contextlib.suppress(Forbidden):
            found[namespace] = await ctx.list("v1", "Pod", namespace, labels=_APPS)
    return found


async def apps_anywhere(ctx: Context[Any]) -> list[Object]:
    """The app pods of the whole cluster, or none if the role covers only some namespaces."""
    try:
        return await ctx.list("v1", "Pod", labels=_APPS)
    except Forbidden:
        return []


async def config_map_users(ctx: Context[Any], namespace: str) -> dict[str, list[Object]]:
    """The pods and ReplicaSets that refer to each ConfigMap, whoever owns them."""
    users: dict[str, list[Object]] = {}
    for api_version, kind in (("v1", "Pod"), ("apps/v1", "ReplicaSet")):
        for workload in await ctx.list(api_version, kind, namespace):
            for name in objects.config_maps_used(workload):
                users.setdefault(name, []).append(workload)
    return users
