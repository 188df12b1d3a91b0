"""Asks the cluster which of a reactor's custom kinds are namespaced."""

import asyncio
import contextlib
import itertools

from bus.api.bound import BoundReactor, Scopes
from bus.kube.client import Kube
from bus.kube.discovery import discover
from bus.model import deploys, wildcards
from bus.model.errors import ApiError
from bus.process import health
from bus.store.streams import Store
from bus.telemetry.log import log


async def discover_scopes(kube: Kube, bound: BoundReactor) -> Scopes:
    """For `bound.with_scopes`. A kind that is not served yet has None. Raises ApiError during an outage.

    It makes no request unless a namespace was chosen or named for a custom kind.
    """
    scopes: dict[tuple[str, str], bool | None] = {}
    for api_version, kinds in itertools.groupby(bound.kinds_to_discover(), key=lambda each: each[0]):
        served = await kube.served(api_version)
        scopes |= {each: served[each[1]].namespaced if each[1] in served else None for each in kinds}
    return scopes


async def with_served_kinds(kube: Kube, bound: BoundReactor) -> BoundReactor:
    """For a trial: with the routes that the bridge would register for its wildcards. Raises ApiError."""
    if not (declared := bound.declaration()).wildcards:
        return bound
    found, served = deploys.registered(declared, "", None, 0), await discover(kube.transport)
    kinds = wildcards.kinds_after(found, served.kinds, served.unknown, 0)
    return bound.as_registered(deploys.with_kinds(found, kinds, 0).declaration)


async def with_discovered_scopes(
    store: Store, kube: Kube, bound: BoundReactor, dry_run: bool
) -> BoundReactor:
    """Waits out an outage, unless the reactor is registered as it stands. Then discovery can follow later."""
    declaration = bound.declaration(dry_run)
    try:
        while True:
            try:
                return bound.with_scopes(await discover_scopes(kube, bound))
            except ApiError as error:
                if health.set_problem("discovery", str(error)):
                    log.warning("cannot ask the cluster which kinds are namespaced", cause=str(error))
            with contextlib.suppress(ApiError):
                found = (await store.control.registration(declaration.instance).read()).value
                if found and found.declaration == declaration:
                    return bound.with_scopes(dict.fromkeys(bound.kinds_to_discover()))
            await asyncio.sleep(bound.core.heartbeat)
    finally:
        health.retire("discovery")


async def wait_for_other_scopes(kube: Kube, bound: BoundReactor, every: float) -> BoundReactor:
    """Returns the reactor to run instead, once a CRD has arrived with another scope than was assumed.

    It asks only while a kind is not served, and otherwise waits until it is cancelled.
    """
    while bound.unserved_kinds:
        await asyncio.sleep(every)
        with contextlib.suppress(ApiError):
            found = await discover_scopes(kube, bound)
            if all(found[kind] is None for kind in bound.unserved_kinds):
                continue
            # A kind whose CRD is away for a while keeps its scope, and so its watch and its deletions.
            known = {kind: bound.is_namespaced(*kind) for kind in found if kind not in bound.unserved_kinds}
            rebuilt = bound.with_scopes({**found, **known})
            if rebuilt.declaration() != bound.declaration():
                return rebuilt
            bound = rebuilt
    return await asyncio.Future[BoundReactor]()
