"""What has the API server ask a reactor's replicas. The replicas fill in the Secret and the `caBundle`."""

from collections.abc import Sequence

from bus.api.bound import BoundReactor
from bus.manifests import policies
from bus.manifests.owner import Owner
from bus.manifests.roles import RBAC
from bus.model import admission
from bus.model.kinds import group_of
from bus.model.objects import Object, Ref

_NAMESPACE_LABEL = "kubernetes.io/metadata.name"
_CONFIGURATIONS = "validatingwebhookconfigurations"
_WEBHOOKS, _OLD_WEBHOOKS = (f"dyn({each}).?webhooks.orValue([])" for each in ("object", "oldObject"))
_ONLY_THE_BUNDLE_CHANGES = (
    "object.metadata.?finalizers == oldObject.metadata.?finalizers && "
    f"size({_WEBHOOKS}) == size({_OLD_WEBHOOKS}) && {_WEBHOOKS}.all(new, {_OLD_WEBHOOKS}.exists(old, "
    "size(new) == size(old) && new.all(key, key == 'clientConfig' || new[?key] == old[?key]) && "
    "['service', 'url'].all(key, new.clientConfig[?key] == old.clientConfig[?key])))"
)


def webhooks_of(bound: BoundReactor) -> list[Object]:
    """One for the kinds that the reactor defines and one for others, less what depends on the install."""
    versions: dict[tuple[bool, str, str], set[str]] = {}
    for api_version, kind, _ in bound.validators:
        is_defined = bound.defines(Ref(api_version, kind, None, ""))
        key = is_defined, group_of(api_version), bound.plural_of(api_version, kind)
        versions.setdefault(key, set()).add(api_version.rpartition("/")[2])
    return [
        {
            "name": f"{'defined' if wanted else 'other'}.{bound.name}.kubereactor",
            "failurePolicy": "Fail" if wanted else "Ignore",
            "rules": [
                {
                    "apiGroups": [group],
                    "apiVersions": sorted(names),
                    "resources": [plural],
                    "operations": ["CREATE", "UPDATE"],
                    # Rules are applied as a whole, so GitOps tools would see the server's default as a drift.
                    "scope": "*",
                }
                for (is_defined, group, plural), names in sorted(versions.items())
                if is_defined == wanted
            ],
            "matchConditions": [{"name": "is-no-part-of-a-deletion", "expression": admission.IS_CHECKED}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": admission.TIMEOUT,
        }
        for wanted in sorted({is_defined for is_defined, _, _ in versions})
    ]


def policy_of(bound: BoundReactor) -> list[Object]:
    """The role that lets replicas renew the `caBundle` would also let them ask for every Secret's writes."""
    if not bound.validators:
        return []
    owner, name = Owner(bound.name), admission.name_of(bound.name)
    edits = {
        "apiGroups": [policies.GROUP],
        "apiVersions": ["*"],
        "operations": ["UPDATE"],
        "resources": [_CONFIGURATIONS],
        "resourceNames": [name],
    }
    # In any namespace, since a chart is rendered for one later.
    is_replica = f"request.userInfo.username.matches('^system:serviceaccount:[^:]+:{owner.full_name}$')"
    message = f"the reactor {bound.name} may change only the caBundle of its configuration"
    policy = {
        "matchConstraints": {"resourceRules": [edits]},
        "matchConditions": [{"name": "by-a-replica", "expression": is_replica}],
        "validations": [{"expression": _ONLY_THE_BUNDLE_CHANGES, "message": message}],
    }
    return policies.enforced(owner, name, policy)


def objects_of(bound: BoundReactor, *, dry_run: bool, standalone: bool = False) -> list[Object]:
    """The configuration comes last, so that an apply which fails halfway refuses nothing."""
    owner = Owner(bound.name, standalone)
    name, here = admission.name_of(bound.name), owner.namespace

    def made(api_version: str, kind: str, *, is_local: bool = True, **fields: object) -> Object:
        metadata = {"name": name, **({"namespace": here} if is_local else {}), "labels": owner.labels}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

    def role(kind: str, group: str, resource: str) -> list[Object]:
        rule = {
            "apiGroups": [group],
            "resources": [resource],
            "resourceNames": [name],
            "verbs": ["get", "patch"],
        }
        account = {"kind": "ServiceAccount", "name": owner.full_name, "namespace": here}
        reference = {"apiGroup": RBAC, "kind": kind, "name": name}
        return [
            made(f"{RBAC}/v1", kind, is_local=kind == "Role", rules=[rule]),
            made(
                f"{RBAC}/v1", f"{kind}Binding", is_local=kind == "Role", roleRef=reference, subjects=[account]
            ),
        ]

    placed = {
        "clientConfig": {"service": {"name": name, "namespace": here, "path": "/validate", "port": 443}},
        "namespaceSelector": _selector(here, bound.core.namespaces),
        **({"failurePolicy": "Ignore"} if dry_run else {}),
    }
    webhooks = [each | placed for each in webhooks_of(bound)]
    for each in webhooks:
        # Such a pod may live among its objects, and needs none of a kind that it defines in order to start.
        if standalone and str(each["name"]).startswith("defined."):
            each["namespaceSelector"] = _selector("kube-system", bound.core.namespaces)
    if not webhooks:
        # `kubectl apply` deletes nothing. Had an earlier version validated, its kinds would stay refused.
        return [made(*admission.CONFIGURATION, is_local=False)] if bound.definitions else []
    port = {"name": "https", "port": 443, "targetPort": "admission"}
    policy = {
        "podSelector": {"matchLabels": owner.selector},
        "policyTypes": ["Ingress"],
        # No selector can name the API server.
        "ingress": [{"ports": [{"port": "admission"}]}],
    }
    return [
        made("v1", "Secret"),
        *role("Role", "", "secrets"),
        *policy_of(bound),
        *role("ClusterRole", policies.GROUP, _CONFIGURATIONS),
        made("v1", "Service", spec={"selector": owner.selector, "ports": [port]}),
        made("networking.k8s.io/v1", "NetworkPolicy", spec=policy),
        made(*admission.CONFIGURATION, is_local=False, webhooks=webhooks),
    ]


def _selector(own: str, chosen: Sequence[str]) -> Object:
    terms = [("NotIn", admission.skipped_namespaces(own)), *([("In", list(chosen))] if chosen else [])]
    return {"matchExpressions": [{"key": _NAMESPACE_LABEL, "operator": o, "values": v} for o, v in terms]}
