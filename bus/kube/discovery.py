"""Every kind that the cluster serves, from aggregated discovery: two requests, however many groups it has."""

from typing import NamedTuple

from bus.kube.transport import Transport
from bus.model.declarations import ServedKind
from bus.model.errors import Refused

_ACCEPT = ",".join(
    f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList"
    for version in ("v2", "v2beta1")
)


class Discovery(NamedTuple):
    kinds: list[ServedKind]
    """Each version of each kind that can be watched, the preferred first."""
    unknown: set[str]
    """The groups of aggregated APIs that are down."""


async def discover(transport: Transport) -> Discovery:
    found = Discovery([], set())
    for path in ("/api", "/apis"):
        listed = await transport.call("GET", path, accept=f"{_ACCEPT},application/json")
        if listed.get("kind") != "APIGroupDiscoveryList":
            raise Refused("watching any kind needs the aggregated discovery of Kubernetes 1.27 or later")
        for group in listed.get("items") or ():
            name = group["metadata"].get("name", "")
            for version in group.get("versions") or ():
                if version.get("freshness") == "Stale":
                    found.unknown.add(name)
                    continue
                api_version = f"{name}/{version['version']}".removeprefix("/")
                found.kinds.extend(
                    ServedKind(api_version, each["responseKind"]["kind"], each["scope"] == "Namespaced")
                    for each in version.get("resources") or ()
                    if {"list", "watch"} <= set(each.get("verbs") or ())
                )
    return found
