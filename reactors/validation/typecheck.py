"""Checks that every field has its type, by tables of fields.

A type is a scalar or the name of a table, after `[]` for a list of it or `{}` for a map. A final `!` marks a
required field. pod_types.json holds the tables of the Pod API.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib import resources
from typing import Any

from reactors._shared.findings import Finding
from reactors.validation import formats
from reactors.validation.checks import Check
from reactors.validation.place import Place, did_you_mean

Tables = Mapping[str, Mapping[str, str]]

_SCALARS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "any": ("anything", lambda value: True),
    "string": ("a string", lambda value: isinstance(value, str)),
    "boolean": ("true or false", lambda value: isinstance(value, bool)),
    "int32": ("a whole number", lambda value: type(value) is int and -(2**31) <= value < 2**31),
    "int64": ("a whole number", lambda value: type(value) is int and -(2**63) <= value < 2**63),
    "port": ("a port's number or name", lambda value: type(value) in (int, str)),
    "count": ("a whole number or a keyword", lambda value: type(value) in (int, str)),
    "quantity": ("a quantity such as 2, 500m or 4Gi", lambda value: formats.quantity(value) is not None),
}
_STEP = re.compile(r"[.\[]|$")
_FOUND = {
    dict: "a mapping",
    list: "a list",
    str: "a string",
    bool: "a boolean",
    int: "a number",
    float: "a decimal number",
}


@cache
def pod_tables() -> Tables:
    tables: Tables = json.loads(resources.files(__package__).joinpath("pod_types.json").read_bytes())
    return tables


def check_fields(
    place: Place,
    type_: str,
    tables: Tables,
    rules: Mapping[str, Check],
    known: Iterable[Finding] = (),
    *,
    has_schema: bool = True,
) -> list[Finding]:
    """Walks the object once, and runs `rules` on each value of the table that they are named for.

    `known` are the caller's own findings. They come before those of the walk, which knows less, and a field
    that has an error gets nothing more from the walk. `has_schema` says that a CRD checks the types too.
    """
    walk = _Walk(tables, rules, has_schema)
    walk.walk(place, type_)
    findings = list(known)
    explained = {finding.path for finding in findings}
    refused = {finding.path for finding in findings if finding.severity == "error"}
    for finding in walk.others + walk.missing:
        is_error = finding.severity == "error"
        if finding.path not in (refused if is_error else explained):
            findings.append(finding)
            if is_error:
                refused.add(finding.path)
    # A rule sees a mistyped value as absent, and would only add noise.
    mistyped = {finding.path for finding in walk.mistyped}
    return walk.mistyped + [finding for finding in findings if not _within(finding.path, mistyped)]


def _within(path: str, parents: set[str]) -> bool:
    return bool(parents) and any(path[: step.start()] in parents for step in _STEP.finditer(path))


class _Walk:
    def __init__(self, tables: Tables, rules: Mapping[str, Check], has_schema: bool) -> None:
        self._tables = tables
        self._rules = rules
        self._has_schema = has_schema
        self.mistyped: list[Finding] = []
        self.missing: list[Finding] = []
        self.others: list[Finding] = []

    def walk(self, place: Place, type_: str) -> None:
        if type_ in _SCALARS:
            expected, fits = _SCALARS[type_]
            if not fits(place.value):
                self._mistyped(place, type_, expected)
            elif type_ == "quantity" and self._has_schema and type(place.value) is float and place.value % 1:
                message = "the job's CRD takes a whole number or a string; put the value in quotes"
                self.mistyped.append(place.error(message))
        elif type_.startswith("[]"):
            if not isinstance(place.value, list):
                self._mistyped(place, type_, "a list")
            for item in place:
                self.walk(item, type_[2:])
        elif not isinstance(place.value, dict):
            self._mistyped(place, type_, "a mapping")
        elif type_.startswith("{}"):
            for entry in filter(None, place.entries().values()):
                self.walk(entry, type_[2:])
        else:
            self._fields(place, self._tables[type_])
            if rule := self._rules.get(type_):
                self.others += rule(place)

    def _fields(self, place: Place, table: Mapping[str, str]) -> None:
        for key in place.value:
            if key not in table:
                hint = did_you_mean(key, table) or "; check its spelling and indentation"
                self.others.append(place[key].warning(f"unknown field, which is dropped or refused{hint}"))
            elif place[key]:
                self.walk(place[key], table[key].removesuffix("!"))
        for key, type_ in table.items():
            if not type_.endswith("!"):
                continue
            if not place[key]:
                self.missing.append(place[key].error("is required; add it"))
            elif place[key].value in ("", []) and key != "value":  # a header or sysctl may have an empty one
                self.missing.append(place[key].error("is empty; fill it in"))

    def _mistyped(self, place: Place, type_: str, expected: str) -> None:
        value = place.value
        message = f"must be {expected}, not {_FOUND.get(type(value), 'null')}"
        if formats.is_template(place.text):
            message = formats.TEMPLATE
        elif type_ == "quantity" and type(value) in (str, int, float):
            message = f"must be {expected}; check the unit"
        elif type_.startswith("int") and type(value) is int:
            message = f"does not fit in {type_[3:]} bits; use a smaller number"
        elif type_ == "string" and type(value) in (bool, int, float):
            message += "; put the value in quotes"
        elif (type_.startswith("int") and place.text.isdecimal()) or (
            type_ == "boolean" and place.text in ("true", "false")
        ):
            message += "; remove the quotes"
        elif type_.startswith("[]"):
            message += "; start each item with `- `"
        self.mistyped.append(place.error(message))
