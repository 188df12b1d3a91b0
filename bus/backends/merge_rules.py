"""Which lists server-side apply merges item by item, and which maps it replaces whole.

The API server reads this from its schemas, and a test compares the tables with those. A rule is found by
the last field names on the way to a value, the longest match first. `[]` is an item of a list, and the way
starts with the kind.
"""

from bus.model import kinds
from bus.model.objects import Object

Way = tuple[str, ...]
Keys = dict[str, str | None]
"""The fields that identify an item, each with its default. A set has none: its items identify themselves."""

_CUSTOM = "(custom)"
_NAME: Keys = {"name": None}
_CONTAINERS = ("containers", "initContainers", "ephemeralContainers")
_KEYS: dict[str, Keys] = {
    "metadata.finalizers": {},
    "metadata.ownerReferences": {"uid": None},
    "status.conditions": {"type": None},
    **dict.fromkeys((*_CONTAINERS, "env", "volumes", "spec.imagePullSecrets", "schedulingGates"), _NAME),
    **dict.fromkeys(("resourceClaims", "claims", "webhooks", "matchConditions", "variables"), _NAME),
    **{f"{name}.[].ports": {"containerPort": None, "protocol": "TCP"} for name in _CONTAINERS},
    "Service.spec.ports": {"port": None, "protocol": "TCP"},
    "ServiceAccount.secrets": _NAME,
    "hostAliases": {"ip": None},
    "topologySpreadConstraints": {"topologyKey": None, "whenUnsatisfiable": None},
    "volumeDevices": {"devicePath": None},
    "volumeMounts": {"mountPath": None},
}
_ATOMIC_MAPS = {
    *("selector", "nodeSelector", "labelSelector", "namespaceSelector", "objectSelector", "podSelector"),
    *("scopeSelector", "nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution"),
    *("configMapKeyRef", "secretKeyRef", "fieldRef", "fileKeyRef", "resourceFieldRef", "secretRef"),
    *("nodePublishSecretRef", "roleRef", "dataSource", "defaultBackend.resource", "service.port"),
    *("metadata.ownerReferences.[]", "imagePullSecrets.[]", "ServiceAccount.secrets.[]"),
}
_OF_CUSTOM_KINDS = {
    "metadata.finalizers",
    "metadata.ownerReferences",
    "metadata.ownerReferences.[]",
    "status.conditions",
}


def start_of(obj: Object) -> Way:
    is_custom = kinds.is_namespaced(obj["apiVersion"], obj["kind"]) is None
    return (_CUSTOM if is_custom else obj["kind"],)


def keys_of(way: Way) -> Keys | None:
    """None for a list that is replaced whole."""
    return next((_KEYS[ending] for ending in _endings(way) if ending in _KEYS), None)


def is_atomic_map(way: Way) -> bool:
    return not _ATOMIC_MAPS.isdisjoint(_endings(way))


def _endings(way: Way) -> list[str]:
    if way[0] == _CUSTOM:
        return list(_OF_CUSTOM_KINDS & {".".join(way[1:])})
    return [".".join(way[-length:]) for length in (3, 2, 1)]
