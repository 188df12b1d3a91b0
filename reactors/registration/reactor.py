"""Keeps a valid proxy registration in one ConfigMap, or says there why it cannot."""

import contextlib
import itertools

from bus import Again, Conflict, Event, Reactor, Refused
from reactors.registration import pacing, unpublished
from reactors.registration.discovery import Ctx, choose_proxy
from reactors.registration.exchange import register
from reactors.registration.problems import Problem
from reactors.registration.record import RENEW, Endpoint, Object, Record, status_patch
from reactors.registration.settings import RegistrationSettings, variable
from reactors.registration.urls import is_base_url

_WRITE_TRIES = 5

reactor = Reactor("registration", settings=RegistrationSettings)
_namespace, _name = reactor.settings.target.split("/")
reactor.writes("v1", "ConfigMap", "update", namespace=_namespace, name=_name)
reactor.writes("v1", "Event", "create", namespace=_namespace)
if not reactor.settings.zone:
    reactor.reads("v1", "Node", "list")


@reactor.on("v1", "ConfigMap", namespace=_namespace, fields=f"metadata.name={_name}", only=[])
async def keep_registered(event: Event, ctx: Ctx) -> Again | None:
    live = await ctx.live()
    if live is None or live["metadata"].get("deletionTimestamp"):
        return None
    if Record.of(live).is_settled(ctx.settings.mode):
        await _keep(live, ctx)
        return None
    if wait := await pacing.wait_after_own_write(live, ctx):
        return Again(after=wait)
    try:
        endpoint = await _obtain(live, ctx)
    except Problem as problem:
        ctx.explain(str(problem))
        written = await ctx.update(live, status_patch(str(problem)))
        wait = await pacing.next_wait(problem, live, written, ctx)
        # A policy against Events must not end the tries in a dead letter; the status says the same.
        with contextlib.suppress(Refused):
            await ctx.report(live, problem.reason, problem.message, warning=True)
        return Again(after=wait)
    if endpoint:
        await _publish(endpoint, live, ctx)
    return None


async def _keep(config_map: Object, ctx: Ctx) -> None:
    ctx.explain("the record is valid, and is kept")
    await unpublished.forget(ctx)
    if Record.of(config_map).shows_a_problem:
        await ctx.update(config_map, status_patch(None))


async def _obtain(config_map: Object, ctx: Ctx) -> Endpoint | None:
    _check_settings(ctx.settings)
    if config_map.get("immutable"):
        raise Problem("Immutable", "The ConfigMap is immutable. Create it again without that field.")
    if endpoint := await unpublished.find(config_map, ctx):
        ctx.explain("using the registration that could not be written before")
        return endpoint
    proxy = await choose_proxy(ctx)
    if ctx.settings.mode == "select":
        return Endpoint(
            "Selected", f"The agent is to register with the proxy in {proxy.location}.", proxy.url
        )
    ctx.explain(f"registering with the proxy in {proxy.location}")
    if endpoint := await register(proxy, ctx):
        await unpublished.keep(endpoint, config_map, ctx)
    return endpoint


def _check_settings(settings: RegistrationSettings) -> None:
    needed = ("config", "metadata_url") if settings.mode == "register" else ("config",)
    if missing := [variable(name) for name in needed if not getattr(settings, name)]:
        raise Problem(
            "NotConfigured", f"Set {' and '.join(missing)}. The GKE overlay has Google's addresses."
        )
    if "metadata_url" in needed and not is_base_url(settings.metadata_url):
        raise Problem("BadSetting", f"{variable('metadata_url')} must be a plain http or https URL.")


async def _publish(endpoint: Endpoint, config_map: Object, ctx: Ctx) -> None:
    """Meets a conflict here, because the store may have had no room to keep the registration."""
    for tries in itertools.count(1):
        record = Record.of(config_map)
        if record.is_settled(ctx.settings.mode):
            return await _keep(config_map, ctx)
        reason = f"{RENEW} asks to replace {record.hostname}" if record.complete else None
        try:
            await ctx.update(config_map, record.patch_to(endpoint), destructive=reason)
            break
        except Conflict:
            if tries == _WRITE_TRIES or (fresh := await ctx.live()) is None:
                raise
            config_map = fresh
    ctx.explain(f"{endpoint.reason}: {endpoint.message}")
    await ctx.report(config_map, endpoint.reason, endpoint.message)
    await unpublished.forget(ctx)
    return None
