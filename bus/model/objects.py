"""Kubernetes objects as plain data: identity, decoding and merge patches."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import msgspec

Object = dict[str, Any]

IGNORE_ANNOTATION = "kubereactor/ignore"
MAX_DEPTH = 200

_NESTING = {b"[": 1, b"{": 1, b"]": -1, b"}": -1}
# A bracket, or all up to the next one. A string need not be closed, so that no text is read twice.
_TOKEN = re.compile(rb'[\[\]{}]|(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+"?)++', re.DOTALL)


class Cached(dict[str, Any]):
    """An object as the bus has it: possibly stale, masked, and not fit to be written back."""

    def __repr__(self) -> str:
        return f"Cached({super().__repr__()})"


class Ref(NamedTuple):
    api_version: str
    kind: str
    namespace: str | None
    name: str

    @classmethod
    def of(cls, obj: Object) -> Self:
        metadata = obj["metadata"]
        return cls(obj["apiVersion"], obj["kind"], metadata.get("namespace") or None, metadata["name"])

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    def __str__(self) -> str:
        return f"{self.kind} {self.path}"


def identity_problem(obj: object) -> str | None:
    """Why `Ref.of` cannot be used on this value, if it cannot."""
    if not isinstance(obj, dict):
        return "it is not an object"
    metadata = obj.get("metadata")
    if not isinstance(metadata, dict):
        return "metadata is missing"
    required = {
        "apiVersion": obj.get("apiVersion"),
        "kind": obj.get("kind"),
        "metadata.name": metadata.get("name"),
    }
    for field, value in required.items():
        if not value or not isinstance(value, str):
            return f"{field} is missing or not text"
    for field, expected in (("namespace", str), ("uid", str), ("labels", dict), ("annotations", dict)):
        if not isinstance(metadata.get(field), expected | None):
            return f"metadata.{field} has the wrong type"
    return None


def with_generated_name(obj: Any) -> Any:
    """Names a sample that has only `generateName`, the same way each time. Anything else is left as it is."""
    metadata = obj.get("metadata") if isinstance(obj, dict) else None
    if isinstance(metadata, dict) and not metadata.get("name") and metadata.get("generateName"):
        return obj | {"metadata": metadata | {"name": f"{metadata['generateName']}test"}}
    return obj


def is_ignored(obj: Object) -> bool:
    """Any value counts, so that a misspelt one errs towards leaving the object alone."""
    return IGNORE_ANNOTATION in (obj["metadata"].get("annotations") or ())


def is_deleting(obj: Object) -> bool:
    return bool(obj["metadata"].get("deletionTimestamp"))


def finalizers_of(obj: Object) -> list[str]:
    names = obj["metadata"].get("finalizers")
    return names if isinstance(names, list) else []


def is_same_value(one: Any, other: Any) -> bool:
    """In JSON, unlike Python, true is not 1."""
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def copied(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


def decode_json(data: bytes) -> Any:
    """The API server accepts deeper nesting than Python decodes; what lies beyond `MAX_DEPTH` is cut off."""
    try:
        return msgspec.json.decode(data)
    except RecursionError:
        return msgspec.json.decode(_cut_off(data))


def _cut_off(data: bytes) -> bytes:
    kept, depth = [], 0
    for token in _TOKEN.findall(data):
        step = _NESTING.get(token, 0)
        depth += step
        if depth <= MAX_DEPTH:
            kept.append(b"null" if depth == MAX_DEPTH and step < 0 else token)
    return b"".join(kept)


def merged(target: Any, patch: Any) -> Any:
    """The result of a JSON merge patch (RFC 7386). Neither argument is changed."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def patch_between(old: Any, new: Any) -> Any:
    """The JSON merge patch that makes `new` of `old`."""
    if not isinstance(old, dict) or not isinstance(new, dict):
        return new
    changed = (key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
    return {key: patch_between(old.get(key), new.get(key)) for key in changed}


def at_path(obj: Any, path: str) -> Any:
    return value_at(obj, path.split("."))


def value_at(obj: Any, keys: Iterable[str]) -> Any:
    for key in keys:
        obj = obj.get(key) if isinstance(obj, dict) else None
    return obj
