"""A reactor as one process runs it: narrowed to the chosen namespaces, with its settings read."""

import copy
import functools
import inspect
import typing
from collections.abc import Mapping
from typing import Any, Self

import msgspec

from bus.handler.reactor import Handler, Reactor
from bus.model import kinds
from bus.model.declarations import READ_VERBS, Access, Declaration, Route
from bus.model.errors import Reject, UserError
from bus.model.kinds import group_of
from bus.model.objects import Object, Ref
from bus.model.settings import CoreSettings

Scopes = Mapping[tuple[str, str], bool | None]
"""By apiVersion and kind, whether the cluster has it namespaced. None if it does not serve the kind."""


class BoundReactor:
    def __init__(
        self, reactor: Reactor[Any], core: CoreSettings, overrides: dict[str, Any] | None = None
    ) -> None:
        if not reactor._handlers:
            raise UserError(f"reactor {reactor.name} has no handler: decorate one with @reactor.on(...)")
        self._reactor, self._overrides = reactor, overrides or {}
        self.core = core
        self.name = reactor.name
        self.attempts = reactor.attempts
        self.settings_model = reactor._settings_model
        self.models = {handler: _model_of(handler) for handler in reactor._handlers.values()}
        self._bind({})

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

    def kinds_to_discover(self) -> list[tuple[str, str]]:
        """The apiVersion and kind of each custom kind whose scope changes what this process does."""
        return sorted(
            {
                (access.api_version, access.kind)
                for access in self._reactor._access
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

    def is_namespaced(self, api_version: str, kind: str) -> bool | None:
        """None for a custom kind that was neither discovered nor declared. It is treated as namespaced."""
        declared = self._reactor._is_namespaced(api_version, kind)
        return self._discovered.get((group_of(api_version), kind), declared)

    def _narrowed(self, route: Route) -> list[Route]:
        if not (watch := route.watch):
            return [route]
        if watch.namespace and self.is_namespaced(watch.api_version, watch.kind) is False:
            raise UserError(f"reactor {self.name}: {watch.kind} is cluster-wide; leave out the namespace")
        return [
            Route(route.handler, msgspec.structs.replace(watch, namespace=namespace))
            for namespace in self.scopes(watch.kind, watch.namespace, watch.api_version)
        ]

    def scopes(self, kind: str, namespace: str | None, api_version: str = "") -> tuple[str | None, ...]:
        """What "every namespace" means under KUBEREACTOR_NAMESPACES.

        Without `api_version`, a kind is cluster-wide only if it is so in every group that declares it.
        """
        if namespace or not self.core.namespaces:
            return (namespace or None,)
        versions = (
            [api_version] if api_version else [a.api_version for a in self._reactor._access if a.kind == kind]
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
        from bus.handler.settings import secrets_in

        return list(secrets_in(self.settings))

    def check_settings(self) -> None:
        """A wrong setting must stop the start, not fail each event. Handlers get what is read here."""
        _ = self.settings

    def declaration(self, dry_run: bool = False) -> Declaration:
        return Declaration(
            name=self.name,
            version=self._reactor.version,
            dry_run=dry_run,
            routes=tuple(self.handlers),
            access=self._scoped(self._reactor._access),
            bridge_access=self._scoped(self._reactor._bridge_access),
            namespaces=self.core.namespaces,
        )

    def _scoped(self, accesses: list[Access]) -> tuple[Access, ...]:
        """Only cluster-wide custom kinds are marked, so other declarations are stored as they always were."""
        return tuple(
            msgspec.structs.replace(access, namespaced=False)
            if not access.cluster_wide and self.is_namespaced(access.api_version, access.kind) is False
            else access
            for access in dict.fromkeys(accesses)
        )

    def require(self, verb: str, ref: Ref) -> None:
        if not any(access.allows(verb, ref) for access in self._reactor._access):
            method = "reads" if verb in READ_VERBS else "writes"
            raise Reject(
                f"{verb} of {str(ref).strip()} is not declared: "
                f'add reactor.{method}("{ref.api_version}", "{ref.kind}", "{verb}")'
            )

    def watches_kind(self, ref: Ref) -> bool:
        return any(
            (access.api_version, access.kind) == (ref.api_version, ref.kind)
            for access in self._reactor._bridge_access
        )

    def routes_of_kind(self, ref: Ref) -> list[Route]:
        return [
            route
            for route in self.handlers
            if (watch := route.watch)
            and (watch.api_version, watch.kind) == (ref.api_version, ref.kind)
            and watch.namespace in (None, ref.namespace)
        ]

    def routes_of_object(self, obj: Object, *, left: bool) -> list[Route]:
        return [
            route
            for route in self.routes_of_kind(Ref.of(obj))
            if route.watch and (route.watch.can_be_left if left else route.watch.selects(obj))
        ]

    def routes_of_type(self, emitted_type: str) -> list[Route]:
        return [route for route in self.handlers if not route.watch and route.emitted_type == emitted_type]


def _model_of(handler: Handler) -> Any:
    """The pydantic model in the annotation `Event[Model]`, if there is one."""
    annotation = next(iter(inspect.signature(handler).parameters.values())).annotation
    if isinstance(annotation, str):
        # Only this annotation is resolved: the others may name what is imported under TYPE_CHECKING.
        def event_only() -> None: ...

        event_only.__annotations__ = {"event": annotation}
        try:
            names = inspect.unwrap(handler).__globals__
            annotation = inspect.get_annotations(event_only, globals=names, eval_str=True)["event"]
        except NameError as error:
            raise UserError(
                f"handler {handler.__name__}: its event's annotation is read at run time, but {error}"
            ) from error
    return next((model for model in typing.get_args(annotation) if hasattr(model, "model_validate")), None)
