"""What can be known of a kind and a name without a cluster to ask."""

import re

from bus.model.errors import Reject

ANY = "*"
"""As a kind, it stands for all of a group. The apiVersion is then `v1`, `<group>/*` or `*/*`."""

# Kubernetes' own kinds, by group. A test compares them with the API server's discovery.
_CLUSTER_WIDE = {
    "": "ComponentStatus Namespace Node PersistentVolume",
    "admissionregistration.k8s.io": "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding "
    "MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding "
    "ValidatingWebhookConfiguration",
    "apiextensions.k8s.io": "CustomResourceDefinition",
    "apiregistration.k8s.io": "APIService",
    "authentication.k8s.io": "SelfSubjectReview TokenReview",
    "authorization.k8s.io": "SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview",
    "certificates.k8s.io": "CertificateSigningRequest ClusterTrustBundle",
    "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
    "internal.apiserver.k8s.io": "StorageVersion",
    "networking.k8s.io": "IPAddress IngressClass ServiceCIDR",
    "node.k8s.io": "RuntimeClass",
    "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding",
    "resource.k8s.io": "DeviceClass DeviceTaintRule ResourceSlice",
    "scheduling.k8s.io": "PriorityClass",
    "storage.k8s.io": "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
    "storagemigration.k8s.io": "StorageVersionMigration",
}
_NAMESPACED = {
    "": "Binding ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod PodTemplate "
    "ReplicationController ResourceQuota Secret Service ServiceAccount",
    "apps": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "authorization.k8s.io": "LocalSubjectAccessReview",
    "autoscaling": "HorizontalPodAutoscaler",
    "batch": "CronJob Job",
    "certificates.k8s.io": "PodCertificateRequest",
    "coordination.k8s.io": "Lease LeaseCandidate",
    "discovery.k8s.io": "EndpointSlice",
    "events.k8s.io": "Event",
    "networking.k8s.io": "Ingress NetworkPolicy",
    "policy": "PodDisruptionBudget",
    "rbac.authorization.k8s.io": "Role RoleBinding",
    "resource.k8s.io": "ResourceClaim ResourceClaimTemplate",
    "storage.k8s.io": "CSIStorageCapacity",
}
BUILT_IN = {
    (group, kind): namespaced
    for namespaced, table in ((False, _CLUSTER_WIDE), (True, _NAMESPACED))
    for group, kinds in table.items()
    for kind in kinds.split()
}
"""Whether each is namespaced."""

_BUILT_IN_GROUPS = {group for group, _ in BUILT_IN}
_CLUSTER_WIDE_NAMES = {kind for (_, kind), namespaced in BUILT_IN.items() if not namespaced}
_KIND = re.compile(r"[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?")
_NOT_IN_A_NAME = re.compile(r"[/%\ud800-\udfff]")


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def is_in(api_version: str, kind: str, wanted_version: str, wanted_kind: str) -> bool:
    """Whether it is the wanted kind, at whatever version, or one that a wildcard stands for."""
    return wanted_kind in (ANY, kind) and group_of(wanted_version) in (ANY, group_of(api_version))


def described(api_version: str, kind: str) -> str:
    if kind != ANY:
        return f"{kind} {api_version}"
    return "every kind" if (group := group_of(api_version)) == ANY else f"every kind of {group or 'v1'}"


def plural_of(kind: str) -> str:
    name = kind.lower()
    if name in ("endpoints", ANY):
        return name
    if name.endswith(("s", "x", "z", "ch", "sh")):
        return name + "es"
    return name[:-1] + "ies" if name.endswith("y") and name[-2:-1] not in "aeiou" else name + "s"


def is_kind(api_version: str, kind: str) -> bool:
    """A custom kind may be in lower case. In Kubernetes' own groups that is a resource name, by mistake."""
    return bool(_KIND.fullmatch(kind)) and (
        kind[0].isupper() or group_of(api_version) not in _BUILT_IN_GROUPS
    )


def is_namespaced(api_version: str, kind: str) -> bool | None:
    """None for a kind that is not Kubernetes' own: only its author or the cluster can tell."""
    # A wildcard is narrowed to the chosen namespaces.
    return kind == ANY or BUILT_IN.get((group_of(api_version), kind))


def is_cluster_wide(kind: str) -> bool:
    """A guess, fit only for whether a test object that names no namespace is put into `default`."""
    return kind in _CLUSTER_WIDE_NAMES or kind.startswith("Cluster")


def is_name(name: object) -> bool:
    """The API server's rule for every kind. Anything else would address another object, or a subresource."""
    return isinstance(name, str) and name not in ("", ".", "..") and not _NOT_IN_A_NAME.search(name)


def require_names(namespace: str | None, name: str | None = None) -> None:
    """Raises Reject. None stands for no name, and None or "" for no namespace."""
    if namespace and not is_name(namespace):
        raise Reject(f"{namespace!r} is not a name of a namespace")
    if name is not None and not is_name(name):
        raise Reject(f"{name!r} is not a name")
