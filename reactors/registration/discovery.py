"""Finds the zone, reads the list of proxies, and chooses the first that is healthy."""

import asyncio
from pathlib import Path

from bus import Context, Forbidden, HttpError
from reactors.registration.problems import Outage, Problem
from reactors.registration.selection import Proxy, candidates, parse_listing, region_of
from reactors.registration.settings import RegistrationSettings, variable
from reactors.registration.urls import is_base_url, is_protected

Ctx = Context[RegistrationSettings]

_ZONE_LABELS = ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone")
_NODES_READ = 100
_MAX_CONFIG_BYTES = 1 << 20
_HEALTHY = 307
_TRIES_OF_THE_PREFERRED = 3


async def choose_proxy(ctx: Ctx) -> Proxy:
    region = await _own_region(ctx)
    listed = candidates(parse_listing(await _read_config(ctx)), region, ctx.settings.fallback)
    usable = [proxy for proxy in listed if is_base_url(proxy.url) and is_protected(proxy.url)]
    if not usable:
        raise Outage("BadConfig", f"{variable('config')} lists no plain https URL that serves {region}.")

    preferred, *others = usable
    # The choice is permanent, so one lost request must not send the traffic elsewhere.
    for tries in range(_TRIES_OF_THE_PREFERRED):
        await asyncio.sleep(ctx.settings.timeout / 5 if tries else 0)
        if (fault := await _probe(preferred, ctx)) is None:
            return preferred
    # Together, so that many silent proxies cannot outlast the handler's deadline.
    faults = await asyncio.gather(*(_probe(proxy, ctx) for proxy in others))
    if healthy := [proxy for proxy, its_fault in zip(others, faults, strict=True) if its_fault is None]:
        ctx.log.warning("passing over the preferred proxy", location=preferred.location, cause=fault)
        return healthy[0]
    first = f"The first of {len(usable)}, in {preferred.location}: {fault}."
    raise Outage("NoHealthyProxy", f"No proxy that serves {region} is healthy. {first}")


async def _probe(proxy: Proxy, ctx: Ctx) -> str | None:
    """What is wrong with the proxy, if anything."""
    try:
        reply = await ctx.http("HEAD", proxy.url, timeout=ctx.settings.timeout)
    except HttpError as error:
        return str(error)
    return None if reply.status == _HEALTHY else f"it answered {reply.status}, not {_HEALTHY}"


async def _own_region(ctx: Ctx) -> str:
    if zone := ctx.settings.zone:
        if region := region_of(zone):
            return region
        raise Problem(
            "BadSetting", f"{variable('zone')}={zone} is not a Google Cloud zone such as us-east1-b."
        )
    for label in _ZONE_LABELS:
        try:
            nodes = await ctx.list("v1", "Node", labels=label, limit=_NODES_READ)
        except Forbidden as error:
            message = f"The reactor may not list Nodes. Allow that, or set {variable('zone')}."
            raise Outage("ZoneUnknown", message) from error
        for node in nodes:
            on_gce = (node.get("spec") or {}).get("providerID", "").startswith("gce://")
            if on_gce and (region := region_of(node["metadata"]["labels"][label])):
                return region
    raise Problem(
        "NotOnGoogleCloud",
        "No Node has a gce:// providerID and a zone label. The proxy needs Google Cloud; "
        f"if this cluster runs there, set {variable('zone')}.",
    )


async def _read_config(ctx: Ctx) -> bytes:
    source = ctx.settings.config.removeprefix("file://")
    try:
        if "://" not in source:
            return await asyncio.to_thread(_read_file, source)
        if not is_protected(source):
            raise Problem("BadSetting", f"{variable('config')} must be a file or a plain https URL.")
        reply = await ctx.http("GET", source, timeout=ctx.settings.timeout, max_bytes=_MAX_CONFIG_BYTES)
    except (OSError, HttpError) as error:
        raise Outage("ConfigUnavailable", f"Cannot read {variable('config')}: {error}.") from error
    if reply.status != 200:
        raise Outage("ConfigUnavailable", f"Cannot read {variable('config')}: it answered {reply.status}.")
    return reply.body


def _read_file(path: str) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(_MAX_CONFIG_BYTES)
