"""Reads the operator's labels and the few fields of Kubernetes objects that recycling needs.

Objects stay plain dicts: a model's validation error would quote its input, and these hold passwords.
"""

from datetime import datetime
from typing import Any

from reactors._shared.conventions import IGNORE

Object = dict[str, Any]

HASH = "openanalytics.eu/sp-instance"
REVISION = "openanalytics.eu/sp-instance-revision"
REALM = "openanalytics.eu/sp-realm-id"
RESOURCE_NAME = "openanalytics.eu/sp-resource-name"
PROXIED_APP = "openanalytics.eu/sp-proxied-app"
SHARED_APP = "openanalytics.eu/sp-delegate-proxy"
MAX_LIFETIME = "openanalytics.eu/sp-max-lifetime"


def dig(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def name(obj: Object) -> str:
    return str(obj["metadata"]["name"])


def uid(obj: Object) -> str:
    return str(obj["metadata"]["uid"])


def labels(obj: Object | None) -> dict[str, str]:
    return dig(obj, "metadata", "labels") or {}


def annotations(obj: Object) -> dict[str, str]:
    return dig(obj, "metadata", "annotations") or {}


def owners(obj: Object) -> set[str]:
    return {owner.get("uid") for owner in dig(obj, "metadata", "ownerReferences") or []}


def created(obj: Object) -> datetime | None:
    stamp = dig(obj, "metadata", "creationTimestamp")
    return datetime.fromisoformat(stamp) if stamp else None


def terminating(obj: Object) -> bool:
    return bool(dig(obj, "metadata", "deletionTimestamp"))


def leaving(obj: Object, now: datetime) -> bool:
    """Whether it is being deleted and still within its grace period."""
    return terminating(obj) and now <= datetime.fromisoformat(obj["metadata"]["deletionTimestamp"])


def finished(pod: Object) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def ignored(obj: Object) -> bool:
    return IGNORE in annotations(obj)


def config_maps_used(workload: Object) -> set[str]:
    """The ConfigMaps that a pod or a ReplicaSet refers to, as a volume or in its environment."""
    names, pending = set(), [workload.get("spec")]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            names |= {dig(value, key, "name") for key in ("configMap", "configMapRef", "configMapKeyRef")}
            pending += value.values()
        elif isinstance(value, list):
            pending += value
    return names - {None}


def some_names(pods: list[Object]) -> str:
    names = sorted(f"{pod['metadata']['namespace']}/{name(pod)}" for pod in pods)
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
