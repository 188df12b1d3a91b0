"""What a reactor takes in and what it may write, from its declaration."""

import msgspec

from bus.admin.lookup import declarations
from bus.model.declarations import Declaration
from bus.model.verbs import FOR_WRITES
from bus.store.streams import Store


class HandlerInput(msgspec.Struct, frozen=True):
    handler: str
    takes: str


class Permission(msgspec.Struct, kw_only=True):
    api_version: str
    kind: str
    verbs: tuple[str, ...]
    namespaces: list[str]
    """Empty for all."""
    name: str | None


class Profile(msgspec.Struct, kw_only=True):
    name: str
    dry_run: bool
    namespaces: tuple[str, ...]
    """Empty for all."""
    handlers: list[HandlerInput]
    may_write: list[Permission]


async def profiles(store: Store, reactor: str) -> list[Profile]:
    """Of the reactor and of its dry run, whichever are registered."""
    return [
        Profile(
            name=each.name,
            dry_run=each.dry_run,
            namespaces=each.namespaces,
            handlers=_intakes(each),
            may_write=_permissions(each),
        )
        for each in await declarations(store, reactor)
    ]


def _intakes(declaration: Declaration) -> list[HandlerInput]:
    """A watch that is repeated for each of the reactor's namespaces is there once."""
    replace, found = msgspec.structs.replace, dict[HandlerInput, None]()
    for route in declaration.routes:
        if route.watch and route.watch.namespace in declaration.namespaces:
            route = replace(route, watch=replace(route.watch, namespace=None))
        found[HandlerInput(route.handler, route.source.description)] = None
    return list(found)


def _permissions(declaration: Declaration) -> list[Permission]:
    places: dict[tuple[str, str, tuple[str, ...], str | None], set[str]] = {}
    for access in declaration.access:
        if verbs := tuple(verb for verb in access.verbs if verb in FOR_WRITES):
            key = (access.api_version, access.kind, verbs, access.name)
            places.setdefault(key, set()).add(access.namespace or "")
    return [
        Permission(
            api_version=api_version,
            kind=kind,
            verbs=verbs,
            namespaces=[] if "" in each else sorted(each),
            name=name,
        )
        for (api_version, kind, verbs, name), each in places.items()
    ]
