"""Types an unquoted YAML value as kubectl does, which is neither YAML 1.1 nor 1.2.

`yes` and `n` are booleans, `0644` is octal and `1e3` is 1000; dates and `12:30` stay text.
"""

import math
import re

_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("y yes true on", True), ("n no false off", False), ("~ null", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*|0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_LONGEST_INTEGER = 70
_LONGEST_EXACT = 4300
"""Python converts no longer integer."""


def exact(text: str) -> int | float | None:
    """A decimal number as JSON reads it, where kubectl would round it or make `10.0` whole. Else None."""
    if not (number := _JSON_NUMBER.fullmatch(text)) or len(text) > _LONGEST_EXACT:
        return None
    if not any(number.groups()):
        return int(text)
    return float(text) if math.isfinite(float(text)) else None


def resolve(text: str) -> str | int | float | None:
    """Raises ValueError for a value that JSON cannot hold."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    if _NOT_FINITE.fullmatch(text):
        raise ValueError(f"{text} is not a number that Kubernetes can store; put it in quotes")
    digits = text.replace("_", "")
    if len(digits) <= _LONGEST_INTEGER:
        if _OCTAL.fullmatch(digits):
            return int(digits, 8)
        if _INTEGER.fullmatch(digits) and -(2**63) <= (integer := int(digits, 0)) < 2**64:
            return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text
