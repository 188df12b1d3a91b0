"""Checks that every field has its type, by tables of fields.

A type is a scalar or the name of a table, after `[]` for a list of it or `{}` for a map. A final `!` marks a
required field. pod_types.json holds the tables of the Pod API.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib import resources
from typing import Any

from reactors._shared.findings import Finding
from reactors.validation import formats
from reactors.validation.place import Place, did_you_mean

Tables = Mapping[str, Mapping[str, str]]
Rule = Callable[[Place], Iterator[Finding]]

_SCALARS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "any": ("anything", lambda value: True),
    "string": ("a string", lambda value: isinstance(value, str)),
    "boolean": ("true or false", lambda value: isinstance(value, bool)),
    "int32": ("a whole number", lambda value: type(value) is int and -(2**31) <= value < 2**31),
    "int64": ("a whole number", lambda value: type(value) is int and -(2**63) <= value < 2**63),
    "port": ("a port's number or name", lambda value: type(value) in (int, str)),
    "quantity": ("a quantity such as 2, 500m or 4Gi", lambda value: formats.quantity(value) is not None),
}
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


class TypeCheck:
    """One walk over an object. `rules` run on each value of the table that they are named for."""

    def __init__(self, tables: Tables, rules: Mapping[str, Rule]) -> None:
        self._tables = tables
        self._rules = rules
        self.mistyped: list[Finding] = []
        self.missing: list[Finding] = []
        self.others: list[Finding] = []

    def walk(self, place: Place, type_: str) -> None:
        if type_ in _SCALARS:
            expected, fits = _SCALARS[type_]
            if not fits(place.value):
                self._mistyped(place, type_, expected)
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
            if type_.endswith("!") and not place[key]:
                self.missing.append(place[key].error("is required; add it"))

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
