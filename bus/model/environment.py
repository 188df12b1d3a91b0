"""Where an object holds the values of environment variables.

No name says whether such a value is secret, so none goes on the bus (P9). They are told by their place.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

from bus.model.objects import MAX_DEPTH

Replace = Callable[[str, Any], Any]
"""Gets a variable's name and value, and gives what is to stand for the value."""

_FIELD = re.compile(
    r"(?:(?:^|[-_./])env|Env|^ENV)(?:ironment)?(?:s|[-_]?[vV]ar(?:iable)?s?|[-_]?[oO]verrides)?(?:/(?:-|\d+))?$"
)
"""Such as `env`, `extraEnvVars` and `container-env`, also as the path of a JSON patch."""
_PATCHED_VALUE = re.compile(r"/env/\d+/value$")
_VARIABLE = re.compile(r"[A-Z][A-Z0-9_.]*|\w*_\w*")
"""In a mapping, this tells variables from the fields of something else that is called an environment."""
_SCALAR = r"""(?:"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'(?:'[^'\n]*+')*+)"""
_IN_TEXT = re.compile(
    r"""\bname["']?: {0,9}+["']?(?P<name>[\w.-]{1,253}+)["']?,?\s{0,200}+["']?value["']?: {0,9}+"""
    rf"""(?P<value>{_SCALAR}|[|>][-+\d]{{0,2}}\n(?P<indent> ++).*+(?:\n++(?P=indent).*+)*+|[^\s"'].*+)"""
)
_ENV_IN_TEXT = re.compile(r"""[eE]nv(?:s|Vars)?(?:["']?:|/)""")
_VALUE_FIELD = re.compile(rb"value(?!From)")
_WITHOUT_VALUE_FIELD = [re.compile(each + rb'[\w/-]{0,24}+":(?:\{|\[")') for each in (b"nv", b"NV")]
_LONGEST_FIELD = 200
_CONTAINERS = (dict, list)


def may_hold_variables(encoded: bytes) -> bool:
    """A cheap test on JSON text."""
    if b"env" not in encoded and b"Env" not in encoded and b'"ENV' not in encoded:
        return False
    return bool(_VALUE_FIELD.search(encoded)) or any(each.search(encoded) for each in _WITHOUT_VALUE_FIELD)


def with_values(value: Any, replace: Replace, depth: int = 0) -> Any:
    """With each variable's value replaced. Nothing is changed in place, and the rest is shared."""
    if depth > MAX_DEPTH:
        return None
    changed: Any = None
    is_mapping = isinstance(value, dict)
    for key, item in value.items() if is_mapping else enumerate(value) if isinstance(value, list) else ():
        if isinstance(item, _CONTAINERS):
            if not item:
                continue
            name = value.get("path") if key == "value" else key
            if not (isinstance(name, str) and _is_field(name)):
                new = with_values(item, replace, depth + 1)
            elif isinstance(item, list):
                new = [_of_listed(each, replace, depth + 2) for each in item]
            else:
                new = with_values(_of_mapping(item, replace), replace, depth + 1)
        elif key == "value" and _PATCHED_VALUE.search(str(value.get("path"))[-_LONGEST_FIELD:]):
            new = _replaced("", item, replace)
        elif type(item) is str and "value" in item:
            new = in_text(item, replace)
        else:
            continue
        if new is not item:
            changed = changed or value.copy()
            changed[key] = new
    return changed or value


def in_text(text: str, replace: Replace) -> str:
    """For a manifest or a patch that is kept as YAML or JSON in a string."""
    if not (first := _ENV_IN_TEXT.search(text)):
        return text

    def replaced(match: re.Match[str]) -> str:
        value = match["value"]
        quote = value[0] if value[0] in "\"'" else ""
        new = _replaced(match["name"], value[1:-1] if quote else value, replace)
        return f"{match[0][: -len(value)]}{quote}{new}{quote}"

    new = text[: first.start()] + _IN_TEXT.sub(replaced, text[first.start() :])
    return text if new == text else new


def _is_field(key: str) -> bool:
    return ("nv" in key or "ENV" in key) and _is_named_so(key[-_LONGEST_FIELD:])


@functools.lru_cache(maxsize=1024)
def _is_named_so(key: str) -> bool:
    return _FIELD.search(key) is not None


def _of_listed(entry: Any, replace: Replace, depth: int) -> Any:
    # Nearly every entry is a name and a value. Searching those further would be most of the bridge's masking.
    if type(entry) is dict and len(entry) == 2 and type(name := entry.get("name")) is str:
        value = entry.get("value")
        if value and type(value) is str and (new := replace(name, value)) is not value:
            return entry | {"value": new}
    entry = _of_entry(entry, replace)
    return in_text(entry, replace) if type(entry) is str else with_values(entry, replace, depth)


def _of_mapping(variables: dict[str, Any], replace: Replace) -> Any:
    if "value" in variables:
        return _of_entry(variables, replace)
    return {
        name: _of_named(name, item, replace) if _VARIABLE.fullmatch(name[:_LONGEST_FIELD]) else item
        for name, item in variables.items()
    }


def _of_named(name: str, item: Any, replace: Replace) -> Any:
    return _of_entry(item, replace, name) if isinstance(item, dict) else _replaced(name, item, replace)


def _of_entry(entry: Any, replace: Replace, name: str = "") -> Any:
    if isinstance(entry, dict) and "value" in entry:
        return entry | {"value": _replaced(str(entry.get("name") or name), entry["value"], replace)}
    if isinstance(entry, str) and "=" in entry:
        name, _, value = entry.partition("=")
        return f"{name}={_replaced(name, value, replace)}"
    return entry


def _replaced(name: str, value: Any, replace: Replace) -> Any:
    """A switch or an empty value holds nothing, and a handler may have to tell it from text."""
    return value if value is None or value == "" or isinstance(value, bool) else replace(name, value)
