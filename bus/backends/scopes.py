"""Asks the cluster which of a reactor's custom kinds are namespaced."""

import asyncio
import contextlib

from bus.handler.bound import BoundReactor, Scopes
from bus.kube.client import Kube
from bus.kube.errors import NotFound
from bus.model.errors import ApiError


async def discover_scopes(kube: Kube, bound: BoundReactor) -> Scopes:
    """For `bound.with_scopes`. A kind that is not served yet has None. Raises ApiError during an outage.

    It makes no request unless a namespace was chosen or named for a custom kind.
    """
    scopes: dict[tuple[str, str], bool | None] = {}
    for api_version, kind in bound.kinds_to_discover():
        try:
            scopes[api_version, kind] = (await kube.resource(api_version, kind, fresh=True)).namespaced
        except NotFound:
            scopes[api_version, kind] = None
    return scopes


async def wait_for_other_scopes(kube: Kube, bound: BoundReactor, every: float) -> BoundReactor:
    """Returns the reactor to run instead, once a CRD has arrived with another scope than was assumed.

    It asks only while a kind is not served, and otherwise waits until it is cancelled.
    """
    while bound.unserved_kinds:
        await asyncio.sleep(every)
        with contextlib.suppress(ApiError):
            rebuilt = bound.with_scopes(await discover_scopes(kube, bound))
            if rebuilt.declaration() != bound.declaration():
                return rebuilt
            bound = rebuilt
    return await asyncio.Future[BoundReactor]()
