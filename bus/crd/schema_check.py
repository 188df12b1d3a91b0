"""Checks a default against its structural schema, since the API server refuses a whole CRD over one."""

import ipaddress
import json
import math
import re
from collections.abc import Callable
from datetime import date, datetime
from typing import Any
from uuid import UUID

from bus.crd.go_patterns import matcher
from bus.model.objects import Object

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}
_KEEPING = ("x-kubernetes-preserve-unknown-fields", "x-kubernetes-embedded-resource")
_SIZES: dict[type, str] = {str: "Length", list: "Items", dict: "Properties"}
_WITH_ZONE = re.compile(r".{10}T.{8,}(Z|[-+]\d\d:\d\d)")
_FORMATS: dict[str, Callable[[str], object]] = {
    "date-time": lambda text: _WITH_ZONE.fullmatch(text) and datetime.fromisoformat(text),
    "date": date.fromisoformat,
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "uuid": UUID,
    "uuid3": lambda text: UUID(text).version == 3,
    "uuid4": lambda text: UUID(text).version == 4,
    "uuid5": lambda text: UUID(text).version == 5,
}


def fault_of(value: Any, schema: Object) -> str | None:
    """What is wrong, to follow the value's name: ` is not of type string`, or `.port breaks minimum 1`."""
    if value is None:
        return None if schema.get("nullable") else " is None, which the type does not allow"
    schema = schema | next((each for each in schema.get("allOf", ()) if each.keys() == {"enum"}), {})
    types = ["integer", "string"] if schema.get("x-kubernetes-int-or-string") else [schema.get("type", "")]
    if types != [""] and not any(type(value) in _TYPES[name] for name in types):
        return f" is not of type {' or '.join(types)}"
    if type(value) in (int, float) and not -(2**63) <= value < (2**63 if type(value) is int else math.inf):
        return " is not a number that Kubernetes can store"
    for keyword, holds in _verdicts(value, schema).items():
        if not holds:
            return f" breaks {keyword} {schema[keyword]}"
    parts: list[tuple[str, Any, Object]] = []
    if isinstance(value, list) and "items" in schema:
        parts = [(f"[{index}]", item, schema["items"]) for index, item in enumerate(value)]
    elif isinstance(value, dict):
        for name, part in value.items():
            field = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
            if isinstance(field, dict):
                parts.append((f".{name}", part, field))
            elif not (field or any(map(schema.get, _KEEPING))):
                return f".{name} is not a field of the model"
    return next((step + fault for step, part, field in parts if (fault := fault_of(part, field))), None)


def _verdicts(value: Any, schema: Object) -> dict[str, bool]:
    checks: dict[str, Callable[[Any], bool]] = {"enum": lambda choices: value in choices}
    if size := _SIZES.get(type(value)):
        checks[f"min{size}"] = lambda least: len(value) >= least
        checks[f"max{size}"] = lambda most: len(value) <= most
    if isinstance(value, str):
        checks["pattern"] = lambda pattern: bool(matcher(pattern)(value))
        checks["format"] = lambda name: name not in _FORMATS or _has_format(value, name)
    elif isinstance(value, dict):
        checks["required"] = lambda names: value.keys() >= set(names)
    elif isinstance(value, list):
        distinct = {json.dumps(item) for item in value}
        checks["x-kubernetes-list-type"] = lambda name: name != "set" or len(distinct) == len(value)
    elif not isinstance(value, bool):
        checks["minimum"] = lambda least: value > least if schema.get("exclusiveMinimum") else value >= least
        checks["maximum"] = lambda most: value < most if schema.get("exclusiveMaximum") else value <= most
        checks["multipleOf"] = lambda step: math.isclose(value / step, round(value / step))
    return {keyword: check(schema[keyword]) for keyword, check in checks.items() if keyword in schema}


def _has_format(text: str, name: str) -> bool:
    try:
        return bool(_FORMATS[name](text))
    except ValueError:
        return False
