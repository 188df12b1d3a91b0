"""A reactor as one process runs it: narrowed to the chosen namespaces, with its settings read."""

import contextlib
import copy
import functools
from collections.abc import Iterator, Mapping
from typing import Any, Self

from msgspec.structs import replace

from bus.api import arguments, digests, inspection
from bus.api.lifespan import Lifespan
from bus.api.reactor import Reactor
from bus.model import kinds, verbs, wildcards
from bus.model.declarations import Access, Declaration, Route, Watch
from bus.model.errors import Reject, UserError
from bus.model.fields import nested
from bus.model.kinds import group_of
from bus.model.masking import masked
from bus.model.objects import Object, Ref
from bus.model.settings import CoreSettings
from bus.model.sources import CleanUp, Watched

Scopes = Mapping[tuple[str, str], bool | None]
"""By apiVersion and kind, whether the cluster has it namespaced. None if it does not serve the kind."""


class BoundReactor:
    def __init__(
        self,
        reactor: Reactor[Any],
        core: CoreSettings,
        overrides: dict[str, Any] | None = None,
        resources: Any = None,
    ) -> None:
        """`resources` stand in for what the lifespan yields, where that is not run."""
        if not reactor._handlers and not reactor._validators:
            raise UserError(f"reactor {reactor.name} has no handler: decorate one with @reactor.on(...)")
        self._reactor, self._overrides = reactor, overrides or {}
        self.core = core
        self.requires_approval = self.is_guest = False
        self.name = reactor.name
        self.attempts = reactor.attempts
        self.reports_failures = reactor._reports_failures
        self.definitions = reactor._definitions
        self.settings_model = reactor._settings_model
        self.lifespan = Lifespan(reactor._lifespan, resources)
        self.validators, self.plural_of = reactor._validators, reactor._access.plural_of
        handlers = (*reactor._handlers.values(), *(handler for _, _, handler in self.validators))
        self.models = {handler: inspection.model_of(handler) for handler in handlers}
        self._readers_of_previous = set(filter(inspection.names_previous, reactor._handlers.values()))
        self._passers_of_events = set(filter(inspection.may_pass_event_on, reactor._handlers.values()))
        self._bind({})
        self._check_relays()

    def _bind(self, scopes: Scopes) -> None:
        self.unserved_kinds = [kind for kind, namespaced in scopes.items() if namespaced is None]
        self._discovered = {
            (group_of(api_version), kind): namespaced
            for (api_version, kind), namespaced in scopes.items()
            if namespaced is not None
        }
        self.handlers = {
            narrowed: handler
            for route, handler in self._reactor._handlers.items()
            for narrowed in self._narrowed(route)
        }
        self._wildcards = tuple(filter(_is_wildcard, self.handlers))
        relays = dict.fromkeys(each for route in self._reactor._relays for each in self._narrowed(route))
        self._use_routes((*self.handlers, *relays), revision=0)

    def _use_routes(self, routes: tuple[Route, ...], revision: int) -> None:
        """In a test's world a wildcard runs as it is. A registration puts other routes in its place."""
        self.routes, self._revision = routes, revision
        self._of_any_kind = [(each, each.watch) for each in routes if each.watch and _is_wildcard(each)]
        # The kind of a dropped finalizer need not be declared any more. The role may still allow it.
        released = (each.watch for each in routes if each.releases and each.watch)
        self._former_access = [
            Access(each.api_version, each.kind, "", ("get",), each.namespace) for each in released
        ]
        self._by_place: dict[tuple[str, str, str | None], list[Route]] = {}
        for route in routes:
            if (watch := route.watch) and not route.releases:
                self._by_place.setdefault((watch.api_version, watch.kind, watch.namespace), []).append(route)

    def _check_relays(self) -> None:
        watches = [route.watch for route in self.handlers_of_objects() if route.watch]
        for relay in self._reactor._relays:
            if not watches:
                raise UserError(f"reactor {self.name}: owns and follows wake a handler; add @reactor.on(...)")
            for path in relay.wakes_by.split():
                if not any(arguments.is_on_the_bus(each, path) for each in watches):
                    raise UserError(f"reactor {self.name}: no handler's only= has {path}, which it follows")

    def kinds_to_discover(self) -> list[tuple[str, str]]:
        """The apiVersion and kind of each custom kind whose scope changes what this process does."""
        return sorted(
            {
                (access.api_version, access.kind)
                for access in self._reactor._access.own
                if (self.core.namespaces or access.namespace)
                and kinds.is_namespaced(access.api_version, access.kind) is None
            }
        )

    def with_scopes(self, scopes: Scopes) -> Self:
        """A copy in which discovery overrules the declarations. Settings that were read are not read again.

        Raises UserError if a handler watches one namespace of a kind that has none.
        """
        rebuilt = copy.copy(self)
        rebuilt._bind(scopes)
        return rebuilt

    def as_registered(self, registered: Declaration) -> Self:
        """A copy with what its declaration has inherited from earlier deploys."""
        rebuilt = copy.copy(self)
        # The registration keeps the routes in their order, and adds its own at the end.
        pairs = [
            *zip(self.declaration().routes, registered.routes, strict=False),
            *((wildcards.wildcard_of(each), each) for each in registered.routes if each.wildcard),
        ]
        rebuilt.handlers = {route: self.handlers[own] for own, route in pairs if own in self.handlers}
        rebuilt._use_routes(registered.routes, registered.revision)
        return rebuilt

    @contextlib.contextmanager
    def started(self) -> Iterator[None]:
        """Meanwhile a new declaration is an error, since the routes and roles are fixed."""
        self._reactor._has_started = True
        try:
            yield
        finally:
            self._reactor._has_started = False

    def requiring_approval(self) -> Self:
        asking = copy.copy(self)
        asking.requires_approval = True
        return asking

    def is_namespaced(self, api_version: str, kind: str) -> bool | None:
        """None for a custom kind that was neither discovered nor declared. It is treated as namespaced."""
        declared = self._reactor._access.is_namespaced(api_version, kind)
        return self._discovered.get((group_of(api_version), kind), declared)

    def _narrowed(self, route: Route) -> list[Route]:
        if not (watch := route.watch):
            return [route]
        if watch.namespace and self.is_namespaced(watch.api_version, watch.kind) is False:
            raise UserError(f"reactor {self.name}: {watch.kind} is cluster-wide; leave out the namespace")
        if isinstance(route.source, Watched):
            watch = replace(watch, references=self._masked_references(watch))
        return [
            replace(route, watch=replace(watch, namespace=namespace))
            for namespace in self.scopes(watch.kind, watch.namespace, watch.api_version)
        ]

    def _masked_references(self, watch: Watch) -> tuple[str, ...]:
        """A followed field such as `spec.secret` holds only a name, without which nobody could be woken."""
        paths = {path for relay in self._reactor._relays for path in relay.wakes_by.split()}
        looks_secret = (path for path in paths if masked(sample := nested(path, "a-name")) != sample)
        return tuple(sorted(path for path in looks_secret if arguments.is_on_the_bus(watch, path)))

    def scopes(self, kind: str, namespace: str | None, api_version: str = "") -> tuple[str | None, ...]:
        """What "every namespace" means under KUBEREACTOR_NAMESPACES.

        Without `api_version`, a kind is cluster-wide only if it is so in every group that declares it.
        """
        if namespace or not self.core.namespaces:
            return (namespace or None,)
        versions = (
            [api_version]
            if api_version
            else [a.api_version for a in self._reactor._access.own if a.kind == kind]
        )
        is_wide = {self.is_namespaced(version, kind) for version in versions} == {False}
        return (None,) if is_wide else self.core.namespaces

    @functools.cached_property
    def settings(self) -> Any:
        return self._reactor._read_settings(self._overrides)

    @functools.cached_property
    def secrets(self) -> list[str]:
        if self.settings is None:
            return []
        from bus.api.settings import secrets_in

        return list(secrets_in(self.settings))

    @functools.cached_property
    def digest(self) -> str:
        """Of the code and settings."""
        return digests.digest_of(self._reactor._handlers.values(), self.settings)

    def check_settings(self) -> None:
        """A wrong setting must stop the start, not fail each event. Handlers get what is read here."""
        # The digest is made now too, before a lifespan imports what may differ from start to start.
        _ = self.settings, self.digest

    def declaration(self, dry_run: bool = False, *, narrowed: bool | None = None) -> Declaration:
        """`narrowed` says whether its access is for chosen namespaces, if the settings do not."""
        is_narrowed = bool(self.core.namespaces) if narrowed is None else narrowed
        for_reports = self._access_for_reports() if is_narrowed else []
        return Declaration(
            name=self.name,
            version=self._reactor.version,
            dry_run=dry_run,
            routes=tuple(each for each in self.routes if not _is_wildcard(each)),
            wildcards=self._wildcards,
            access=self._scoped([*self._reactor._access.own, *self._access_as_owner(), *for_reports]),
            bridge_access=self._scoped(self._reactor._access.bridge),
            namespaces=self.core.namespaces,
            requires_approval=self.requires_approval and not dry_run,
            ceiling=None if dry_run or self.requires_approval else self.core.destructive_per_hour,
            revision=self._revision,
            validates=tuple(sorted({kind for _, kind, _ in self.validators})),
        )

    def _access_for_reports(self) -> list[Access]:
        """An Event about a cluster-wide object goes to `default`, which need not be a chosen namespace."""
        declared = (*self._reactor._access.own, *self._reactor._access.bridge)
        if all(self.is_namespaced(each.api_version, each.kind) is not False for each in declared):
            return []
        return [
            replace(each, verbs=("get", "create"), namespace="default")
            for each in self._reactor._access.own
            if (each.api_version, each.kind, each.namespace) == ("v1", "Event", None)
            and "create" in each.verbs
        ][:1]

    def _access_as_owner(self) -> list[Access]:
        """Some clusters, such as OpenShift, let a child hold up its owner's deletion only with this."""
        declared = self._reactor._access
        if not any("apply" in each.verbs for each in declared.own):
            return []
        watches = (route.watch for route in self._reactor._handlers if route.watch and not route.finalizer)
        return [
            Access(each.api_version, each.kind, "", (verbs.BLOCK_DELETION.name,), each.namespace)
            for each in watches
        ]

    def _scoped(self, accesses: list[Access]) -> tuple[Access, ...]:
        """Only cluster-wide custom kinds are marked, so other declarations are stored as they always were."""
        plural_of = self._reactor._access.plural_of
        named = (
            replace(each, plural=each.plural or plural_of(each.api_version, each.kind)) for each in accesses
        )
        return tuple(
            replace(access, namespaced=False)
            if not access.cluster_wide and self.is_namespaced(access.api_version, access.kind) is False
            else access
            for access in dict.fromkeys(named)
        )

    def require(self, verb: str, ref: Ref) -> None:
        if not any(access.allows(verb, ref) for access in (*self._reactor._access.own, *self._former_access)):
            method = "reads" if verb in verbs.FOR_READS else "writes"
            line = f'reactor.{method}("{ref.api_version}", "{ref.kind}", "{verb}")'
            if verb == "apply":
                line = f'reactor.owns("{ref.api_version}", "{ref.kind}") for a child, or else {line}'
            raise Reject(f"{verb} of {str(ref).strip()} is not declared: add {line}")

    def keeps_previous(self, route: Route) -> bool:
        handler = self.handlers[route]
        may_ask = bool(route.changes) and not route.finalizer and handler in self._passers_of_events
        return bool(route.watch) and (may_ask or handler in self._readers_of_previous)

    def defines(self, ref: Ref) -> bool:
        return any(
            (each["spec"]["group"], each["spec"]["names"]["kind"]) == (group_of(ref.api_version), ref.kind)
            for each in self.definitions
        )

    def handlers_of_objects(self) -> list[Route]:
        """The routes of `reactor.on`."""
        return [route for route in self.handlers if isinstance(route.source, Watched)]

    def handles_kind(self, ref: Ref) -> bool:
        """In any namespace, through `reactor.on`."""
        return any(
            isinstance(source := route.source, Watched) and source.changes_of.covers(*ref[:2])
            for route in self._reactor._handlers
        )

    def routes_of_kind(self, ref: Ref) -> list[Route]:
        """Of every sort, whose watch covers this namespace. They are in the order of their declaration."""
        anywhere = self._by_place.get((*ref[:2], None), [])
        here = self._by_place.get((*ref[:2], ref.namespace), []) if ref.namespace else []
        here = here + [
            route
            for route, watch in self._of_any_kind
            if watch.covers(*ref[:2]) and watch.namespace in (None, ref.namespace)
        ]
        return sorted(anywhere + here, key=self.routes.index) if anywhere and here else anywhere or here

    def handlers_of_kind(self, ref: Ref) -> list[Route]:
        return [route for route in self.routes_of_kind(ref) if isinstance(route.source, Watched)]

    def finalizers_of_kind(self, ref: Ref) -> list[Route]:
        return [route for route in self.routes_of_kind(ref) if isinstance(route.source, CleanUp)]

    def owned_watch(self, child: Ref) -> Watch | None:
        return next((route.watch for route in self.routes_of_kind(child) if route.wakes_owner), None)

    def owned_watches(self, namespace: str | None) -> list[Watch]:
        """Those that can hold children of an owner in this namespace, or of a cluster-wide one."""
        watches = (route.watch for route in self.routes if route.wakes_owner and route.watch)
        return [each for each in watches if not namespace or each.namespace in (None, namespace)]

    def watches_for_reading(self, api_version: str, kind: str, namespace: str | None) -> list[Watch]:
        """Raises Reject if there is none. Those that show the most of an object come last."""
        found = {
            (
                replace(route.watch, api_version=api_version, kind=kind)
                if _is_wildcard(route)
                else route.watch
            ): None
            for (*_, place), routes in self._by_place.items()
            if not namespace or place in (None, namespace)
            for route in routes
            if route.watch and route.watch.covers(api_version, kind)
        }
        if not found:
            raise Reject(
                f"the bus has no {kind} {f'of {namespace} ' if namespace else ''}for this reactor: "
                "watch the kind with on, owns or follows, or leave out cached=True"
            )
        return sorted(found, key=lambda watch: (watch.only is None, len(watch.only or ())))

    def routes_of_object(self, obj: Object, *, left: bool) -> list[Route]:
        return [
            route
            for route in self.routes_of_kind(Ref.of(obj))
            if (watch := route.source.changes_of) and (watch.can_be_left if left else watch.selects(obj))
        ]

    def routes_taking(self, event_type: str, address: str = "") -> list[Route]:
        """Of an event that is not the change of an object."""
        return [route for route in self.handlers if route.source.takes(event_type, address)]


def _is_wildcard(route: Route) -> bool:
    return route.watch is not None and route.watch.kind == kinds.ANY
