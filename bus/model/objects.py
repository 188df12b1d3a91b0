"""Kubernetes objects as plain data: identity, decoding and merge patches."""

import re
from typing import Any, NamedTuple, Self

import msgspec

Object = dict[str, Any]

IGNORE_ANNOTATION = "kubereactor/ignore"
MAX_DEPTH = 200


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


def is_ignored(obj: Object) -> bool:
    """Any value counts, so that a misspelt one errs towards leaving the object alone."""
    return IGNORE_ANNOTATION in (obj["metadata"].get("annotations") or ())


def copied(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


def decode_json(data: bytes) -> Any:
    """The API server accepts deeper nesting than Python decodes; what lies beyond `MAX_DEPTH` is cut off."""
    try:
        return msgspec.json.decode(data)
    except RecursionError:
        kept, depth = [], 0
        for token in re.findall(rb'"(?:[^"\\]|\\.)*"|[\[\]{}]|[^"\[\]{}]+', data):
            depth += token in (b"[", b"{")
            if depth <= MAX_DEPTH:
                kept.append(token)
            elif depth == MAX_DEPTH + 1 and token in (b"]", b"}"):
                kept.append(b"null")
            depth -= token in (b"]", b"}")
        return msgspec.json.decode(b"".join(kept))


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


def at_path(obj: Any, path: str) -> Any:
    for key in path.split("."):
        obj = obj.get(key) if isinstance(obj, dict) else None
    return obj
