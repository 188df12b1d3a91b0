"""What an API server makes of a custom object under its CRD. A test compares it with a real one."""

from typing import Any

from bus.backends.fake.server_rules import schema_of
from bus.model.objects import Object, copied

_OF_EVERY_OBJECT = ("apiVersion", "kind", "metadata")


def with_defaults(obj: Object, definition: Object) -> Object:
    """A copy with defaults filled in, and without unknown fields and nulls that the schema does not allow.

    Nothing is validated. The copy is unchanged if the definition has no schema for the object's version.
    """
    if schema := schema_of(definition, obj["apiVersion"]):
        obj = _stored(obj, schema | {"x-kubernetes-embedded-resource": True})
    return dict(copied(obj))


def _stored(value: Any, schema: Object, keeps_unknown: bool = False) -> Any:
    if value is None and not schema.get("nullable"):
        value = schema.get("default")
    keeps_unknown = keeps_unknown or bool(schema.get("x-kubernetes-preserve-unknown-fields"))
    if isinstance(value, list):
        return [_stored(item, schema.get("items") or {}, keeps_unknown) for item in value]
    if not isinstance(value, dict):
        return value
    known, others = schema.get("properties") or {}, schema.get("additionalProperties")
    defaults = {name: field["default"] for name, field in known.items() if field.get("default") is not None}
    result = {}
    for name, part in (value | {name: defaults[name] for name in defaults if name not in value}).items():
        field = known.get(name, others)
        if name in _OF_EVERY_OBJECT and schema.get("x-kubernetes-embedded-resource"):
            result[name] = part
        elif isinstance(field, dict):
            if (stored := _stored(part, field)) is not None or field.get("nullable"):
                result[name] = stored
        elif field is not None:
            result[name] = _stored(part, {})  # `additionalProperties: true` keeps one level only.
        elif keeps_unknown:
            result[name] = part
    return result
