"""How a reactor is declared. Mistakes are refused here, at import, with what to change."""

import contextlib
import functools
import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import Any, Generic, cast

from msgspec.structs import replace
from typing_extensions import TypeVar

from bus.api import arguments
from bus.api.access import AccessList, wildcard_version
from bus.model import applied, kinds, selectors
from bus.model.declarations import Route, Watch
from bus.model.errors import UserError
from bus.model.keys import digest
from bus.model.objects import Object
from bus.model.outcomes import Again
from bus.model.verbs import FINALIZE, FOR_READS, FOR_WRITES

Handler = Callable[[Any, Any], Awaitable[Again | None]]
Hook = Callable[[], AsyncIterator[Any]]
H = TypeVar("H", bound=Handler)
K = TypeVar("K", bound=Hook)
S = TypeVar("S", default=None)

_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?")
_SECRET = ("v1", "Secret")


class Reactor(Generic[S]):
    """A set of handlers, with everything that they watch, read and write."""

    def __init__(
        self,
        name: str,
        *,
        version: str = "1",
        attempts: int = 5,
        settings: type[S] | None = None,
        report_failures: bool = False,
    ) -> None:
        """With `report_failures`, a dead letter is also a Warning Event on its object."""
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise UserError(
                f"{name!r} cannot name a reactor: use up to 40 lower-case letters, digits and dashes"
            )
        if not isinstance(attempts, int) or attempts < 1:
            raise UserError(f"reactor {name}: attempts must be a whole number of at least 1")
        if settings is not None:
            from bus.api.settings import Settings

            if not isinstance(settings, type) or not issubclass(settings, Settings):
                raise UserError(f"reactor {name}: settings must be a class that derives from bus.Settings")
        self.name = name
        self.version = str(version)
        self.attempts = attempts
        self._settings_model: Any = settings
        self._reports_failures = report_failures
        self._handlers: dict[Route, Handler] = {}
        self._relays: list[Route] = []
        self._validators: list[tuple[str, str, Handler]] = []
        self._access = AccessList()
        self._definitions: list[Object] = []
        self._lifespan: Hook | None = None
        self._has_started = False
        if report_failures:
            self.writes("v1", "Event", "create")

    @property
    def settings(self) -> S:
        """As the environment has them now."""
        return self._read_settings({})

    def _read_settings(self, overrides: dict[str, Any]) -> S:
        if not self._settings_model:
            if overrides:
                raise UserError(f"reactor {self.name} declares no settings")
            return cast(S, None)
        from bus.api import settings

        return cast(S, settings.read(self._settings_model, self.name, overrides))

    @contextlib.contextmanager
    def _declaring(self) -> Iterator[None]:
        try:
            if self._has_started:
                raise UserError("it has started, so this would never take effect: declare it at import")
            yield
        except UserError as error:
            raise UserError(f"reactor {self.name}: {error}") from error

    def on(
        self,
        api_version: str,
        kind: str,
        *,
        namespace: str | None = None,
        labels: str = "",
        annotations: str = "",
        fields: str = "",
        only: Iterable[str] | None = None,
        changes: Iterable[str] | None = None,
        unmasked: Iterable[str] = (),
        debounce: float | None = None,
        after_deploy: bool = True,
        deadline: float | None = None,
        plural: str | None = None,
        namespaced: bool | None = None,
    ) -> Callable[[H], H]:
        """Handles the latest state of these objects, and their deletion.

        The kind "*" is each served kind, as metadata. New code or settings have each object handled again,
        unless `after_deploy` is false.
        """
        with self._declaring():
            watch = _watch(
                api_version,
                kind,
                namespace,
                labels=labels,
                annotations=annotations,
                fields=fields,
                only=only,
                unmasked=unmasked,
                may_be_any=True,
            )
            self._allow(watch, () if watch.covers(*_SECRET) else ("get",), plural, namespaced)
            wanted = arguments.paths("changes", changes or ())
            if changes is not None and not wanted:
                raise UserError('changes names no field: leave it out, or write changes=["spec"]')
            arguments.require_on_the_bus("changes", watch, wanted)
            if not isinstance(after_deploy, bool):
                raise UserError("after_deploy is True or False")
            route = Route(
                "",
                watch,
                changes=wanted,
                deadline=arguments.seconds("deadline", deadline),
                after_deploy=after_deploy,
                debounce=arguments.seconds("debounce", debounce) or 0,
            )
        return functools.partial(self._add, route)

    def on_emitted(self, type: str, *, deadline: float | None = None) -> Callable[[H], H]:
        """Handles each event of this type that `ctx.emit`, or any NATS client, sends."""
        with self._declaring():
            if not isinstance(type, str) or not 0 < len(type) <= 200:
                raise UserError('name the type, as in on_emitted("com.example.done")')
            route = Route("", emitted_type=type, deadline=arguments.seconds("deadline", deadline))
        return functools.partial(self._add, route)

    def on_webhook(self, name: str, *, deadline: float | None = None) -> Callable[[H], H]:
        """Handles each request that the gateway accepts at POST /hooks/<reactor>/<name>."""
        with self._declaring():
            if not isinstance(name, str) or not _NAME.fullmatch(name):
                raise UserError(
                    f"{name!r} cannot name a webhook: use up to 40 lower-case letters, digits and dashes"
                )
            route = Route("", webhook=f"{self.name}/{name}", deadline=arguments.seconds("deadline", deadline))
        return functools.partial(self._add, route)

    def on_schedule(
        self,
        cron: str,
        *,
        zone: str = "UTC",
        catch_up: float = 3600,
        each: tuple[str, str] | None = None,
        namespace: str | None = None,
        labels: str = "",
        annotations: str = "",
        fields: str = "",
        only: Iterable[str] | None = None,
        deadline: float | None = None,
        plural: str | None = None,
        namespaced: bool | None = None,
    ) -> Callable[[H], H]:
        """Runs at each tick: once, or with `each=(apiVersion, kind)` in an attempt for each such object.

        A tick that cannot start within `catch_up` seconds becomes a dead letter.
        """
        with self._declaring():
            schedule, watch = arguments.schedule(cron, zone, catch_up), None
            if each is not None:
                if not isinstance(each, tuple | list) or [type(part) for part in each] != [str, str]:
                    raise UserError('each is an apiVersion and a kind, as in each=("apps/v1", "Deployment")')
                watch = _watch(
                    each[0],
                    each[1],
                    namespace,
                    labels=labels,
                    annotations=annotations,
                    fields=fields,
                    only=only,
                )
                self._allow(watch, () if tuple(each) == _SECRET else ("get",), plural, namespaced)
            elif any((namespace, labels, annotations, fields, plural)) or (only, namespaced) != (None, None):
                raise UserError('a schedule selects objects only with each=("apps/v1", "Deployment")')
            route = Route("", watch, deadline=arguments.seconds("deadline", deadline), schedule=schedule)
        return functools.partial(self._add, route)

    def finalizer(
        self,
        api_version: str,
        kind: str,
        *,
        name: str,
        namespace: str | None = None,
        only: Iterable[str] | None = None,
        unmasked: Iterable[str] = (),
        deadline: float | None = None,
        plural: str | None = None,
        namespaced: bool | None = None,
    ) -> Callable[[H], H]:
        """Keeps a deleted object until this clean-up has returned. It is retried unless it rejects."""
        with self._declaring():
            arguments.require_finalizer_name(name)
            # With a selector, an object could leave the watch and keep the finalizer for ever.
            watch = _watch(api_version, kind, namespace, only=only, unmasked=unmasked)
            self._allow(watch, ("get", FINALIZE.name), plural, namespaced)
            seconds = arguments.seconds("deadline", deadline)
            route = Route("", watch, changes=("metadata.finalizers",), deadline=seconds, finalizer=name)
        return functools.partial(self._add, route)

    def validate(
        self, api_version: str, kind: str, *, plural: str | None = None, namespaced: bool | None = None
    ) -> Callable[[H], H]:
        """Checks each new or edited object before it is stored. `Reject` refuses it, and `ctx` only reads."""
        with self._declaring():
            if "*" in f"{api_version}{kind}":
                raise UserError("validate takes one kind: every write in the cluster would wait for it")
            self._access.checked(api_version, kind, (), None, None, plural, namespaced)

        def add(handler: H) -> H:
            with self._declaring():
                arguments.name_of_handler(handler)
            self._validators.append((api_version, kind, handler))
            return handler

        return add

    def _add(self, route: Route, handler: H) -> H:
        with self._declaring():
            route = replace(route, handler=arguments.name_of_handler(handler))
            for other in self._handlers:
                if other.id == route.id:
                    raise UserError(
                        f"two handlers named {route.handler} take {route.source.description}; rename one"
                    )
                is_same_name = route.finalizer and other.finalizer == route.finalizer
                if is_same_name and route.watch and other.watch and route.watch.overlaps(other.watch):
                    raise UserError(
                        f"{other.handler} and {route.handler} both clean up for {route.finalizer}"
                    )
        self._handlers[route] = handler
        return handler

    def owns(
        self,
        api_version: str,
        kind: str,
        *,
        namespace: str | None = None,
        plural: str | None = None,
        namespaced: bool | None = None,
    ) -> None:
        """Allows `ctx.apply` and `ctx.prune` of this kind. A child that changes or goes wakes its owner."""
        with self._declaring():
            watch = _watch(api_version, kind, namespace, labels=f"{applied.APPLIER_LABEL}={self.name}")
            self._allow(watch, ("get", "apply", "delete"), plural, namespaced)
        watch = replace(watch, manager=applied.manager_of(self.name))
        self._relays.append(Route("owns", watch, wakes_owner=True))

    def follows(
        self,
        api_version: str,
        kind: str,
        *,
        by: str | Iterable[str],
        namespace: str | None = None,
        labels: str = "",
        annotations: str = "",
        only: Iterable[str] | None = None,
        plural: str | None = None,
        namespaced: bool | None = None,
    ) -> None:
        """When one of these comes, changes or goes, wakes the objects that name it in a field of `by`."""
        with self._declaring():
            if not (paths := arguments.paths("by", [by] if isinstance(by, str) else by)):
                raise UserError('by names no field: write by="spec.secretName", or a list of such')
            kept = None if only is None else arguments.listed("only", only)
            watch = _watch(api_version, kind, namespace, labels=labels, annotations=annotations, only=kept)
            self._allow(watch, () if kept == () else ("get",), plural, namespaced)
        # The name is part of a key, so it cannot hold them all.
        more = f"-and-{digest(' '.join(paths).encode(), 6)}" if paths[1:] else ""
        self._relays.append(Route(f"follows-{paths[0]}{more}", watch, wakes_by=" ".join(paths)))

    def _allow(
        self, watch: Watch, verbs: tuple[str, ...], plural: str | None, namespaced: bool | None
    ) -> None:
        """Lets the bridge watch these objects, and the reactor do this to them."""
        name = selectors.only_name(watch.fields)
        listing = self._access.checked(
            watch.api_version, watch.kind, ("list", "watch"), watch.namespace, name, plural, namespaced
        )
        self._access.bridge.append(listing)
        if verbs:
            self._access.own.append(replace(listing, verbs=verbs))

    def defines(
        self,
        api_version: str,
        kind: str,
        *,
        spec: type[Any] | None = None,
        status: type[Any] | None = None,
        short_names: Iterable[str] = (),
        columns: dict[str, str] | None = None,
        rules: dict[str, str] | None = None,
        plural: str | None = None,
        namespaced: bool | None = None,
        crd: Object | None = None,
    ) -> None:
        """Ships a CRD, made from pydantic models or hand-written, and allows status writes.

        `rules` maps CEL on the spec to its message. Call it again for a second, compatible version.
        """
        from bus.api.defining import define

        with self._declaring():
            define(
                self._definitions,
                self._access,
                api_version,
                kind,
                crd=crd,
                plural=plural,
                namespaced=namespaced,
                spec=spec,
                status=status,
                short_names=short_names,
                columns=columns,
                rules=rules,
            )

    def lifespan(self, hook: K) -> K:
        """Runs up to its `yield` when a replica starts, and on when it stops. It yields `ctx.resources`."""
        with self._declaring():
            if not inspect.isasyncgenfunction(hook) or inspect.signature(hook).parameters:
                raise UserError("the lifespan is an `async def` without arguments that yields once")
            if self._lifespan:
                raise UserError("it has a lifespan already")
        self._lifespan = hook
        return cast(K, hook)

    def reads(
        self,
        api_version: str,
        kind: str,
        *verbs: str,
        namespace: str | None = None,
        name: str | None = None,
        plural: str | None = None,
        namespaced: bool | None = None,
    ) -> None:
        """Allows `get`, `list` or a pod's `logs`. With no verb it allows the first two."""
        with self._declaring():
            verbs = verbs or (("get",) if name else ("get", "list"))
            arguments.require_verbs("reads", verbs, FOR_READS)
            self._access.own.append(
                self._access.checked(api_version, kind, verbs, namespace, name, plural, namespaced)
            )

    def writes(
        self,
        api_version: str,
        kind: str,
        *verbs: str,
        namespace: str | None = None,
        name: str | None = None,
        plural: str | None = None,
        namespaced: bool | None = None,
    ) -> None:
        """Allows `create`, `update`, `status`, `delete`, `apply`, `scale`, `evict` or `exec`, with `get`.

        `bind` and `escalate`, of a role, let what the reactor writes grant more than it holds itself.
        """
        with self._declaring():
            arguments.require_verbs("writes", verbs, FOR_WRITES)
            # `ctx.report` looks before it creates.
            if set(verbs) != {"create"} or kind == "Event":
                verbs = ("get", *verbs)
            self._access.own.append(
                self._access.checked(api_version, kind, verbs, namespace, name, plural, namespaced)
            )


def _watch(
    api_version: str,
    kind: str,
    namespace: str | None,
    *,
    labels: str = "",
    annotations: str = "",
    fields: str = "",
    only: Iterable[str] | None = None,
    unmasked: Iterable[str] = (),
    may_be_any: bool = False,
) -> Watch:
    arguments.require_selectors(labels, fields, annotations)
    kept = None if only is None else arguments.listed("only", only)
    plain = arguments.paths("unmasked", unmasked)
    if kind == kinds.ANY:
        if not may_be_any:
            raise UserError('only on, reads and writes take the kind "*"')
        if kept or plain or any(term.key != "metadata.name" for term in selectors.parse_fields(fields)):
            raise UserError(
                'of the kind "*" only masked metadata is watched: it takes no only= or unmasked=, '
                "and in fields= just metadata.name"
            )
        api_version, kept = wildcard_version(api_version), ()
    if (api_version, kind) == _SECRET:
        if plain:
            raise UserError("nothing of a Secret can be unmasked on the bus: read it with ctx.get")
        kept = ()
    watch = Watch(api_version, kind, namespace, labels, fields, annotations, kept, plain)
    arguments.require_on_the_bus("unmasked", watch, plain)
    return watch
