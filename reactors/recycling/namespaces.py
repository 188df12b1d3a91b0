"""Tells from a server's configuration every namespace in which its app pods can be found."""

import re
from collections.abc import Iterator

from reactors._shared.shinyproxy.jackson import UnreadableError
from reactors._shared.shinyproxy.patches import EXPRESSION, Operation, blank_expressions, read_patch
from reactors._shared.shinyproxy.spring import Setting, SpringConfig, UndecidableError
from reactors.recycling import objects

_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_THIS_CLUSTER = re.compile(r"(https://kubernetes\.default(\.svc(\.cluster\.local)?)?(:443)?/?)?")
_NAMESPACE = ("metadata", "namespace")
_IDENTITY = (
    _NAMESPACE,
    ("metadata", "labels", objects.PROXIED_APP),
    ("metadata", "labels", objects.HASH),
)


def app_namespaces(config: SpringConfig) -> set[str]:
    """Raises `UndecidableError` if a list of these namespaces could miss an app."""
    _require_this_cluster(config)
    # ShinyProxy falls back to `default`, not to its own namespace.
    names = {_checked(config.text("proxy.kubernetes.namespace", "default"), "proxy.kubernetes.namespace")}
    names |= {_checked(name, "appNamespaces") for name in config.items("app-namespaces")}
    for setting in config.under("proxy.specs"):
        if setting.name.endswith("patches"):
            names.update(_patched_namespaces(setting))
    return names


def _require_this_cluster(config: SpringConfig) -> None:
    backend = config.text("proxy.container-backend").lower()
    if backend != "kubernetes" and (backend or config.under("proxy.docker")):
        raise UndecidableError("proxy.container-backend", "is not kubernetes")
    if not _THIS_CLUSTER.fullmatch(config.text("proxy.kubernetes.url")):
        raise UndecidableError("proxy.kubernetes.url", "may name another cluster")


def _checked(name: object, origin: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UndecidableError(origin, "does not name a fixed namespace")
    return name


def _patched_namespaces(setting: Setting) -> Iterator[str]:
    text = blank_expressions(setting.text if setting.raw is None else setting.raw)
    try:
        operations = read_patch(text) if text.strip() else []
    except UnreadableError:
        # The parser's error behind it can quote the patch, which may hold a password.
        raise UndecidableError(setting.origin, "cannot be read as a patch") from None
    for operation in operations:
        if operation.op in ("add", "replace") and operation.path == _NAMESPACE:
            yield _checked(operation.value, setting.origin)
        elif _may_hide_the_pod(operation):
            raise UndecidableError(
                setting.origin, "may change the namespace or labels by which apps are found"
            )


def _may_hide_the_pod(operation: Operation) -> bool:
    changed = [] if operation.op == "test" else [operation.path]
    if operation.op == "move" and operation.source is not None:
        changed.append(operation.source)
    return any(_overlaps(path, needed) for path in changed for needed in _IDENTITY)


def _overlaps(path: tuple[str, ...], needed: tuple[str, ...]) -> bool:
    for part, wanted in zip(path, needed, strict=False):
        if EXPRESSION in part:
            return wanted.startswith(part.partition(EXPRESSION)[0])
        if part != wanted:
            return False
    return True
