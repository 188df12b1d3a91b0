"""Masks the values whose keys or flags look secret.

The stamps of applied objects are digests of the result, so a change to what it masks applies them all again.
Add new rules to `masking` instead.
"""

import base64
import contextlib
import re
from collections.abc import Iterable
from typing import Any

from bus.model.objects import MAX_DEPTH, Object
from bus.model.secret_names import (
    WORDS,
    folded,
    is_harmless,
    is_quantity,
    is_secret_number,
    looks_secret,
    mentions_secret,
)

MASK = "***masked***"
A_NUMBER = "\0"
"""Among the values that `masked` found if one was not text, which the mask does not show."""


_REFERENCE_FIELDS = frozenset({"key", "items", "optional", "defaultMode", "audience", "expirationSeconds"})
# Folded JSON that most pods hold, and that has a secret-looking word but no secret.
_USUAL = (
    '"mountpath":"/var/run/secrets/kubernetes.io/serviceaccount"',
    '"serviceaccounttoken":{"expirationseconds":3607,"path":"token"}',
    '"imagepullsecrets":',
    '"secretkeyref":',
)
_USER_IN_URL = re.compile(r":(?://|\\/\\/)[^/@ ]*+@")
_VALUE = r"""(?P<value>"[^"\n]++"|'[^'\n]++'|[^\s"',;&}]++)"""
_NAME = rf"(?P<name>(?:{WORDS})[\w.-]{{0,40}}+)"
# These are for folded text.
_SCHEME = re.compile(r"\b(?:bearer|authorization: basic) (?P<name>)(?P<value>[\w.~+/=-]{8,})")
_IN_URL = re.compile(r"://(?P<name>)[^\s/:@]{0,100}+:(?P<value>[^\s/@]{1,200}+)@")
_NAME_THEN_VALUE = re.compile(rf"""{_NAME}["']?,?\s{{1,80}}+["']?value["']?: ?{_VALUE}""")
_ASSIGNMENT = re.compile(rf"""{_NAME}(?:["']? ?= ?|["']: ?|: ){_VALUE}""")
_SHORTEST_WITH_SECRET = len("://:x@")
_LONGEST_QUANTITY = 10

_plain_keys: set[str] = set()
"""Keys that were found not to look secret. Nearly all objects use the same few hundred."""


def names_secrets(encoded: bytes) -> bool:
    """A cheap test on JSON text for `masked_by_name`."""
    lowered = folded(encoded.decode(errors="replace"))
    if "secret" in lowered:
        for usual in _USUAL:
            lowered = lowered.replace(usual, '"')
    if mentions_secret(lowered) or "bearer " in lowered:
        return True
    return "@" in lowered and _USER_IN_URL.search(lowered) is not None


def masked_by_name(value: Any, found: set[str] | None = None) -> Any:
    """A copy without the values whose names look secret, which are added to `found`.

    A secret number becomes the text mask too, since a write that holds the mask is refused.
    """
    found = set() if found is None else found
    if not isinstance(value, dict) or "kind" not in value or not isinstance(value.get("metadata"), dict):
        return _walk(value, None, found, 0)
    result = {}
    for key, item in value.items():
        if key == "metadata":
            # Names and labels select and identify objects, and Kubernetes treats them as public.
            annotations = item.get("annotations")
            result[key] = {**item, "annotations": _walk(annotations, None, found, 0)} if annotations else item
        elif key in ("data", "stringData") and value.get("kind") == "Secret" and isinstance(item, dict):
            result[key] = dict.fromkeys(item, MASK)
            found.update(_secret_values(item))
        else:
            result[key] = _walk(item, key if looks_secret(key) else None, found, 0)
    return result


def _secret_values(data: Object) -> Iterable[str]:
    for value in map(str, data.values()):
        yield value
        with contextlib.suppress(ValueError):
            yield base64.b64decode(value, validate=True).decode().strip()


def _walk(value: Any, secret_name: str | None, found: set[str], depth: int) -> Any:
    """`secret_name` is the name that the value stands under, if that makes it secret."""
    if isinstance(value, str):
        if secret_name is None or not value:
            return mask_text(value, found) if len(value) >= _SHORTEST_WITH_SECRET else value
        if value.isdecimal() and _is_quantity(secret_name, value):
            return value
    elif depth > MAX_DEPTH:
        return None
    elif isinstance(value, dict):
        return _walk_fields(value, secret_name is not None, found, depth + 1) if value else {}
    elif isinstance(value, list):
        return _walk_items(value, secret_name, found, depth + 1) if value else []
    elif secret_name is None or type(value) not in (int, float) or not is_secret_number(secret_name, value):
        return value
    else:
        found.add(A_NUMBER)
    found.add(str(value))
    return MASK


def _walk_fields(fields: Object, inside_secret: bool, found: set[str], depth: int) -> Object:
    result = fields.copy()
    for key, item in fields.items():
        name = None
        if inside_secret:
            if key not in _REFERENCE_FIELDS and not is_harmless(key):
                name = key
        elif key == "value":
            # An env variable has its name beside its value, and a JSON patch its path.
            label = fields.get("name") or fields.get("path")
            if isinstance(label, str) and looks_secret(label):
                name = label
        elif key not in _plain_keys:
            if looks_secret(key):
                name = key
            elif len(_plain_keys) < 4096 and len(key) < 100:
                _plain_keys.add(key)
        # Most fields end here: every pattern for text needs one of these characters.
        if name is None and type(item) is str and ":" not in item and "=" not in item and " " not in item:
            continue
        result[key] = _walk(item, name, found, depth)
    return result


def _walk_items(items: list[Any], secret_name: str | None, found: set[str], depth: int) -> list[Any]:
    result = []
    flag = None
    for item in items:
        name = secret_name
        if not isinstance(item, str):
            flag = None
        elif item.startswith("-"):
            flag = item if item.startswith("--") and "=" not in item and looks_secret(item) else None
        elif flag:
            name, flag = flag, None
        result.append(_walk(item, name, found, depth))
    return result


def _is_quantity(name: str, digits: str) -> bool:
    """Env values and flags are always text. The name itself must say so, as TOKEN_TTL_SECONDS does."""
    return len(digits) <= _LONGEST_QUANTITY and is_quantity(name)


def mask_text(text: str, found: set[str]) -> str:
    lowered = folded(text)
    named = mentions_secret(lowered)
    if "bearer " in lowered or (named and "basic " in lowered):
        text, lowered = _mask_matches(_SCHEME, text, lowered, found)
    if "@" in lowered:
        text, lowered = _mask_matches(_IN_URL, text, lowered, found)
    if named and "value" in lowered:
        text, lowered = _mask_matches(_NAME_THEN_VALUE, text, lowered, found)
    return _mask_matches(_ASSIGNMENT, text, lowered, found)[0] if named else text


def _mask_matches(pattern: re.Pattern[str], text: str, lowered: str, found: set[str]) -> tuple[str, str]:
    """The new text, and its folded form."""
    pieces, position = [], 0
    for match in pattern.finditer(lowered):
        start, end = match.span("value")
        if text[start] in "\"'" and text[end - 1] == text[start] and end - start > 2:
            start, end = start + 1, end - 1
        value = text[start:end].strip("\"'")
        if value in (MASK, "Bearer", "Basic") or is_harmless(match["name"]):
            continue
        if not (value.isdecimal() and _is_quantity(text[slice(*match.span("name"))], value)):
            found.add(value)
            pieces.append(text[position:start])
            position = end
    if not pieces:
        return text, lowered
    pieces.append(text[position:])
    return (text := MASK.join(pieces)), folded(text)
