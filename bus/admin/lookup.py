"""What the commands do on the bus. Imported only when one runs, so that `--help` loads no client."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar
from urllib.parse import quote

from bus.admin import spellings
from bus.admin.spellings import Kind
from bus.model import keys
from bus.model.declarations import Declaration, Route
from bus.model.errors import ApiError, UserError
from bus.model.settings import CoreSettings
from bus.remote import context
from bus.store import search
from bus.store.streams import Store, opened

T = TypeVar("T")
_CANDIDATES_SHOWN = 10
OnProgress = Callable[[int, int], None]
"""Is told how much of a long job is done, and of how much."""


def unobserved(done: int, total: int) -> None:
    """The `OnProgress` of a caller that shows none."""


def on_the_bus(operation: Callable[[Store], Awaitable[T]], *, of_any_cluster: bool = False) -> T:
    context.enter("operator")

    async def connected() -> T:
        async with opened("kubereactor command") as store:
            if not of_any_cluster:
                await refuse_another_clusters_bus(store)
            return await operation(store)

    return asyncio.run(connected())


async def refuse_another_clusters_bus(store: Store) -> None:
    """Under --context. Clusters can share a NATS, and then only the prefix tells them apart."""
    if not context.entered:
        return
    from bus.kube.client import Kube
    from bus.preflight.cluster_identity import check_cluster

    kube = Kube(store.settings, "kubereactor")
    try:
        # A tester may not read the owner, and a full bus that answers no read must still take a pause.
        with contextlib.suppress(ApiError):
            await check_cluster(store, kube)
    finally:
        await kube.transport.close()


async def declarations(store: Store, reactor: str | None = None) -> list[Declaration]:
    """Armed and dry-run. A name that nothing has registered is an error, so a typo cannot pass silently."""
    found = [each.declaration for _, each in sorted((await store.control.registrations()).items())]
    if reactor is None:
        return found
    if not (named := [each for each in found if each.name == reactor]):
        known = ", ".join(dict.fromkeys(each.name for each in found)) or "none"
        raise UserError(f"no reactor named {reactor!r} has run on this bus; those that have: {known}")
    return named


def split_path(path: str) -> tuple[str | None, str]:
    namespace, _, name = path.rpartition("/")
    if not name or "/" in namespace:
        raise UserError(f"{path!r} is not NAMESPACE/NAME, or NAME for a cluster-wide kind")
    return namespace or None, name


class Target(NamedTuple):
    kind: Kind
    """An event has its type here, with no group."""
    namespace: str | None
    name: str


def is_about(route: Route, target: Target) -> bool:
    if watch := route.watch:
        is_elsewhere = target.namespace and watch.namespace not in (None, target.namespace)
        return target.kind.is_watched_by(watch) and not is_elsewhere
    is_named = route.source.in_log or route.handler == target.name
    return target.kind.group is None and route.source.kind == target.kind.name and is_named


async def events_about(
    store: Store, route: Route, target: Target, found: list[Declaration]
) -> dict[str, int]:
    """For a route that `is_about` it: the sequence of each of its events, by the tail of its records."""
    if route.source.in_log:
        senders = ["/kubereactor/emit", *dict.fromkeys(f"/kubereactor/{each.name}" for each in found)]
        likely = [f"/hooks/{route.webhook}"] if route.webhook else senders
        return await search.emitted_with_id(store, route.source.key, target.name, likely)
    if not route.watch:
        return {keys.NO_VALUE: 0}
    events = await store.events.of_name(route.watch, target.namespace, target.name)
    return {key.tail: event.sequence for key, event in events.items()}


async def routes_by_key(
    store: Store, reactor: str | None = None
) -> dict[tuple[str, str], tuple[Declaration, Route]]:
    """By the first two parts of a record's key."""
    found = await declarations(store, reactor)
    return {(each.instance, route.id): (each, route) for each in found for route in each.routes}


def _event_kinds(found: list[Declaration]) -> set[str]:
    return {route.source.kind for each in found for route in each.routes if not route.watch}


async def find_kind(store: Store, word: str) -> Kind:
    """Takes kubectl's spellings, and the type of an event. Raises UserError if it is not recognised.

    The cluster is asked only about a word that the bus does not know, and only if one has been named.
    """
    found = await declarations(store)
    if word in (events := _event_kinds(found)):
        return Kind(None, word, namespaced=False)
    known = spellings.declared(found)
    if kind := spellings.choose(word, known) or spellings.choose(word, spellings.built_in()):
        return kind
    note, cluster = "", None
    try:
        if (cluster := await spellings.served(store.settings)) is None:
            note = "; set KUBECONFIG to use the short names of custom kinds"
    except UserError as error:
        note = f"; the cluster could not be asked: {error}"
    if kind := spellings.choose(word, cluster or ()):
        return kind
    # A reactor that was forgotten leaves its journal.
    for singular in (word, word.removesuffix("s")):
        if singular and (await store.journal.has_kind(singular) or await store.audit.has_kind(singular)):
            return Kind(None, singular)
    if word and await search.has_emitted(store, keys.token(word)):
        return Kind(None, word, namespaced=False)
    near = spellings.near_matches(word, (*spellings.built_in(), *(cluster or ()), *known), events)
    hint = f" (did you mean {' or '.join(near)}?)" if near else ""
    raise UserError(f"{word!r} is not recognised as a kind or a type of event{hint}{note}")


async def find_target(
    store: Store, word: str, path: str | None = None, namespace: str | None = None
) -> Target:
    """Takes `KIND NAMESPACE/NAME`, `KIND NAME`, `KIND/NAME` or `TYPE ID`, and `namespace` as kubectl's `-n`.

    A name with no namespace is searched for. Raises UserError if it is in several, or as `find_kind` does.
    """
    if path is None:
        word, _, path = word.partition("/")
    if not path:
        raise UserError("say which object: KIND NAMESPACE/NAME, KIND NAME or KIND/NAME")
    kind = await find_kind(store, word)
    if kind.group is None and (kind.namespaced is False or "." in word or "/" in word):
        return Target(kind, None, path)
    in_path, name = split_path(path)
    if in_path and namespace and in_path != namespace:
        raise UserError(f"{path} is not in the namespace {namespace} that -n names")
    if kind.namespaced is False:
        return Target(kind, None, name)
    if in_path:
        return Target(kind, in_path, name)
    if namespace and kind.namespaced:
        return Target(kind, namespace, name)
    places = await _namespaces_with(store, kind, name)
    if namespace or len(places) < 2:
        return Target(kind, None if places == {None} else namespace or next(iter(places), None), name)
    shown = ", ".join(sorted(f"{each}/{name}" for each in places if each)[:_CANDIDATES_SHOWN])
    more = ", ..." if len(places) > _CANDIDATES_SHOWN else ""
    raise UserError(f"{len(places)} namespaces have a {kind.name} of that name; say which: {shown}{more}")


async def _namespaces_with(store: Store, kind: Kind, name: str) -> set[str | None]:
    watch_ids = {
        watch.id for each in await declarations(store) for watch in each.watches if kind.is_watched_by(watch)
    }
    places = {key.namespace async for source, key in search.objects_named(store, name) if source in watch_ids}
    for table in (store.journal, store.audit):
        places |= {subject[1] async for subject in table.subjects(kind.name, name)}
    return places


def trace_url(settings: CoreSettings, trace_id: str) -> str | None:
    if not (settings.trace_url and trace_id):
        return None
    return settings.trace_url.replace("{trace_id}", quote(trace_id, safe=""))
