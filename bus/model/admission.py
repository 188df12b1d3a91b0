"""Which writes admission looks at, and what it says of them."""

import dataclasses
from collections.abc import Collection

from bus.model.objects import Object, Ref, finalizers_of, is_deleting

CONFIGURATION = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")
LISTEN_SETTING = "KUBEREACTOR_ADMISSION_LISTEN"
"""Not one of `CoreSettings`, since it must not pass from a shell into a Deployment."""
TIMEOUT = 5
"""Seconds for which the API server waits."""
DEADLINE = TIMEOUT - 1


@dataclasses.dataclass
class Verdict:
    """Its texts are masked."""

    refusal: str = ""
    """Empty if the object is let through."""
    warnings: list[str] = dataclasses.field(default_factory=list)
    error: str = ""
    """Why a handler gave no verdict."""
    handler: str = dataclasses.field(default="", compare=False)
    """The one that refused."""
    trace_id: str = dataclasses.field(default="", compare=False, repr=False)


def name_of(reactor: str) -> str:
    """Of its configuration, Service and Secret."""
    return f"kubereactor-{reactor}-admission"


def skipped_namespaces(own: str) -> list[str]:
    return sorted({"kube-system", own})


def is_in_scope(ref: Ref, own: str, chosen: Collection[str]) -> bool:
    """As the API server reads the `namespaceSelector`, which takes a Namespace to lie in itself."""
    place = ref.name if ref[:2] == ("v1", "Namespace") else ref.namespace
    return not place or (place not in skipped_namespaces(own) and (not chosen or place in chosen))


def is_checked(obj: Object, old: Object | None) -> bool:
    """Nothing that a deletion needs is checked: the last edits, and changes of finalizers and owners."""
    if old is None:
        return True
    if is_deleting(old):
        return False
    if obj | {"metadata": None} != old | {"metadata": None}:
        return True
    # kubectl changes an annotation of its own when it removes a finalizer.
    return set(finalizers_of(old)) <= set(finalizers_of(obj)) and any(
        (obj["metadata"].get(field) or {}) != (old["metadata"].get(field) or {})
        for field in ("labels", "annotations")
    )


def _field(obj: str, name: str, empty: str) -> str:
    return f"{obj}.metadata.?{name}.orValue({empty})"


IS_CHECKED = (
    "oldObject == null || !has(oldObject.metadata.deletionTimestamp) && ("
    "object.exists(key, key != 'metadata' && (!(key in oldObject) || object[key] != oldObject[key])) || "
    "oldObject.exists(key, !(key in object)) || "
    f"{_field('oldObject', 'finalizers', '[]')}.all(name, name in {_field('object', 'finalizers', '[]')})"
    " && ("
    f"{_field('object', 'labels', '{}')} != {_field('oldObject', 'labels', '{}')} || "
    f"{_field('object', 'annotations', '{}')} != {_field('oldObject', 'annotations', '{}')}))"
)
"""`is_checked` in CEL. The API server runs it, so it holds while no replica answers."""
