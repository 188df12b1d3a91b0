"""What a reactor has declared that it reads and writes, and what it has said of custom kinds."""

import re

from bus.model import kinds
from bus.model.declarations import Access
from bus.model.errors import Reject, UserError

_API_VERSION = re.compile(r"([a-z0-9.-]+/)?v[a-z0-9]+")
_RBAC = "rbac.authorization.k8s.io"


def wildcard_version(api_version: str) -> str:
    """As it is stored beside the kind `*`."""
    if not re.fullmatch(r"v1|\*|(\*|[a-z0-9.-]+)/\*", str(api_version)):
        raise UserError(
            f'the kind "*" goes with "*", a group such as "apps/*", or "v1", not with {api_version!r}'
        )
    return "*/*" if api_version == kinds.ANY else api_version


class AccessList:
    """Raises UserError, without the reactor's name, for a declaration that cannot be right."""

    def __init__(self) -> None:
        self.own: list[Access] = []
        self.bridge: list[Access] = []
        self._namespaced: dict[tuple[str, str], bool] = {}
        self._plurals: dict[tuple[str, str], str] = {}
        """Both by group and kind. What one declaration says of a kind holds for all of them."""

    def checked(
        self,
        api_version: str,
        kind: str,
        verbs: tuple[str, ...],
        namespace: str | None,
        name: str | None,
        plural: str | None,
        namespaced: bool | None,
    ) -> Access:
        if kind == kinds.ANY:
            api_version = wildcard_version(api_version)
            if plural or namespaced is not None:
                raise UserError('the kind "*" takes no plural or namespaced: the cluster is asked')
        elif not _API_VERSION.fullmatch(str(api_version)) or not kinds.is_kind(api_version, str(kind)):
            raise UserError(
                f"({api_version!r}, {kind!r}) is not an apiVersion and a kind "
                'as a manifest has them, such as ("apps/v1", "Deployment")'
            )
        try:
            kinds.require_names(namespace, name or None)
        except Reject as error:
            raise UserError(str(error)) from error
        if namespaced is not None:
            self._declare_scope(api_version, kind, namespaced)
        if namespace and self.is_namespaced(api_version, kind) is False:
            raise UserError(f"{kind} is cluster-wide; leave out the namespace")
        if (pod_verbs := {"logs", "evict", "exec"} & set(verbs)) and (api_version, kind) != ("v1", "Pod"):
            raise UserError(f"{min(pod_verbs)} is a verb of pods, not of {kind}")
        is_role = kinds.group_of(api_version) == _RBAC and kind in ("Role", "ClusterRole")
        if (role_verbs := {"bind", "escalate"} & set(verbs)) and not is_role:
            raise UserError(f"{min(role_verbs)} is a verb of a Role or ClusterRole, not of {kind}")
        if plural:
            self._plurals.setdefault((kinds.group_of(api_version), kind), plural)
        return Access(api_version, kind, plural or "", verbs, namespace, name)

    def plural_of(self, api_version: str, kind: str) -> str:
        return self._plurals.get((kinds.group_of(api_version), kind)) or kinds.plural_of(kind)

    def is_namespaced(self, api_version: str, kind: str) -> bool | None:
        return self._namespaced.get(
            (kinds.group_of(api_version), kind), kinds.is_namespaced(api_version, kind)
        )

    def _declare_scope(self, api_version: str, kind: str, namespaced: bool) -> None:
        if not isinstance(namespaced, bool):
            raise UserError(f"namespaced is True or False, not {namespaced!r}")
        key, known = (kinds.group_of(api_version), kind), self.is_namespaced(api_version, kind)
        if known not in (None, namespaced):
            scope = "namespaced" if known else "cluster-wide"
            source = "was declared" if key in self._namespaced else "is"
            raise UserError(f"{kind} {source} {scope}; leave out namespaced={namespaced}")
        if not namespaced and any(
            each.namespace and (kinds.group_of(each.api_version), each.kind) == key for each in self.own
        ):
            raise UserError(f"{kind} is cluster-wide; leave out the namespace")
        if known is None:
            self._namespaced[key] = namespaced
