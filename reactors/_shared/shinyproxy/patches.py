"""The JSON patches that a ShinyProxy spec holds as YAML strings."""

import re
from dataclasses import dataclass, field
from typing import Any

from reactors._shared.shinyproxy.jackson import UnreadableError, read_yaml

EXPRESSION = "$EXPRESSION$"
"""Stands for a Spring placeholder or expression, whose value exists only when an app starts."""

_NEEDS = {
    "add": "value",
    "replace": "value",
    "test": "value",
    "move": "from",
    "copy": "from",
    "remove": "path",
}
_OPENING = re.compile(r"[#$]\{")


@dataclass(frozen=True)
class Operation:
    op: str
    path: tuple[str, ...]
    source: tuple[str, ...] | None
    value: Any = field(repr=False)


def read_patch(text: str) -> list[Operation]:
    """Raises `UnreadableError`, which names the first mistake by position."""
    items = read_yaml(text)
    if not isinstance(items, list):
        raise UnreadableError("must be a YAML list of JSON patch operations")
    return [_operation(item, number) for number, item in enumerate(items, 1)]


def blank_expressions(text: str) -> str:
    """Replaces each `#{...}` and `${...}` by `EXPRESSION`. Left in, YAML would take some for comments."""
    parts, position = [], 0
    while opening := _OPENING.search(text, position):
        parts += [text[position : opening.start()], EXPRESSION]
        position, depth = opening.end(), 1
        while depth and position < len(text):
            depth += {"{": 1, "}": -1}.get(text[position], 0)
            position += 1
    return "".join([*parts, text[position:]])


def _operation(item: Any, number: int) -> Operation:
    if not isinstance(item, dict):
        raise UnreadableError(f"operation {number} must be a mapping with op and path")
    op = item.get("op")
    if not isinstance(op, str) or op not in _NEEDS:
        raise UnreadableError(f"operation {number} needs an op, one of {', '.join(sorted(_NEEDS))}")
    path = _pointer(item, "path", number)
    if _NEEDS[op] not in item:
        raise UnreadableError(f"operation {number} ({op}) needs a {_NEEDS[op]}")
    source = _pointer(item, "from", number) if _NEEDS[op] == "from" else None
    return Operation(op, path, source, item.get("value"))


def _pointer(item: dict[str, Any], key: str, number: int) -> tuple[str, ...]:
    pointer = item.get(key)
    if not isinstance(pointer, str) or pointer[:1] not in ("", "/"):
        raise UnreadableError(f"operation {number} needs a {key} that starts with /")
    return tuple(part.replace("~1", "/").replace("~0", "~") for part in pointer.split("/")[1:])
