"""How a reactor is declared. Mistakes are refused here, at import, with what to change."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from bus.model import kinds, selectors
from bus.model.declarations import READ_VERBS, WRITE_VERBS, Access, Route, Watch
from bus.model.errors import Reject, UserError
from bus.model.outcomes import Again

Handler = Callable[[Any, Any], Awaitable[Again | None]]
H = TypeVar("H", bound=Handler)
S = TypeVar("S", default=None)

_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?")
_API_VERSION = re.compile(r"([a-z0-9.-]+/)?v[a-z0-9]+")


class Reactor(Generic[S]):
    """A set of handlers, with everything that they watch, read and write."""

    def __init__(
        self, name: str, *, version: str = "1", attempts: int = 5, settings: type[S] | None = None
    ) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise UserError(
                f"{name!r} cannot name a reactor: use up to 40 lower-case letters, digits and dashes"
            )
        if not isinstance(attempts, int) or attempts < 1:
            raise UserError(f"reactor {name}: attempts must be a whole number of at least 1")
        if settings is not None:
            from bus.handler.settings import Settings

            if not isinstance(settings, type) or not issubclass(settings, Settings):
                raise UserError(f"reactor {name}: settings must be a class that derives from bus.Settings")
        self.name = name
        self.version = str(version)
        self.attempts = attempts
        self._settings_model: Any = settings
        self._handlers: dict[Route, Handler] = {}
        self._access: list[Access] = []
        self._bridge_access: list[Access] = []
        self._namespaced: dict[tuple[str, str], bool] = {}
        """What `namespaced=` said of custom kinds, by group and kind."""

    @property
    def settings(self) -> S:
        """As the environment has them now."""
        return self._read_settings({})

    def _read_settings(self, overrides: dict[str, Any]) -> S:
        if not self._settings_model:
            if overrides:
                raise UserError(f"reactor {self.name} declares no settings")
            return cast(S, None)
        from bus.handler import settings

        return cast(S, settings.read(self._settings_model, self.name, overrides))

    def on(
        self,
        api_version: str,
        kind: str,
        *,
        namespace: str | None = None,
        labels: str = "",
        fields: str = "",
        only: Iterable[str] | None = None,
        plural: str | None = None,
        namespaced: bool | None = None,
    ) -> Callable[[H], H]:
        """Handles the latest state of these objects, and their deletion."""
        for argument, selector, parse in (
            ("labels", labels, selectors.parse_labels),
            ("fields", fields, selectors.parse_fields),
        ):
            if not isinstance(selector, str):
                raise UserError(f'reactor {self.name}: {argument} is a selector in text, such as "a=b,c"')
            try:
                parse(selector)
            except ValueError as error:
                raise UserError(f"reactor {self.name}: in {argument}, {error}") from None
        if isinstance(only, str):
            raise UserError(f"reactor {self.name}: only is a list of fields; write only=[{only!r}]")
        name = selectors.only_name(fields)
        listing = self._checked(api_version, kind, ("list", "watch"), namespace, name, plural, namespaced)
        is_secret = (api_version, kind) == ("v1", "Secret")
        named = () if is_secret else None if only is None else tuple(sorted(set(only)))
        watch = Watch(api_version, kind, namespace, labels, fields, named)
        self._bridge_access.append(listing)
        if not is_secret:
            self.reads(api_version, kind, "get", namespace=namespace, name=name, plural=plural)
        return lambda handler: self._add(handler, watch, "")

    def on_emitted(self, type: str) -> Callable[[H], H]:
        """Handles each event of this type that `ctx.emit`, or any NATS client, sends."""
        if not isinstance(type, str) or not 0 < len(type) <= 200:
            raise UserError(f'reactor {self.name}: name the type, as in on_emitted("com.example.done")')
        return lambda handler: self._add(handler, None, type)

    def _add(self, handler: H, watch: Watch | None, emitted_type: str) -> H:
        name = getattr(handler, "__name__", "handler")
        if not inspect.iscoroutinefunction(handler):
            raise UserError(f"reactor {self.name}: handler {name} must be declared with `async def`")
        try:
            inspect.signature(handler).bind(None, None)
        except TypeError:
            raise UserError(f"reactor {self.name}: handler {name} must take (event, ctx)") from None
        if (route := Route(name, watch, emitted_type)) in self._handlers:
            raise UserError(
                f"reactor {self.name}: two handlers named {name} take {watch or emitted_type}; rename one"
            )
        self._handlers[route] = handler
        return cast(H, handler)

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
        """Allows `get`, `list`, or both if no verb is given."""
        verbs = verbs or (("get",) if name else READ_VERBS)
        self._require_verbs("reads", verbs, READ_VERBS)
        self._access.append(self._checked(api_version, kind, verbs, namespace, name, plural, namespaced))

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
        """Allows `create`, `update`, `status` or `delete`, and the `get` that guards them."""
        self._require_verbs("writes", verbs, WRITE_VERBS)
        # `ctx.report` looks before it creates.
        if set(verbs) != {"create"} or kind == "Event":
            verbs = ("get", *verbs)
        self._access.append(self._checked(api_version, kind, verbs, namespace, name, plural, namespaced))

    def _require_verbs(self, method: str, verbs: tuple[str, ...], known: tuple[str, ...]) -> None:
        if not verbs or not all(verb in known for verb in verbs):
            raise UserError(
                f"reactor {self.name}: {method}() takes one or more of {', '.join(known)}, not {list(verbs)}"
            )

    def _checked(
        self,
        api_version: str,
        kind: str,
        verbs: tuple[str, ...],
        namespace: str | None,
        name: str | None,
        plural: str | None,
        namespaced: bool | None,
    ) -> Access:
        if not _API_VERSION.fullmatch(str(api_version)) or not kinds.is_kind(api_version, str(kind)):
            raise UserError(
                f"reactor {self.name}: ({api_version!r}, {kind!r}) is not an apiVersion and a kind "
                'as a manifest has them, such as ("apps/v1", "Deployment")'
            )
        try:
            kinds.require_names(namespace, name or None)
        except Reject as error:
            raise UserError(f"reactor {self.name}: {error}") from error
        if namespaced is not None:
            self._declare_scope(api_version, kind, namespaced)
        if namespace and self._is_namespaced(api_version, kind) is False:
            raise UserError(f"reactor {self.name}: {kind} is cluster-wide; leave out the namespace")
        return Access(api_version, kind, plural or kinds.plural_of(kind), verbs, namespace, name)

    def _is_namespaced(self, api_version: str, kind: str) -> bool | None:
        return self._namespaced.get(
            (kinds.group_of(api_version), kind), kinds.is_namespaced(api_version, kind)
        )

    def _declare_scope(self, api_version: str, kind: str, namespaced: bool) -> None:
        """It holds for every declaration of the kind, earlier ones too."""
        if not isinstance(namespaced, bool):
            raise UserError(f"reactor {self.name}: namespaced is True or False, not {namespaced!r}")
        key, known = (kinds.group_of(api_version), kind), self._is_namespaced(api_version, kind)
        if known not in (None, namespaced):
            scope = "namespaced" if known else "cluster-wide"
            source = "was declared" if key in self._namespaced else "is"
            raise UserError(
                f"reactor {self.name}: {kind} {source} {scope}; leave out namespaced={namespaced}"
            )
        if not namespaced and any(
            each.namespace and (kinds.group_of(each.api_version), each.kind) == key for each in self._access
        ):
            raise UserError(f"reactor {self.name}: {kind} is cluster-wide; leave out the namespace")
        if known is None:
            self._namespaced[key] = namespaced
