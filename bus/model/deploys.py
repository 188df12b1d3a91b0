"""What a deploy inherits from the registration before it (P15). All of it is pure.

A renamed handler keeps the id of its route. So its records, receipts, dead letters and plans stay where they
are, and replicas of the old and the new name exclude each other by the same leases.
"""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bus.model import former_finalizers, wildcards
from bus.model.declarations import Declaration, Registration, RetiredRoute, Route, ServedKind, Watch
from bus.model.sources import Relay, Watched

_RETIRED_KEPT = 8 * 86400.0
"""As long as a receipt."""
_DIGESTS_KEPT = 5


def as_declared(registered: Declaration) -> Declaration:
    """Without what the registration has added."""
    routes = (
        replace(each, first_name="", former_finalizers=())
        for each in registered.routes
        if not (each.releases or each.wildcard)
    )
    return replace(registered, routes=tuple(routes), revision=0)


def is_of(found: Registration, declared: Declaration, digest: str) -> bool:
    return found.digests[-1:] in ((), (digest,)) and as_declared(found.declaration) == declared


def registered(declared: Declaration, digest: str, earlier: Registration | None, now: float) -> Registration:
    """`digest` is that of the code and settings. Schedules that are new start now."""
    if not earlier:
        since = {each.id: now for each in declared.routes if each.schedule}
        return Registration(
            declaration=declared, installed_at=now, seen_at=now, scheduled_at=since, digests=(digest,)
        )
    retired = tuple(each for each in earlier.retired if now - each.at < _RETIRED_KEPT)
    if is_of(earlier, declared, digest):
        return replace(earlier, seen_at=now, retired=retired, digests=earlier.digests or (digest,))
    before, kinds = earlier.declaration, wildcards.inherited_kinds(declared, earlier)
    wanted = (*declared.routes, *wildcards.routes_for(declared, kinds))
    routes = _with_first_names(wanted, before.routes, [each.route for each in retired])
    ids = {each.id for each in routes}
    former = () if declared.dry_run else former_finalizers.after_deploy(earlier, routes, now)
    completed = former_finalizers.routes_with(routes, former)
    # The first digest is only noted, since earlier releases stored none to compare it with.
    is_new = earlier.digests[-1:] not in ((), (digest,)) or _aliases(completed) - _aliases(before.routes)
    # The time, so that it still rises above the records' if the registration was lost.
    revision = max(before.revision + 1, int(now)) if is_new else before.revision
    retired += tuple(RetiredRoute(each, now) for each in before.routes if each.source.in_log)
    watched = {watch.id for watch in declared.watches}
    return replace(
        earlier,
        declaration=replace(declared, routes=completed, revision=revision),
        seen_at=now,
        scheduled_at={each.id: earlier.scheduled_at.get(each.id, now) for each in routes if each.schedule},
        digests=(*(each for each in earlier.digests if each != digest), digest)[-_DIGESTS_KEPT:],
        retired=tuple(each for each in retired if each.route.id not in ids),
        predecessors=_predecessors(earlier, routes, now),
        replaced={new: old for new, old in earlier.replaced.items() if new in watched},
        former_finalizers=former,
        kinds=kinds,
    )


def with_kinds(found: Registration, kinds: tuple[ServedKind, ...], now: float) -> Registration:
    """For when its wildcards stand for other kinds. The routes of those that stay keep their ids."""
    declared = as_declared(found.declaration)
    wanted = (*declared.routes, *wildcards.routes_for(declared, kinds))
    routes = _with_first_names(wanted, found.declaration.routes, [])
    completed = former_finalizers.routes_with(routes, found.former_finalizers)
    return replace(
        found,
        declaration=replace(found.declaration, routes=completed),
        predecessors=_predecessors(found, routes, now),
        kinds=kinds,
    )


def _aliases(routes: Iterable[Route]) -> set[str]:
    return {name for each in routes for name in each.former_finalizers}


def counterparts(routes: Sequence[Route], others: Sequence[Route]) -> dict[Route, Route]:
    """Pairs routes of the same source: by the handler's name, and the rest in the order of declaration."""

    def sort(route: Route) -> tuple[str, type]:
        return route.source.id, type(route.source)

    routes, others = ([each for each in group if each.source.has_code] for group in (routes, others))
    unpaired = {(sort(each), each.handler): each for each in others}
    pairs = {each: other for each in routes if (other := unpaired.pop((sort(each), each.handler), None))}
    left = collections.defaultdict(list)
    for other in unpaired.values():
        left[sort(other)].append(other)
    return pairs | {
        each: left[sort(each)].pop(0) for each in routes if each not in pairs and left[sort(each)]
    }


def _with_first_names(routes: Sequence[Route], before: Sequence[Route], retired: list[Route]) -> list[Route]:
    # A handler that was removed can come back under any name, unless the source has had another since.
    names = {(each.source.id, each.handler) for each in routes}
    served = {each.source.id for each in before}
    back = [
        each for each in retired if each.source.id not in served or (each.source.id, each.handler) in names
    ]
    pairs = counterparts(routes, [*back[::-1], *before])
    # A new handler can have the name that another had first.
    taken = {each.id for each in (*before, *retired) if each.source.has_code}
    named = []
    for route in routes:
        if earlier := pairs.get(route):
            name = earlier.first_name or earlier.handler
        else:
            choices = (f"{route.handler}-{n}" if n > 1 else route.handler for n in itertools.count(1))
            name = next(each for each in choices if replace(route, first_name=each).id not in taken)
        named.append(route if name == route.handler else replace(route, first_name=name))
        taken.add(named[-1].id)
    return named


def _predecessors(
    earlier: Registration, routes: Sequence[Route], now: float
) -> dict[str, tuple[RetiredRoute, ...]]:
    """A handler whose watch has changed must not miss the deletions that wait in the old one (P2)."""
    before, owed = earlier.declaration.routes, collections.defaultdict[str, dict[str, RetiredRoute]](dict)
    ids, earlier_ids = {each.id for each in routes}, {each.id for each in before}
    names, earlier_names = {each.handler for each in routes}, {each.handler for each in before}
    # By namespace, since there can be hundreds.
    gone = collections.defaultdict[str | None, list[tuple[Route, Watch]]](list)
    for old, old_watch in _takers_of_deletions(before):
        if old.id not in ids:
            gone[old_watch.namespace].append((old, old_watch))
    for route, watch in _takers_of_deletions(routes):
        found = list(earlier.predecessors.get(watch.id, ()))
        places = () if route.id in earlier_ids else (None, watch.namespace) if watch.namespace else list(gone)
        for old, old_watch in (each for place in places for each in gone.get(place, ())):
            may_be_renamed = old.handler not in names and route.handler not in earlier_names
            if old.handler == route.handler or (may_be_renamed and type(old.source) is type(route.source)):
                # The bridge may not have come to the deploy before this one either.
                found += (RetiredRoute(old, now), *earlier.predecessors.get(old_watch.id, ()))
        for each in found:
            if each.route.watch and each.route.watch != watch and each.route.watch.overlaps(watch):
                owed[watch.id].setdefault(each.route.id, each)
    return {watch_id: tuple(each.values()) for watch_id, each in owed.items()}


def _takers_of_deletions(routes: Iterable[Route]) -> list[tuple[Route, Watch]]:
    return [(each, each.watch) for each in routes if each.watch and isinstance(each.source, Watched | Relay)]


class SeenRegistration(NamedTuple):
    registration: Registration
    last_seen: float
    """When a replica last gave a sign of life."""


def is_arming(armed: SeenRegistration | None, dry: SeenRegistration, patience: float) -> bool:
    """Whether the dry run has stood in for the armed reactor, which is now starting.

    Otherwise it only ran beside it, and what the armed reactor missed meanwhile is its own to handle. The two
    also overlap in a rolling update, so an overlap of less than `patience` says nothing once the dry run has
    been alone for longer than that.
    """
    if armed and dry.registration.is_guest:
        return False
    if not armed or armed.last_seen < dry.registration.installed_at:
        return True
    began = max(dry.registration.installed_at, armed.registration.installed_at, armed.registration.armed_at)
    return armed.last_seen - began < patience < dry.last_seen - armed.last_seen


class Handover(NamedTuple):
    """Whose progress a route of the log or of a schedule starts from."""

    route: Route
    dry_run: list[Route]
    siblings: list[Route]
    """The reactor's other handlers of the same source, if this one is new."""
    merged: list[Route]
    """Handlers that went when this one was renamed, so that it stands for them too.

    Of a schedule, those that it replaces with other selectors or namespaces.
    """
    is_new: bool


def handovers(
    ours: Registration, earlier: Registration | None, dry: Registration | None, *, arming: bool
) -> list[Handover]:
    routes, before = ours.declaration.routes, earlier.declaration.routes if earlier else ()
    known, ids = {each.id: each for each in before}, {each.id for each in routes}
    names, dry_routes = {each.handler for each in routes}, dry.declaration.routes if dry else ()
    others = (*before, *(each.route for each in ours.retired if each.route.id not in known))
    twins, found = counterparts(routes, dry_routes), []
    for route in (each for each in routes if not each.source.changes_of):
        is_new = route.id not in known
        handover = Handover(route, [], [], [], is_new)
        if arming or is_new:
            handover.dry_run.extend([twins[route]] if route in twins else _beside(route, dry_routes))
        if route.source.in_log and is_new:
            handover.siblings.extend(each for each in _beside(route, others) if each.id != route.id)
        elif route.source.in_log and known[route.id].handler != route.handler:
            handover.merged.extend(each for each in _beside(route, before) if each.id not in ids)
        elif route.schedule and is_new:
            gone = (each for each in before if each.id not in ids and _ticks_alike(each, route))
            handover.merged.extend(
                each for each in gone if each.handler == route.handler or each.handler not in names
            )
        if handover.dry_run or handover.siblings or handover.merged:
            found.append(handover)
    return found


def _ticks_alike(one: Route, other: Route) -> bool:
    is_same_time = str(one.schedule) == str(other.schedule)
    return is_same_time and bool(one.watch and other.watch and one.watch.overlaps(other.watch))


def _beside(route: Route, others: Iterable[Route]) -> list[Route]:
    return [each for each in others if each.source.id == route.source.id]
