"""Best-effort masking of secrets (P9). Shape, types and references to secrets are kept."""

import base64
import contextlib
import functools
import re
from collections.abc import Iterable
from typing import Any

from bus.model.objects import MAX_DEPTH, Object, decode_json

MASK = "***masked***"

_WORDS = r"passw(?:or)?d|passphrase|secret|token|credential|(?:api|private|access)[-_.]?key|authorization"
_SECRET_NAME = re.compile(_WORDS, re.IGNORECASE)
# Names that only point to a secret, or that merely contain one of the words.
_HARMLESS_NAME = re.compile(
    r"(?:name|namespace|ref|refs|file|path|dir|url|uri|pullsecrets|[-_]tokens)$|tokenizer", re.IGNORECASE
)
_REFERENCE_FIELDS = frozenset({"key", "items", "optional", "defaultMode", "audience", "expirationSeconds"})
_HINTS = (b"pass", b"secret", b"token", b"credential", b"key", b"authorization", b"bearer", b"@")
_VALUE = r"""(?P<value>"[^"\n]+"|'[^'\n]+'|[^\s"',;&}]+)"""
_NAME = rf"(?P<name>(?:{_WORDS})[\w.-]{{0,40}})"
_IN_TEXT = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"\b(?:Bearer|Authorization: Basic) (?P<value>[\w.~+/=-]{8,})",
        r"://[^\s/:@]{0,100}:(?P<value>[^\s/@]{1,200})@",
        rf"""{_NAME}["']?,?\s{{1,80}}["']?value["']?: ?{_VALUE}""",
        rf"""{_NAME}(?:["']? ?= ?|["']: ?|: ){_VALUE}""",
    )
]
_SHORTEST_SCRUBBED = 4


@functools.lru_cache(maxsize=4096)
def _looks_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _HARMLESS_NAME.search(name)


def may_hold_secrets(encoded: bytes) -> bool:
    """A cheap test on JSON text, which lets most objects skip `masked`."""
    lowered = encoded.lower()
    return any(hint in lowered for hint in _HINTS)


def masked(value: Any, found: set[str] | None = None) -> Any:
    """A copy without secret-looking values, which are added to `found`."""
    found = set() if found is None else found
    if not isinstance(value, dict) or not isinstance(value.get("metadata"), dict):
        return _walk(value, False, found, 0)
    result = {}
    for key, item in value.items():
        if key == "metadata":
            # Names and labels select and identify objects, and Kubernetes treats them as public.
            annotations = item.get("annotations")
            result[key] = (
                {**item, "annotations": _walk(annotations, False, found, 0)} if annotations else item
            )
        elif value.get("kind") == "Secret" and key in ("data", "stringData") and isinstance(item, dict):
            result[key] = dict.fromkeys(item, MASK)
            found.update(_secret_values(item))
        else:
            result[key] = _walk(item, _looks_secret(key), found, 0)
    return result


def _secret_values(data: Object) -> Iterable[str]:
    for value in map(str, data.values()):
        yield value
        with contextlib.suppress(ValueError):
            yield base64.b64decode(value, validate=True).decode().strip()


def _walk(value: Any, secret: bool, found: set[str], depth: int) -> Any:
    if isinstance(value, str):
        if secret and value:
            found.add(value)
            return MASK
        return _mask_text(value, found)
    if depth > MAX_DEPTH:
        return None
    if isinstance(value, list):
        return [
            _walk(item, secret or _follows_secret_flag(value, i), found, depth + 1)
            for i, item in enumerate(value)
        ]
    if isinstance(value, dict):
        # An env variable has its name beside its value, and a JSON patch its path.
        label = value.get("name") or value.get("path")
        labelled = isinstance(label, str) and _looks_secret(label)
        return {
            key: _walk(item, _is_secret_field(key, secret, labelled), found, depth + 1)
            for key, item in value.items()
        }
    if secret and isinstance(value, int | float) and not isinstance(value, bool):
        found.add(str(value))
        return type(value)(0)
    return value


def _follows_secret_flag(items: list[Any], index: int) -> bool:
    flag, item = items[index - 1], items[index]
    if not index or not isinstance(flag, str) or not isinstance(item, str) or item.startswith("-"):
        return False
    return flag.startswith("--") and "=" not in flag and _looks_secret(flag)


def _is_secret_field(key: str, inside_secret: bool, labelled: bool) -> bool:
    if inside_secret:
        return key not in _REFERENCE_FIELDS and not _HARMLESS_NAME.search(key)
    return _looks_secret(key) or (labelled and key == "value")


def _mask_text(text: str, found: set[str]) -> str:
    if not may_hold_secrets(text.encode(errors="replace")):
        return text

    def replace(match: re.Match[str]) -> str:
        name, value = match.groupdict().get("name"), match["value"]
        if (name and _HARMLESS_NAME.search(name)) or value.strip("\"'") in (MASK, "Bearer", "Basic"):
            return match[0]
        found.add(value.strip("\"'"))
        quote = value[0] if value[0] in "\"'" else ""
        start, end = match.span("value")
        return f"{text[match.start() : start]}{quote}{MASK}{quote}{text[end : match.end()]}"

    for pattern in _IN_TEXT:
        text = pattern.sub(replace, text)
    return text


class Scrubber:
    """Remembers the secrets that one attempt has seen, to keep them out of any text that it produces."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._secrets = set(known)
        self._unread: list[Any] = []

    def saw(self, value: Any) -> None:
        """Takes JSON data, plain or encoded. It is searched only when there is text to scrub."""
        self._unread.append(value)

    def __call__(self, text: str) -> str:
        while self._unread:
            value = self._unread.pop()
            if not isinstance(value, bytes) or may_hold_secrets(value):
                masked(decode_json(value) if isinstance(value, bytes) else value, self._secrets)
        for secret in sorted(self._secrets, key=len, reverse=True):
            if (
                len(secret) >= _SHORTEST_SCRUBBED
                and secret not in MASK
                and secret.lower() not in ("true", "false")
            ):
                text = text.replace(secret, MASK)
        return _mask_text(text, set())

    def data(self, value: Any) -> Any:
        """Scrubs every string of a JSON value."""
        return self._strings(masked(value))

    def _strings(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._strings(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._strings(item) for item in value]
        return self(value) if isinstance(value, str) else value
