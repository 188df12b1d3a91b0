"""Changing what reactors do: another look, a pause, or retirement."""

import collections

import msgspec

from bus.admin.lookup import declarations, kind_named, split_path, title
from bus.model import envelope
from bus.model.declarations import Watch
from bus.model.errors import UserError
from bus.model.keys import token
from bus.model.stored import Flag, Wake
from bus.store import presence
from bus.store.streams import Store


async def trigger(
    store: Store, kind: str | None, path: str | None, to: str | None
) -> collections.Counter[str]:
    """Returns how many objects each reactor will look at."""
    found, woken = await declarations(store, to), collections.Counter[str]()
    kind = kind and kind_named(kind, found)
    routes = [
        (declaration, route, route.watch)
        for declaration in found
        for route in declaration.routes
        if route.watch and kind in (None, route.watch.kind)
    ]
    if kind and not routes:
        raise UserError(f"{to} does not watch {kind}" if to else f"no reactor watches {kind}")
    for declaration, route, watch in routes:
        for key in (
            await store.object_keys(watch, *split_path(path)) if path else await _present(store, watch)
        ):
            await store.wake(f"{declaration.instance}.{route.id}.{key}", Wake())
            woken[title(declaration.name, declaration.dry_run)] += 1
    if path and not woken:
        raise UserError(f"{kind} {path} is not on the bus: check NAMESPACE/NAME and the reactor's selectors")
    return woken


async def _present(store: Store, watch: Watch) -> set[str]:
    return {
        message.key.partition(".")[2]
        async for message in store.events.scan(f"{watch.id}.>", headers_only=True)
        if message.event_header.startswith(envelope.CHANGED)
    }


async def set_paused(store: Store, reactor: str, paused: bool) -> None:
    if paused or not await store.is_paused(token(reactor)):
        await declarations(store, reactor)
    await store.control.put(f"paused.{reactor}", msgspec.json.encode(Flag(value="paused" if paused else "")))


async def forget(store: Store, reactor: str, only_dry_run: bool) -> None:
    instances = [
        each.instance for each in await declarations(store, reactor) if each.dry_run or not only_dry_run
    ]
    if not instances:
        raise UserError(f"{reactor} has no dry run on this bus")
    if running := [each.process for each in await presence.ping(store) if each.instance in instances]:
        raise UserError(f"{reactor} is still running as {', '.join(running)}; stop it first")
    for instance in instances:
        await store.forget(instance)
