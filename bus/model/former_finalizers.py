"""The finalizers that a reactor has used and no longer declares, and who takes them off. It is pure."""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from bus.model.declarations import FormerFinalizer, Registration, Route, Watch, group_of

_Name = tuple[str, str, str]
"""The group and kind, and a finalizer on it."""


def _name(watch: Watch, finalizer: str) -> _Name:
    return group_of(watch.api_version), watch.kind, finalizer


def _declared(routes: Iterable[Route]) -> list[tuple[Route, Watch]]:
    return [(each, each.watch) for each in routes if each.finalizer and each.watch]


def after_deploy(earlier: Registration, routes: Sequence[Route], now: float) -> tuple[FormerFinalizer, ...]:
    """`routes` are those of the deploy. No name is ever forgotten."""
    before, declared = _declared(earlier.declaration.routes), _declared(routes)
    handlers = {_name(watch, route.finalizer): route.handler for route, watch in declared}
    earlier_handlers = {_name(watch, route.finalizer): route.handler for route, watch in before}
    # A name that was dropped and is still on objects can be renamed by a later deploy too.
    dropped = (each for each in earlier.former_finalizers if not (each.is_freed or each.successor))
    left_on = [_name(each.watch, each.name) for each in dropped]
    gone = [each for each in dict.fromkeys([*earlier_handlers, *left_on]) if each not in handlers]
    renamed = _renamed(gone, earlier_handlers, handlers)
    places = {(_name(watch, route.finalizer), watch.namespace) for route, watch in declared}

    def is_declared(name: _Name, namespace: str | None) -> bool:
        return (name, None) in places or (name, namespace) in places

    used = {(each.name, each.watch): each for each in earlier.former_finalizers}
    for route, watch in before:
        everything = Watch(watch.api_version, watch.kind, watch.namespace, only=())
        used[route.finalizer, everything] = FormerFinalizer(route.finalizer, everything, now)
        for alias in route.former_finalizers:
            used[alias, everything] = FormerFinalizer(alias, everything, now, route.finalizer)
    found = []
    for each in used.values():
        if is_declared(name := _name(each.watch, each.name), each.watch.namespace):
            continue
        latest = _name(each.watch, each.successor or each.name)
        successor = "" if name in handlers else latest[2] if latest in handlers else renamed.get(latest, "")
        is_covered = is_declared(_name(each.watch, successor), each.watch.namespace)
        found.append(replace(each, successor=successor, is_freed=each.is_freed or is_covered))
    return tuple(found)


def _renamed(gone: list[_Name], earlier: dict[_Name, str], handlers: dict[_Name, str]) -> dict[_Name, str]:
    """A name that goes as another comes to its kind is renamed: by its handler, or else in their order."""
    new = [each for each in handlers if each not in earlier]
    found = {
        old: each[2]
        for old in gone
        for each in new
        if each[:2] == old[:2] and handlers[each] == earlier.get(old)
    }
    for old in (each for each in gone if each not in found):
        of_kind = [each[2] for each in new if each[:2] == old[:2]]
        unpaired = [each for each in of_kind if each not in found.values()]
        # With more old names than new ones, the clean-ups were merged.
        if choices := unpaired or of_kind:
            found[old] = choices[0]
    return found


def routes_with(routes: Sequence[Route], former: Collection[FormerFinalizer]) -> tuple[Route, ...]:
    """Each clean-up knows its earlier names, and a name without a clean-up has a route to release it."""
    aliases: dict[_Name, set[str]] = {}
    for each in former:
        aliases.setdefault(_name(each.watch, each.successor), set()).add(each.name)
    named = (
        replace(each, former_finalizers=tuple(sorted(aliases.get(_name(each.watch, each.finalizer), ()))))
        if each.finalizer and each.watch
        else each
        for each in routes
    )
    return (*named, *(each.route for each in former if not each.is_freed))


def freed(found: Registration, clean: Collection[FormerFinalizer]) -> Registration:
    """Once no object is left for them, their routes and watches end."""
    ended = {each.route for each in clean}
    routes = tuple(each for each in found.declaration.routes if each not in ended)
    former = (replace(each, is_freed=True) if each in clean else each for each in found.former_finalizers)
    return replace(
        found, declaration=replace(found.declaration, routes=routes), former_finalizers=tuple(former)
    )


def taken_over(found: Registration, everyone: Iterable[Registration]) -> list[FormerFinalizer]:
    """Those that another reactor now declares, so that they must stay on."""
    others = [each.declaration for each in everyone if each.declaration.name != found.declaration.name]
    routes = [route for each in others if not each.dry_run for route in each.routes]
    return [
        each
        for each in found.former_finalizers
        if not each.is_freed and has_clean_up(routes, each.name, each.watch.namespace, each.watch)
    ]


def has_clean_up(routes: Iterable[Route], name: str, namespace: str | None, watch: Watch) -> bool:
    """Whether one of the routes answers for this finalizer, on the watch's objects in this namespace."""
    return any(
        name in (route.finalizer, *route.former_finalizers)
        and its.overlaps(watch)
        and its.namespace in (None, namespace)
        for route, its in _declared(routes)
    )
