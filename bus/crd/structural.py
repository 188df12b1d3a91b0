"""Turns a JSON schema into the structural schema that a CRD needs, or says which field stands in the way."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

from bus.crd import cel
from bus.crd.go_patterns import foreign_part
from bus.crd.schema_check import fault_of
from bus.model.errors import UserError
from bus.model.objects import Object

PROBLEM = "x-kubereactor-problem"
"""Marks a part of the JSON schema that cannot be expressed. Its value says why, and what to do."""
DEFAULT = "x-kubereactor-default"
"""Holds a default as JSON text, in which pydantic cannot mistake a key `$ref` for a reference."""
FROZEN = "x-kubereactor-frozen"

KEEPS_UNKNOWN = "x-kubernetes-preserve-unknown-fields"
_INT_OR_STRING = "x-kubernetes-int-or-string"
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_COPIED = (
    *("type", "description", "enum", "pattern", "minimum", "maximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
)
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
# Kubernetes ignores the other formats, or means something else by them.
_FORMATS = ("date-time", "date", "uuid", "uuid3", "uuid4", "uuid5", "ipv4", "ipv6")
_UNION = (
    "Kubernetes has no unions but `int | str` and `X | None`; use one type, "
    "a model with an optional field for each choice, or Any"
)


@dataclass(frozen=True)
class _Place:
    path: str
    models: tuple[str, ...] = ()
    """The references that lead here."""
    is_repeated: bool = False
    """It lies within a list or a map."""

    def then(self, step: str) -> "_Place":
        return replace(self, path=self.path + step, is_repeated=self.is_repeated or step in ("[]", ".*"))

    def refusal(self, problem: str) -> UserError:
        return UserError(f"{self.path}: {problem}")


@dataclass(frozen=True)
class Conversion:
    root: Object
    requires: bool
    """Whether required fields stay so."""

    def structural(self, path: str) -> Object:
        """Raises UserError, whose text starts with the field's path below `path`."""
        return self._converted(self.root, _Place(path))

    def _converted(self, node: Object, place: _Place) -> Object:
        schema = self._checked(node, place)
        if schema.get("nullable") and "enum" in schema:
            # The server's `enum` refuses null even if it lists it, but `allOf` is not applied to null.
            schema["allOf"] = [{"enum": schema.pop("enum")}]
        return schema

    def _checked(self, node: Object, place: _Place) -> Object:
        node, place = self._flattened(node, place)
        if PROBLEM in node:
            raise place.refusal(node[PROBLEM])
        if "oneOf" in node or "allOf" in node:
            raise place.refusal(_UNION)
        if "prefixItems" in node:
            raise place.refusal(
                "Kubernetes has no tuples; use a list, or a model with a field for each position"
            )
        schema = self._union(node, place) if "anyOf" in node else self._single(node, place)
        if DEFAULT in node:
            default = json.loads(node[DEFAULT])
            if fault := fault_of(default, schema):
                raise place.refusal(f"its default{fault}; change the default or the type")
            if default is not None:
                schema["default"] = default
        return schema

    def _flattened(self, node: Object, place: _Place) -> tuple[Object, _Place]:
        """Follows references, and turns `X | None` into a nullable X."""
        if reference := node.get("$ref"):
            if reference in place.models:
                raise place.refusal(
                    "the model contains itself, which a CRD cannot; use a flat list whose items name "
                    "each other, or dict[str, Any] here"
                )
            target = self.root.get("$defs", {}).get(reference.rpartition("/")[2])
            if target is None:
                raise place.refusal(f"a CRD cannot refer to the schema {reference}; declare a model for it")
            place = replace(place, models=(*place.models, reference))
            return self._flattened(target | _without(node, "$ref"), place)
        choices = node.get("anyOf", [])
        if {"type": "null"} in choices:
            choices = [choice for choice in choices if choice != {"type": "null"}]
            node = node | {"anyOf": choices, "nullable": True}
        if len(choices) == 1:
            return self._flattened(choices[0] | _without(node, "anyOf"), place)
        return node, place

    def _single(self, node: Object, place: _Place) -> Object:
        schema = _keywords(node, place)
        if node.get("type") == "null":
            raise place.refusal("it can only be None; give it a type")
        if "const" in node or "enum" in node:
            return schema | _choice_of([node["const"]] if "const" in node else node["enum"], place)
        if node.get("type") == "object":
            fields = self._object(node, place)
            rules = [*schema.get(cel.RULES, ()), *fields.get(cel.RULES, ())]
            return schema | fields | ({cel.RULES: rules} if rules else {})
        if node.get("type") == "array":
            items = self._converted(node.get("items") or {}, place.then("[]"))
            is_set = node.get("uniqueItems") and items.get("type") in _TYPES.values()
            unique = {"x-kubernetes-list-type": "set"} if is_set and not items.get("nullable") else {}
            return unique | schema | {"items": items}
        return schema if "type" in node else schema | {KEEPS_UNKNOWN: True, "nullable": True}

    def _object(self, node: Object, place: _Place) -> Object:
        others = node.get("additionalProperties", "properties" not in node)
        if "properties" not in node and isinstance(others, dict) and others:
            return {"additionalProperties": self._converted(others, place.then(".*"))}
        schema: Object = {} if others is False else {KEEPS_UNKNOWN: True}
        if fields := node.get("properties"):
            schema["properties"] = {
                name: self._converted(field, place.then(f".{name}")) for name, field in fields.items()
            }
        if self.requires and node.get("required"):
            schema["required"] = node["required"]
        for name in (name for name, field in node.get("properties", {}).items() if field.get(FROZEN)):
            self._freeze(schema, name, place.then(f".{name}"))
        return schema

    def _freeze(self, parent: Object, name: str, place: _Place) -> None:
        field = parent["properties"][name]
        if place.is_repeated:
            raise place.refusal("Kubernetes cannot freeze a field within a list or map; freeze all of that")
        if KEEPS_UNKNOWN in field and "type" not in field:
            raise place.refusal("Kubernetes cannot freeze a field of any type; give it one")
        if not cel.identifier(name):
            raise place.refusal("Kubernetes cannot freeze a field of that name; use letters and digits")
        field[cel.RULES] = [*field.get(cel.RULES, ()), cel.FROZEN]
        is_always_there = name in parent.get("required", ()) or "default" in field
        # A status starts empty, so its fields can be set once.
        if self.requires and (field.get("nullable") or not is_always_there):
            parent.setdefault(cel.RULES, []).append(cel.presence_is_frozen(name))

    def _union(self, node: Object, place: _Place) -> Object:
        choices = [_without(self._checked(choice, place), "description") for choice in node["anyOf"]]
        shared = _keywords(node, place)
        if any(choice.get("nullable") for choice in choices):
            shared["nullable"] = True
        if any(KEEPS_UNKNOWN in choice and "type" not in choice for choice in choices):
            return shared | {KEEPS_UNKNOWN: True}
        if all("enum" in choice for choice in choices):
            return shared | _choice_of([value for choice in choices for value in choice["enum"]], place)
        choices.sort(key=lambda choice: choice.get("type", ""))
        if choices == [{"type": "integer"}, {"type": "number"}]:
            return shared | {"type": "number"}
        if [choice.get("type") for choice in choices] != ["integer", "string"] or "enum" in choices[0]:
            raise place.refusal(_UNION)
        number, text = choices
        # An enum would hold for the numbers too, while a pattern holds only for text.
        if "enum" in text:
            text = {"pattern": f"^({'|'.join(map(re.escape, text['enum']))})$"}
        return _without(number | text, "type", "format") | shared | {_INT_OR_STRING: True}


def _without(node: Object, *names: str) -> Object:
    return {name: value for name, value in node.items() if name not in names}


def _keywords(node: Object, place: _Place) -> Object:
    """What holds for the value itself, in the older dialect that Kubernetes speaks."""
    # Pydantic leaves a bound that follows a validator under its Python name.
    node = node | {
        name: node[short] for short, name in _BOUNDS.items() if type(node.get(short)) in (int, float)
    }
    if node.get("type") != "number":
        # The server keeps bounds as floats. One that rounds past 64 bits overflows and refuses every value.
        node = _without(node, *(name for name in _BOUNDS.values() if abs(float(node.get(name, 0))) >= 2**63))
    schema = {name: node[name] for name in (*_COPIED, "nullable") if name in node}
    schema |= {name: value for name, value in node.items() if name.startswith("x-kubernetes-")}
    if node.get("format") in _FORMATS:
        schema["format"] = node["format"]
    for bound, exclusive, tighter in (
        ("minimum", "exclusiveMinimum", max),
        ("maximum", "exclusiveMaximum", min),
    ):
        if (
            exclusive in node
            and tighter(node[name] for name in (bound, exclusive) if name in node) == node[exclusive]
        ):
            schema |= {bound: node[exclusive], exclusive: True}
    if "pattern" in node and (part := foreign_part(node["pattern"])):
        raise place.refusal(
            f"Kubernetes reads patterns as Go's RE2 does, which has no {part}; "
            "rewrite the pattern, or check the value in a validator"
        )
    return schema


def _choice_of(values: list[Any], place: _Place) -> Object:
    types = {_TYPES.get(type(value)) for value in values if value is not None}
    schema: Object = {"enum": [value for value in values if value is not None]}
    if None in values:
        schema["nullable"] = True
    if types == {"integer", "string"}:
        return schema | {_INT_OR_STRING: True}
    if types == {"integer", "number"}:
        return schema | {"type": "number"}
    if len(types) != 1 or None in types:
        raise place.refusal("its choices must be all text, all numbers, all booleans, or text and integers")
    return schema | {"type": types.pop()}
