"""The CEL rules of a schema: those that freeze a field, and what the API server would say of a value."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from bus.model.objects import Object

RULES = "x-kubernetes-validations"
FROZEN = {"rule": "self == oldSelf", "message": "cannot be changed"}

_ESCAPES = {"__": "__underscores__", ".": "__dot__", "-": "__dash__", "/": "__slash__"}
_RESERVED = frozenset(
    "true false null in as break const continue else for function if import let loop package namespace "  # noqa: SIM905
    "return var void while".split()
)
_REACHABLE = re.compile(r"[a-zA-Z_./-][a-zA-Z0-9_./-]*")
_TEXT = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*["]""")
_FIELD = re.compile(r"(?<![\w.])(?:self|oldSelf)\.(\w+)\b(?!\s*\()")
_FREEZES = re.compile(r"self == oldSelf|has\(self\.(\w+)\) == has\(oldSelf\.\1\)")


class Broken(NamedTuple):
    path: str
    """Such as `.spec.ports[0]`."""
    rule: str
    message: str | None
    """None if only an API server can tell, as with a rule that calls one of Kubernetes's own functions."""


def identifier(field: str) -> str | None:
    """What a rule calls this field. None if no rule can reach it."""
    if field in _RESERVED:
        return f"__{field}__"
    return (
        re.sub(r"__|[./-]", lambda found: _ESCAPES[found[0]], field) if _REACHABLE.fullmatch(field) else None
    )


def presence_is_frozen(field: str) -> Object:
    """For the parent, since the server runs a field's own rule only if it has both an old and a new value."""
    name = identifier(field)
    return {
        "rule": f"has(self.{name}) == has(oldSelf.{name})",
        "message": "cannot be added or removed",
        "fieldPath": f"['{field}']" if "." in field else f".{field}",
    }


def broken_rules(value: Any, old: Any, schema: Any, path: str = "") -> Iterator[Broken]:
    """`old` is None for a new value. What an edit leaves as it was is judged only by rules with `oldSelf`."""
    if value is None or not isinstance(schema, dict):
        return
    for rule in schema.get(RULES, ()):
        if value == old and (not _reads_old(rule["rule"]) or _FREEZES.fullmatch(rule["rule"])):
            continue
        holds, cause = _verdict(rule, value, old, schema)
        if not holds:
            message = cause or rule.get("message") or f"failed rule: {rule['rule']}"
            yield Broken(path + rule.get("fieldPath", ""), rule["rule"], None if holds is None else message)
    if isinstance(value, dict):
        for name, part in value.items():
            before = old.get(name) if isinstance(old, dict) else None
            yield from broken_rules(part, before, _field(schema, name), f"{path}.{name}")
    elif isinstance(value, list):
        keys = schema.get("x-kubernetes-list-map-keys", ())
        if value == old and not keys:
            return
        olds = {_key(item, keys): item for item in old} if keys and isinstance(old, list) else {}
        for index, item in enumerate(value):
            yield from broken_rules(item, olds.get(_key(item, keys)), schema.get("items"), f"{path}[{index}]")


def unknown_field(rule: str, schema: Object) -> str | None:
    """A field that the rule reads of this object, and that its schema lacks."""
    if "additionalProperties" in schema:
        return None
    known = set(map(identifier, schema.get("properties", ()))) | set(schema.get("properties", ()))
    return next((name for name in _FIELD.findall(_TEXT.sub("", rule)) if name not in known), None)


def _reads_old(rule: str) -> bool:
    return bool(re.search(r"\boldSelf\b", _TEXT.sub("", rule)))


def broken_by_default(default: Any, schema: Object) -> Iterator[Broken]:
    """The server tries a default both as a new value and as an edit of itself."""
    yield from broken_rules(default, None, schema)
    yield from broken_rules(default, default, schema)


def _key(item: Any, keys: list[str]) -> str:
    return json.dumps([item.get(key) for key in keys] if isinstance(item, dict) else None)


def _field(schema: Object, name: str) -> Any:
    return schema.get("properties", {}).get(name, schema.get("additionalProperties"))


def _verdict(rule: Object, value: Any, old: Any, schema: Object) -> tuple[bool | None, str]:
    """Whether the rule holds, and if it failed for want of a field, that cause."""
    text = rule["rule"]
    if rule.get("optionalOldSelf"):
        return None, ""
    if old is None and _reads_old(text):
        return True, ""
    if text == FROZEN["rule"]:
        return False, ""
    # Imported late, since that takes a third of a second.
    from celpy import celparser, celtypes, evaluation

    try:
        result = _program(text).evaluate({"self": _typed(value, schema), "oldSelf": _typed(old, schema)})
    except evaluation.CELEvalError as error:
        # An unknown function is a KeyError too.
        if str(error.args[0]).startswith("no such member"):
            return False, f"the rule {text} reads a field that is not set; test for it with has()"
        return None, ""
    except (celparser.CELParseError, ValueError):
        return None, ""
    return (bool(result) if isinstance(result, bool | celtypes.BoolType) else None), ""


@functools.cache
def _program(text: str) -> Any:
    import celpy

    environment = celpy.Environment()
    return environment.program(environment.compile(text))


def _typed(value: Any, schema: Any) -> Any:
    """The value as the server shows it to a rule."""
    from celpy import celtypes
    from celpy.adapter import json_to_cel

    schema = schema if isinstance(schema, dict) else {}
    if isinstance(value, dict):
        fields = schema.get("properties", {})
        typed = celtypes.MapType()
        for name, part in value.items():
            if name not in fields:
                typed[celtypes.StringType(name)] = _typed(part, _field(schema, name))
            elif part is not None:
                typed[celtypes.StringType(identifier(name) or name)] = _typed(part, fields[name])
        return typed
    if isinstance(value, list):
        return celtypes.ListType(_typed(item, schema.get("items")) for item in value)
    if isinstance(value, str) and schema.get("format") in ("date", "date-time"):
        return celtypes.TimestampType(value)
    if isinstance(value, str) and schema.get("format") == "duration":
        return celtypes.DurationType(value)
    return json_to_cel(float(value) if type(value) is int and schema.get("type") == "number" else value)
