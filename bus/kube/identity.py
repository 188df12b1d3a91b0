"""Finds the marks of a cluster with no role at all.

The server's URL and certificates are not marks: they change with the route and with rotation, and clusters
behind one gateway share them.
"""

import contextlib

from bus.kube.transport import PRIORITY_LEVEL, Transport
from bus.model.cluster import SIGNING_KEY, ClusterIdentity
from bus.model.errors import Forbidden, Refused
from bus.model.objects import at_path


async def identity_of(transport: Transport) -> ClusterIdentity:
    marks: list[str] = []
    for find in (_exempt_level, _system_namespace, _signing_keys):
        # A refusal only means one sort of mark fewer. An outage is raised: a later try will know more.
        with contextlib.suppress(Forbidden, Refused):
            marks += await find(transport)
    return ClusterIdentity(transport.server, tuple(marks))


async def _exempt_level(transport: Transport) -> list[str]:
    """Each reply names the uid of its priority level, and for a probe that is `exempt`, whoever asks."""
    uid = (await transport.headers_of("/livez")).get(PRIORITY_LEVEL)
    return [f"priority-level:{uid}"] if uid else []


async def _system_namespace(transport: Transport) -> list[str]:
    """The customary id of a cluster, for those who may read it."""
    uid = at_path(await transport.call("GET", "/api/v1/namespaces/kube-system"), "metadata.uid")
    return [f"kube-system:{uid}"] if uid else []


async def _signing_keys(transport: Transport) -> list[str]:
    """Every service account may read these, also through a proxy that drops headers."""
    keys = at_path(await transport.call("GET", "/openid/v1/jwks", accept="*/*"), "keys") or ()
    return [f"{SIGNING_KEY}:{key_id}" for key in keys if (key_id := at_path(key, "kid"))]
