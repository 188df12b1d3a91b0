"""A reactor as one process runs it: narrowed to the chosen namespaces, with its settings read."""

import functools
import inspect
import typing
from typing import Any

import msgspec

from bus.handler.reactor import Handler, Reactor
from bus.model.declarations import READ_VERBS, Declaration, Route, is_cluster_wide
from bus.model.errors import Reject, UserError
from bus.model.objects import Object, Ref
from bus.model.settings import CoreSettings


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
        self.handlers = {
            narrowed: handler
            for route, handler in reactor._handlers.items()
            for narrowed in self._narrowed(route)
        }
        self.models = {handler: _model_of(handler) for handler in self.handlers.values()}

    def _narrowed(self, route: Route) -> list[Route]:
        if not (watch := route.watch):
            return [route]
        return [
            Route(route.handler, msgspec.structs.replace(watch, namespace=namespace))
            for namespace in self.scopes(watch.kind, watch.namespace)
        ]

    def scopes(self, kind: str, namespace: str | None) -> tuple[str | None, ...]:
        """What "every namespace" means under KUBEREACTOR_NAMESPACES."""
        return (namespace,) if namespace or is_cluster_wide(kind) else self.core.namespaces or (None,)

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
        """A wrong setting must stop the start, not fail each event."""
        self._reactor._read_settings(self._overrides)

    def declaration(self, dry_run: bool = False) -> Declaration:
        return Declaration(
            name=self.name,
            version=self._reactor.version,
            dry_run=dry_run,
            routes=tuple(self.handlers),
            access=tuple(dict.fromkeys(self._reactor._access)),
            bridge_access=tuple(dict.fromkeys(self._reactor._bridge_access)),
            namespaces=self.core.namespaces,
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
        try:
            annotation = eval(annotation, inspect.unwrap(handler).__globals__)
        except NameError as error:
            raise UserError(
                f"handler {handler.__name__}: its event's annotation is read at run time, but {error}"
            ) from None
    return next((model for model in typing.get_args(annotation) if hasattr(model, "model_validate")), None)
