"""RBAC that allows exactly what a reactor declared, and lets the bridge watch for it."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

from bus.manifests.owner import BRIDGE, Owner
from bus.model.declarations import Access, Declaration
from bus.model.kinds import group_of
from bus.model.objects import Object
from bus.model.verbs import BY_NAME, CREATE

RBAC = "rbac.authorization.k8s.io"
SCOPE_LABEL = "kubereactor/scope"
"""Marks the bindings that an install for chosen namespaces replaces with one in each."""


@dataclasses.dataclass(frozen=True)
class Grant:
    """One role and who holds it, wherever kubereactor is installed and whichever namespaces it watches."""

    name: str
    holder: Owner
    scope: Literal["namespaces", "cluster", "local"]
    """Each watched namespace, kinds that have none, or just `namespace`."""
    rules: list[Object]
    namespace: str = ""


def grants_of(declaration: Declaration) -> Iterator[Grant]:
    """The bridge's share is separate for each reactor, so that it comes and goes with that reactor."""
    name = f"kubereactor:{declaration.name}"
    yield from _grants(Owner(declaration.name), name, declaration.access)
    yield from _grants(BRIDGE, f"{name}:bridge", declaration.bridge_access)


def _grants(holder: Owner, name: str, access: Iterable[Access]) -> Iterator[Grant]:
    cluster_wide: list[Access] = []
    by_namespace: dict[str, list[Access]] = defaultdict(list)
    for each in access:
        (cluster_wide if each.cluster_wide else by_namespace[each.namespace or ""]).append(each)

    if anywhere := by_namespace.pop("", None):
        yield Grant(name, holder, "namespaces", rules_for(anywhere))
    if cluster_wide:
        yield Grant(f"{name}:cluster", holder, "cluster", rules_for(cluster_wide))
    for namespace, allowed in sorted(by_namespace.items()):
        yield Grant(f"{name}:local", holder, "local", rules_for(allowed), namespace)


def roles_of(declaration: Declaration, owner: Owner) -> Iterator[Object]:
    for grant in grants_of(declaration):
        yield from _role_and_bindings(grant, owner, declaration.namespaces)


def _role_and_bindings(grant: Grant, owner: Owner, watched: tuple[str, ...]) -> Iterator[Object]:
    holder = owner if owner.is_standalone else grant.holder
    labels = owner.labels | {"app.kubernetes.io/component": holder.component}
    account = {"kind": "ServiceAccount", "name": holder.full_name, "namespace": holder.namespace}
    kind = "Role" if grant.namespace else "ClusterRole"

    def metadata(namespace: str, **more_labels: str) -> Object:
        place = {"namespace": namespace} if namespace else {}
        return {"name": grant.name, **place, "labels": labels | more_labels}

    def binding(namespace: str, **more_labels: str) -> Object:
        return {
            "apiVersion": f"{RBAC}/v1",
            "kind": "RoleBinding" if namespace else "ClusterRoleBinding",
            "metadata": metadata(namespace, **more_labels),
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": grant.name},
            "subjects": [account],
        }

    yield {
        "apiVersion": f"{RBAC}/v1",
        "kind": kind,
        "metadata": metadata(grant.namespace),
        "rules": grant.rules,
    }
    if grant.scope != "namespaces":
        yield binding(grant.namespace)
    elif watched:
        yield from map(binding, watched)
    else:
        yield binding("", **{SCOPE_LABEL: "namespaces"})


def rules_for(access: Iterable[Access]) -> list[Object]:
    verbs: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for each in access:
        for verb in map(BY_NAME.__getitem__, each.verbs):
            # RBAC sees no name in a create, so a named rule would refuse it. `ctx` still checks the name.
            name = "" if verb is CREATE else each.name or ""
            verbs[group_of(each.api_version), each.plural + verb.subresource, name].update(verb.rbac)
    resources: dict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for (group, resource, name), granted in sorted(verbs.items()):
        resources[group, name, tuple(sorted(granted))].append(resource)
    return [
        {
            "apiGroups": [group],
            "resources": plurals,
            **({"resourceNames": [name]} if name else {}),
            "verbs": list(allowed),
        }
        for (group, name, allowed), plurals in resources.items()
    ]
