"""What an API server does to an object of any kind. The contract tests compare it with a real one."""

from bus.model import kinds
from bus.model.errors import Refused
from bus.model.objects import Object, Ref, at_path, is_deleting, merged
from bus.model.text import timestamp

_SET_BY_THE_SERVER = ("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "generation")
_GROUPS_WITH_GENERATIONS = ("apps", "batch")
_SCALED = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")


def has_status(definition: Object | None, api_version: str) -> bool | None:
    """Whether this CRD gives the version a status subresource. None if it does not say."""
    version = _version_in(definition, api_version)
    return None if version is None else at_path(version, "subresources.status") is not None


def schema_of(definition: Object | None, api_version: str) -> Object | None:
    schema: Object | None = at_path(_version_in(definition, api_version), "schema.openAPIV3Schema")
    return schema


def _version_in(definition: Object | None, api_version: str) -> Object | None:
    versions, name = at_path(definition, "spec.versions"), api_version.rpartition("/")[2]
    return next(
        (each for each in (versions if isinstance(versions, list) else ()) if at_path(each, "name") == name),
        None,
    )


def generation(before: Object | None, obj: Object, status_is_apart: bool) -> int | None:
    """None for a kind that is not known to count them."""
    earlier = at_path(before, "metadata.generation")
    if not before or not isinstance(earlier, int):
        is_custom = kinds.is_namespaced(obj["apiVersion"], obj["kind"]) is None
        return 1 if is_custom or kinds.group_of(obj["apiVersion"]) in _GROUPS_WITH_GENERATIONS else None
    apart = {"metadata", "status"} if status_is_apart else {"metadata"}
    is_changed = any(before.get(key) != obj.get(key) for key in (before.keys() | obj.keys()) - apart)
    return earlier + (is_changed or is_deleting(obj) != is_deleting(before))


def created(obj: Object, needs_namespace: bool, drops_status: bool) -> Object:
    """Raises Refused."""
    ref = Ref.of(obj)
    if needs_namespace and not ref.namespace:
        raise Refused(f"{ref} needs a namespace", status=405, reason="MethodNotAllowed")
    if not kinds.is_name(ref.name):
        raise _invalid(obj, "metadata.name is not a name")
    # A kubelet registers its node together with the status.
    dropped = {"status": None} if drops_status and ref.kind != "Node" else {}
    return dict(merged(obj, dropped | {"metadata": dict.fromkeys(("uid", *_SET_BY_THE_SERVER))}))


def patched(live: Object, patch: Object, keeps_status: bool) -> Object:
    """Raises Refused."""
    result = merged(live, {key: value for key, value in patch.items() if key != "status" or not keeps_status})
    old, new = live["metadata"], result.get("metadata")
    if not isinstance(new, dict) or any(new.get(key) != old.get(key) for key in ("name", "namespace", "uid")):
        raise _invalid(live, "its name, namespace and uid cannot change")
    if is_deleting(live) and any(
        name not in (old.get("finalizers") or ()) for name in new.get("finalizers", ())
    ):
        raise _invalid(live, "no finalizer can be added while it is being deleted")
    kept = {key: old.get(key) for key in ("resourceVersion", *_SET_BY_THE_SERVER)}
    return dict(merged(result, {"metadata": kept}))


def is_released(live: Object, result: Object) -> bool:
    """Whether a patch took the last finalizer off an object that only they were keeping."""
    old = live["metadata"]
    was_kept = is_deleting(live) and old.get("finalizers") and not old.get("deletionGracePeriodSeconds")
    return bool(was_kept) and not result["metadata"].get("finalizers")


def deleting(live: Object, now: float) -> Object:
    """An object that was deleted, and that its finalizers keep."""
    return dict(
        merged(live, {"metadata": {"deletionTimestamp": timestamp(now), "deletionGracePeriodSeconds": 0}})
    )


def replicas_path(obj: Object, definition: Object | None) -> str:
    """Raises Refused for a kind that cannot be scaled."""
    if not definition and (
        kinds.is_namespaced(obj["apiVersion"], obj["kind"]) is None or obj["kind"] in _SCALED
    ):
        return "spec.replicas"
    if path := at_path(_version_in(definition, obj["apiVersion"]), "subresources.scale.specReplicasPath"):
        return str(path).removeprefix(".")
    raise Refused(f"{obj['kind']} has no scale subresource", status=404, reason="NotFound")


def guards(budget: Object, pod: Object) -> bool:
    """Whether an eviction of the pod must pass this budget. It goes by `matchLabels`."""
    if budget["kind"] != "PodDisruptionBudget" or Ref.of(budget).namespace != Ref.of(pod).namespace:
        return False
    wanted, labels = at_path(budget, "spec.selector.matchLabels") or {}, pod["metadata"].get("labels") or {}
    is_covered = at_path(budget, "spec.selector") is not None and wanted.items() <= labels.items()
    is_running = at_path(pod, "status.phase") not in ("Pending", "Succeeded", "Failed")
    return is_covered and is_running


def without_empty_metadata(obj: Object) -> Object:
    return obj | {"metadata": {key: value for key, value in obj["metadata"].items() if value not in ([], {})}}


def _invalid(obj: Object, why: str) -> Refused:
    return Refused(f"{Ref.of(obj)} is invalid: {why}", status=422, reason="Invalid")
