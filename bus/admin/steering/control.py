"""Changing what reactors do: another run, a pause, or retirement."""

import asyncio
import collections
import contextlib
import time

from bus.admin import instances, wakes
from bus.admin.lookup import OnProgress, declarations, find_kind, find_target, unobserved
from bus.admin.steering import finalizers
from bus.model import keys
from bus.model.errors import ApiError, UserError
from bus.model.keys import ObjectKey, RecordKey
from bus.model.messages import ProcessState
from bus.model.objects import Ref
from bus.model.sources import Relay
from bus.model.stored import Wake
from bus.model.text import object_title, title
from bus.rpc import presence
from bus.store import deploying
from bus.store.streams import Store


async def trigger(
    store: Store,
    word: str | None,
    path: str | None,
    to: str | None,
    namespace: str | None = None,
    on_progress: OnProgress = unobserved,
    *,
    of_dry_run: bool | None = None,
) -> collections.Counter[str]:
    """Wakes one object, every object of a kind, or all. Returns how many each reactor will look at."""
    found, woken = await instances.meant(store, to, of_dry_run), collections.Counter[str]()
    target = await find_target(store, word, path, namespace) if word and path else None
    kind = target.kind if target else await find_kind(store, word) if word else None
    routes = [
        (declaration, route, watch)
        for declaration in found
        for route in declaration.routes
        if (watch := route.source.changes_of)
        # Without a kind every handled object is woken anyway, and need not be once more for each child.
        if (kind.is_watched_by(watch) if kind else not isinstance(route.source, Relay))
    ]
    if kind and not routes:
        raise UserError(f"{to} does not watch {kind.name}" if to else f"no reactor watches {kind.name}")
    instances.require_one_each({(each.name, each.dry_run) for each, _, _ in routes})
    chosen = []
    for declaration, route, watch in routes:
        if target:
            objects = list(await store.events.of_name(watch, target.namespace, target.name))
        else:
            objects = await store.events.present(watch.id)
        for key in objects:
            if target or namespace in (None, ObjectKey.parse(key.tail).namespace):
                chosen.append(RecordKey(declaration.instance, route.id, key.tail))
                woken[title(declaration.name, declaration.dry_run)] += 1
    if target and not woken:
        shown = object_title(target.kind.name, target.namespace, target.name)
        raise UserError(f"{shown} is not on the bus: check NAMESPACE/NAME and the reactor's selectors")
    await wakes.send(store, chosen, Wake(cause="a person triggered it"), on_progress)
    return woken


async def set_paused(store: Store, reactor: str, paused: bool, of_dry_run: bool | None = None) -> None:
    """A pause holds both instances unless one is named. A resume must name one if both are on the bus.

    A pause returns once the replicas have stopped starting work.
    """

    async def check_and_set() -> None:
        found = [each for each in await declarations(store) if each.name == reactor]
        # The pause of a reactor that has been forgotten can still be lifted.
        if (
            found
            or paused
            or not any([await store.control.is_paused(reactor, each) for each in (False, True)])
        ):
            found = await instances.meant(store, reactor, of_dry_run)
        if not paused:
            instances.require_one_each({(each.name, each.dry_run) for each in found})
        await store.control.set_paused(reactor, paused, of_dry_run)

    # A full cluster does not even answer reads.
    await store.reserve.with_room(check_and_set, for_a_command=True)
    if paused:
        modes = (False, True) if of_dry_run is None else (of_dry_run,)
        await _wait_until_replicas_stop(store, [keys.instance_name(reactor, each) for each in modes])


async def _wait_until_replicas_stop(store: Store, names: list[str]) -> None:
    """Each notices a pause at its next heartbeat, and leaves the roster when it starts no more work.

    One that has died or lost NATS never leaves it, but starts no work either.
    """
    with contextlib.suppress(TimeoutError, ApiError):
        async with asyncio.timeout(store.settings.lease):
            for roster in map(store.control.replicas, names):
                while (working := (await roster.read()).value) and working.beats:  # noqa: ASYNC110
                    await asyncio.sleep(store.settings.heartbeat / 10)


async def forget(store: Store, reactor: str, only_dry_run: bool, release: bool = False) -> list[Ref]:
    """Returns the objects that it released from the reactor's finalizers."""
    found = [each for each in await declarations(store, reactor) if each.dry_run or not only_dry_run]
    if not found:
        raise UserError(f"{reactor} has no dry run on this bus")
    alive, instances = await presence.everyone(store, found), [each.instance for each in found]
    if running := [each.process for each in alive if each.instance in instances]:
        raise UserError(f"{reactor} is still running as {', '.join(running)}; stop it first")
    released = []
    for declaration in found:
        if release:
            released += await finalizers.release(store, declaration)
        else:
            has_bridge = any(each.state == ProcessState.LEADING for each in alive)
            await finalizers.require_none_left(store, declaration, has_bridge=has_bridge)
    if only_dry_run:
        await deploying.before_forgetting_dry_run(store, reactor, time.time())
    for instance in instances:
        await store.forget(instance)
    return released
