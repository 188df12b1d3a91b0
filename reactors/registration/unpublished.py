"""Keeps a registration until the ConfigMap takes it, so that a refused write does not cause another.

It holds only what is about to be published in the ConfigMap, and never a token.
"""

import contextlib
import dataclasses
import hashlib

from bus import ApiError
from reactors.registration.discovery import Ctx
from reactors.registration.record import RENEW, Endpoint, Object, Record

_KEY = "unpublished"
# Nothing says how long Google keeps an endpoint that no agent uses.
_KEPT = 86400


async def find(config_map: Object, ctx: Ctx) -> Endpoint | None:
    entry = await ctx.state.get(_KEY)
    if entry and entry.value["purpose"] == _purpose(config_map, ctx):
        return Endpoint(**entry.value["endpoint"])
    return None


async def keep(endpoint: Endpoint, config_map: Object, ctx: Ctx) -> None:
    """A full or absent store must not stop the write, or it would cause the very repeat that this avoids."""
    value = {"purpose": _purpose(config_map, ctx), "endpoint": dataclasses.asdict(endpoint)}
    with contextlib.suppress(ApiError):
        await ctx.state.set(_KEY, value, replaces=await ctx.state.get(_KEY), ttl=_KEPT)


async def forget(ctx: Ctx) -> None:
    if entry := await ctx.state.get(_KEY):
        await ctx.state.delete(entry)


def _purpose(config_map: Object, ctx: Ctx) -> str:
    """Other settings may rule out its region, and another renewal asks for a newer registration."""
    renewal = Record.of(config_map).annotations.get(RENEW, "")
    parts = f"{config_map['metadata']['uid']}/{ctx.settings.digest()}/{renewal}"
    return hashlib.sha256(parts.encode()).hexdigest()
