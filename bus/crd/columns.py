"""The columns of `kubectl get`."""

from collections.abc import Mapping

from bus.crd.structural import KEEPS_UNKNOWN
from bus.model.errors import UserError
from bus.model.objects import Object

_USUAL = [
    {"name": "Ready", "type": "string", "jsonPath": '.status.conditions[?(@.type=="Ready")].status'},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
]


def columns_of(wanted: Mapping[str, str], schema: Object) -> list[Object]:
    """The wanted ones, and then the usual ones that they do not replace. Raises UserError."""
    own = [_column(name, path, schema) for name, path in wanted.items()]
    return own + [each for each in _USUAL if each["name"].lower() not in map(str.lower, wanted)]


def _column(name: str, path: str, schema: Object) -> Object:
    """The server leaves a cell empty if the value is not of the column's type."""
    path, field = path.removeprefix("."), schema
    if path.startswith("metadata.") or "[" in path or "\\" in path:
        kind = "date" if path.startswith("metadata.") and path.endswith("Timestamp") else "string"
        return {"name": name, "type": kind, "jsonPath": f".{path}"}
    for step in path.split("."):
        unknown = {KEEPS_UNKNOWN: True}
        others = unknown if unknown.items() <= field.items() else field.get("additionalProperties")
        if (found := field.get("properties", {}).get(step, others)) is None:
            known = ", ".join(field.get("properties", ())) or "no fields"
            raise UserError(f"the column {name} shows {path}, but there is no {step}; that place has {known}")
        field = found
    kind = field["type"] if field.get("type") in ("integer", "number", "boolean") else "string"
    return {
        "name": name,
        "type": "date" if field.get("format") == "date-time" else kind,
        "jsonPath": f".{path}",
    }
