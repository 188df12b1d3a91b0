"""The objects that still carry the finalizers of a retired reactor, or former ones, and taking those off."""

import contextlib
from collections.abc import Sequence

from bus.admin.lookup import declarations
from bus.kube.client import Kube
from bus.kube.errors import NotFound
from bus.model import former_finalizers
from bus.model.applied import manager_of
from bus.model.declarations import Declaration, Route, Watch
from bus.model.errors import ApiError, Conflict, UserError
from bus.model.objects import Object, Ref, finalizers_of
from bus.model.text import counted
from bus.preflight.cluster_identity import check_cluster
from bus.store.index import found_in
from bus.store.streams import Store

_NAMED = 3
_TRIES = 10


def _finalizers(declaration: Declaration) -> dict[Watch, set[str]]:
    """A dry run has put none on, and those that it names belong to the armed reactor."""
    found: dict[Watch, set[str]] = {}
    for route in () if declaration.dry_run else declaration.routes:
        if route.watch and (names := {route.finalizer, *route.former_finalizers, route.releases} - {""}):
            found.setdefault(route.watch, set()).update(names)
    return found


async def require_none_left(store: Store, declaration: Declaration, *, has_bridge: bool) -> None:
    """Raises UserError unless the bus is current and shows no such object."""
    if not (watched := _finalizers(declaration)):
        return
    names = ", ".join(sorted(set[str]().union(*watched.values())))
    way_out = "`--release` takes it off with your kubeconfig, without any clean-up"
    leader = (await store.control.leader.read()).value
    uncompared = leader.uncompared if leader and has_bridge else None
    if uncompared is None or {watch.id for watch in watched} & set(uncompared):
        raise UserError(
            f"no bridge is watching the objects that may carry the finalizer {names}. Start one, or {way_out}"
        )
    left: dict[Ref, None] = {}
    by_id, last = {watch.id: ours for watch, ours in watched.items()}, await store.events.last_sequence()
    async for key, message in store.events.since(by_id, 1, last):
        found = found_in(message)
        if found and (found.is_reference or by_id[key.source] & set(finalizers_of(found.object))):
            left[Ref.of(found.object)] = None
    if left:
        some = ", ".join(map(str, list(left)[:_NAMED])) + ", ..." * (len(left) > _NAMED)
        carrying, them = (
            counted(len(left), "object carries", "objects carry"),
            "them" if len(left) > 1 else "it",
        )
        raise UserError(
            f"{carrying} the finalizer {names}, and could never be deleted: {some}. "
            f"Delete {them} while {declaration.name} runs, or {way_out}"
        )


async def release(store: Store, declaration: Declaration) -> list[Ref]:
    """Of every finalizer that the reactor has ever used. Returns the objects that it changed."""
    found = (await store.control.registration(declaration.instance).read()).value
    watched, former = _finalizers(declaration), found.former_finalizers if found else ()
    places = [*watched.items(), *((each.watch, {each.name}) for each in former if each.is_freed)]
    served = await _routes_of_others(store, declaration)
    return await _release(store, declaration, places, served, f"{declaration.name} is not forgotten")


async def release_former(store: Store, reactor: str) -> list[Ref]:
    """Of the finalizers for which the reactor has no clean-up any more. It may be running."""
    await declarations(store, reactor)
    document = store.control.registration(reactor)
    found = (await document.read()).value
    if not found or not (former := [each for each in found.former_finalizers if not each.is_freed]):
        raise UserError(
            f"{reactor} has no former finalizer left to release; `forget --release` is for its own"
        )
    served = (*found.declaration.routes, *await _routes_of_others(store, found.declaration))
    places = [(each.watch, {each.name}) for each in former]
    released = await _release(store, found.declaration, places, served, "some may still carry a finalizer")
    while (reading := await document.read()).value:
        with contextlib.suppress(Conflict):
            await document.write(former_finalizers.freed(reading.value, former), replaces=reading.revision)
            break
    return released


async def _routes_of_others(store: Store, declaration: Declaration) -> list[Route]:
    others = (
        each for each in await declarations(store) if each.name != declaration.name and not each.dry_run
    )
    return [route for each in others for route in each.routes]


async def _release(
    store: Store,
    declaration: Declaration,
    places: Sequence[tuple[Watch, set[str]]],
    served: Sequence[Route],
    consequence: str,
) -> list[Ref]:
    """Goes by the cluster, not the bus. A finalizer stays on if a route of `served` cleans up for it."""
    if not places:
        return []
    kube, released = Kube(store.settings, manager_of(declaration.name)), []
    try:
        await check_cluster(store, kube)
        for watch, names in places:
            # Removing a CRD waits for its objects, so a kind that is not served has none.
            with contextlib.suppress(NotFound):
                listing = Watch(watch.api_version, watch.kind, watch.namespace, only=())
                for obj in await kube.list(listing, None):
                    ref, carried = Ref.of(obj), names.intersection(finalizers_of(obj))
                    ours = {
                        name
                        for name in carried
                        if not former_finalizers.has_clean_up(served, name, ref.namespace, watch)
                    }
                    if await _take_off(kube, obj, ours):
                        released.append(ref)
    except ApiError as error:
        raise UserError(f"cannot release the objects, so {consequence}: {error}") from error
    finally:
        await kube.transport.close()
    return list(dict.fromkeys(released))


async def _take_off(kube: Kube, obj: Object, ours: set[str]) -> bool:
    live: Object | None = obj
    for _ in range(_TRIES):
        if not live or not ours & set(finalizers_of(live)):
            return False
        others = [name for name in finalizers_of(live) if name not in ours]
        with contextlib.suppress(Conflict):
            await kube.patch(live, {"metadata": {"finalizers": others or None}}, status=False)
            return True
        live = await kube.get(Ref.of(obj))
    raise Conflict(f"{Ref.of(obj)} keeps changing")
