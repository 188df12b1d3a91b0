"""Which fields a kind has, by its OpenAPI v3 schema."""

from collections.abc import Mapping
from typing import Self

import msgspec

from bus.model.objects import Object

# A CRD need not list these.
_ALWAYS_THERE: Object = {"apiVersion": {}, "kind": {}, "metadata": {}}


class _Components(msgspec.Struct):
    schemas: dict[str, msgspec.Raw] = {}


class _Document(msgspec.Struct):
    """That of the core group has two megabytes, so only the schemas that are asked about are decoded."""

    components: _Components


class _Kinds(msgspec.Struct):
    kinds: list[dict[str, str]] = msgspec.field(default_factory=list, name="x-kubernetes-group-version-kind")


class Schema:
    def __init__(
        self, node: Object, named: Mapping[str, msgspec.Raw] | None = None, *, is_root: bool = True
    ) -> None:
        self._node, self._named, self._is_root = node, named or {}, is_root

    @classmethod
    def of_kind(cls, document: bytes, api_version: str, kind: str) -> Self | None:
        """None if the document does not describe the kind, or is no such document."""
        group, _, version = api_version.rpartition("/")
        try:
            named = msgspec.json.decode(document, type=_Document).components.schemas
            for raw in named.values():
                described = msgspec.json.decode(raw, type=_Kinds).kinds
                if {"group": group, "version": version, "kind": kind} in described:
                    return cls(msgspec.json.decode(raw), named)
        except msgspec.DecodeError:
            pass
        return None

    def _resolved(self, node: Object) -> Object:
        # A reference that has a description or a default is wrapped in allOf.
        reference = node.get("$ref") or (node.get("allOf") or [{}])[0].get("$ref")
        raw = self._named.get(reference.rpartition("/")[2]) if reference else None
        return node if raw is None else dict(msgspec.json.decode(raw))

    @property
    def is_list(self) -> bool:
        return self._resolved(self._node).get("type") == "array"

    def fields(self) -> dict[str, "Schema"] | None:
        """Of a list, those of its items. None if it may have any, as a map does."""
        node = self._resolved(self._node)
        while node.get("type") == "array" and not node.get("x-kubernetes-preserve-unknown-fields"):
            node = self._resolved(node.get("items") or {})
        if node.get("type") in ("string", "integer", "number", "boolean"):
            return {}
        is_open = node.get("x-kubernetes-preserve-unknown-fields") or node.get("additionalProperties")
        if is_open or not (listed := node.get("properties")):
            return None
        if self._is_root or node.get("x-kubernetes-embedded-resource"):
            listed = _ALWAYS_THERE | listed
        return {name: Schema(each, self._named, is_root=False) for name, each in listed.items()}
