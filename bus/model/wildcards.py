"""`on("*", "*")`: one declared route, which stands for a route of its own for each kind that is served.

The leading bridge follows discovery, and keeps the kinds in the reactor's registration. Replicas adopt what
is registered, so they cannot disagree, and nothing that reads its routes meets a wildcard.
"""

from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from bus.model import kinds
from bus.model.declarations import Declaration, Registration, Route, ServedKind


def is_wanted(declaration: Declaration, kind: ServedKind) -> bool:
    return any(
        route.watch and route.watch.covers(kind.api_version, kind.kind) for route in declaration.wildcards
    )


def routes_for(declaration: Declaration, served: Collection[ServedKind]) -> Iterator[Route]:
    """A kind that has no namespaces is left out where namespaces were chosen: no role would reach it."""
    taken = {route.id for route in declaration.routes}
    for wildcard in declaration.wildcards:
        watch = wildcard.watch
        assert watch
        for each in served:
            if watch.covers(each.api_version, each.kind) and (each.namespaced or not watch.namespace):
                its_watch = replace(watch, api_version=each.api_version, kind=each.kind)
                route = replace(wildcard, watch=its_watch, wildcard=watch.api_version)
                if route.id not in taken:
                    taken.add(route.id)
                    yield route


def wildcard_of(route: Route) -> Route:
    """The declared route that this one was made of."""
    assert route.watch
    watch = replace(route.watch, api_version=route.wildcard, kind=kinds.ANY)
    return replace(route, watch=watch, wildcard="", first_name="")


def inherited_kinds(declared: Declaration, earlier: Registration) -> tuple[ServedKind, ...]:
    """With those that were watched by name, so that a deploy to a wildcard keeps their waiting deletions."""
    by_name = (
        ServedKind(
            each.api_version, each.kind, bool(each.namespace or kinds.is_namespaced(*each.selection[:2]))
        )
        for each in sorted(earlier.declaration.watches, key=lambda each: each.id)
    )
    return _sorted(each for each in (*by_name, *earlier.kinds) if is_wanted(declared, each))


def kinds_after(
    found: Registration, served: Iterable[ServedKind], unknown: Collection[str], now: float
) -> tuple[ServedKind, ...]:
    """`served` has each version of each kind, the preferred first. The groups in `unknown` did not answer.

    A kind keeps its version while that is served, or its objects would be handled again. One that is no
    longer served gets `missing_since`.
    """
    versions: dict[tuple[str, str], list[ServedKind]] = {}
    for each in served:
        if is_wanted(found.declaration, each):
            versions.setdefault(each.name, []).append(each)
    chosen = {name: its[0] for name, its in versions.items()}
    for known in found.kinds:
        if known.name[0] in unknown:
            chosen[known.name] = known
        elif known.name in versions:
            same = (each for each in versions[known.name] if each.api_version == known.api_version)
            chosen[known.name] = next(same, chosen[known.name])
        else:
            chosen[known.name] = replace(known, missing_since=known.missing_since or now)
    return _sorted(chosen.values())


def _sorted(served: Iterable[ServedKind]) -> tuple[ServedKind, ...]:
    """Of two with one name, the later counts."""
    by_name = {each.name: each for each in served}
    return tuple(by_name[name] for name in sorted(by_name))
