"""Keeps a reactor's roles in a namespace that is being deleted, until its clean-ups there have run.

The namespace controller deletes bindings together with everything else, and the clean-ups would then be
forbidden for ever. A finalizer on the bindings would outlive an uninstall, and a ClusterRoleBinding would
reach other namespaces. An admission policy does neither: it refuses the controller, which tries again.
"""

import json

from bus.manifests import policies
from bus.manifests.owner import Owner
from bus.manifests.roles import RBAC, grants_of
from bus.model.declarations import Declaration
from bus.model.objects import Object

_KEPT = "kubereactor keeps its roles"


def policy_of(declaration: Declaration) -> list[Object]:
    """With its binding. Empty for a reactor without finalizers."""
    if not (finalizers := sorted({route.finalizer for route in declaration.routes if route.finalizer})):
        return []
    names = sorted({grant.name for grant in grants_of(declaration)})
    # The namespace's conditions list the finalizers that remain. They cover every kind only once the
    # controller has been through all of them, and it has if they also quote this policy's refusal.
    was_refused = _has_condition("NamespaceDeletionContentFailure", f"c.message.contains('{_KEPT}')")
    ours = f"{json.dumps(finalizers)}.exists(name, c.message.contains(' ' + name + ' in '))"
    is_done = f"{was_refused} && !{_has_condition('NamespaceFinalizersRemaining', ours)}"
    deletions = {
        "apiGroups": [RBAC],
        "apiVersions": ["v1"],
        "operations": ["DELETE"],
        "resources": ["roles", "rolebindings"],
    }
    policy = {
        "failurePolicy": "Ignore",
        "matchConstraints": {"resourceRules": [deletions]},
        "matchConditions": [
            {"name": "ours", "expression": f"oldObject.metadata.name in {json.dumps(names)}"}
        ],
        "validations": [
            {
                "expression": "namespaceObject.status.phase != 'Terminating' || "
                f"(has(namespaceObject.status.conditions) && {is_done})",
                "message": f"{_KEPT} until the reactor {declaration.name} has cleaned up in this namespace",
            }
        ],
    }
    owner = Owner(declaration.name)
    return policies.enforced(owner, owner.full_name, policy)


def is_needed(declaration: Declaration) -> bool:
    """Whether some of its access comes from a binding within a namespace."""
    return bool(declaration.namespaces) or any(grant.namespace for grant in grants_of(declaration))


def _has_condition(name: str, test: str) -> str:
    return f"namespaceObject.status.conditions.exists(c, c.type == '{name}' && c.status == 'True' && {test})"
