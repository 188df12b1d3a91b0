"""The parts and spellings in which a secret can turn up in other text."""

import base64
import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus, unquote

from bus.model import environment
from bus.model.secret_names import is_credential, is_password, is_public_part
from bus.model.secret_shapes import TOKEN, credential_spans, is_plain, is_plain_token

_DEEPEST = 12
_SHORTEST_TELLING, _SHORTEST_UNNAMED = 8, 6
_LONGEST_SPELLED = 8192
_SWITCHES = frozenset(["true", "false", "null", "none"])
_PUBLIC_PEM = re.compile(
    r"-----BEGIN (?:CERTIFICATE|PUBLIC KEY)-----[^-]*+|-----(?:BEGIN|END) [A-Z0-9 ]*+-----"
)
_BASE64 = re.compile(r"[A-Za-z0-9+/]{8,}+={0,2}")
_NAME = r"""(?P<name>[\w.-]{1,100}+)["']?"""
_LINE_WITH_NAME = re.compile(rf"""(?:export |- )?["']?{_NAME}(?: ?= ?|: +)(?P<value>[^=].*)""")
_ASSIGNMENT = re.compile(rf"""(?<![\w.-]){_NAME}=(?P<value>"[^"]++"|'[^']++'|[^\s;&,]++)""")
_URL = re.compile(r"[a-z][a-z0-9+.:-]{1,30}://(?P<authority>[^\s/?#]*+)(?P<rest>\S*+)")
_USER_AND_PASSWORD = re.compile(r"(?:[^\s:]{1,100}+:){1,4}(?P<value>[^\s:]++)")
_NOT_A_VALUE = re.compile(r"\$[({].*[)}]|(?:/[\w.-]{1,24})+/?")
"""A reference to another variable, or the path of a file."""
_NAMES_A_SECRET = re.compile(r"(?<!client)(?<!client_)(?:secret|credentials?|creds|auth)$")
_OBJECT_NAME = re.compile(r"[a-z]{2,}[a-z0-9]*+(?:[-.][a-z0-9]++)++")
_PUBLIC_FIELDS = frozenset(["metadata", "selector", "nodeSelector", "matchLabels"])


class Part(NamedTuple):
    text: str
    is_telling: bool
    """It gives the secret away. Other parts, such as a `username`, are only kept out of shown text."""


def parts_of_entry(key: str, value: str) -> Iterator[Part]:
    """Of an entry of a Secret, whose key may say that it is no credential."""
    yield Part(value, False)
    yield from _parts(key, value, 0)


def parts_of_credential(value: str) -> Iterator[Part]:
    """Of what is known to be one."""
    return parts_of_entry("password", value)


def parts_in(obj: Any) -> Iterator[Part]:
    """Of a Secret's entries, or of the fields of other data that plainly are credentials."""
    if isinstance(obj, dict) and obj.get("kind") == "Secret":
        for field in ("data", "stringData"):
            for key, value in entries.items() if isinstance(entries := obj.get(field), dict) else ():
                yield from _of_stored_entry(key, str(value), is_encoded=field == "data")
    else:
        yield from parts_of_named(_leaves("", obj, without=_PUBLIC_FIELDS))


def parts_of_named(values: Iterable[tuple[str, str]]) -> Iterator[Part]:
    """Of those fields or variables that plainly are credentials."""
    for name, value in values:
        if value.startswith("--") and value[2:3].isalpha():
            name, _, value = value.partition("=")
        if is_credential(name) and not (_NOT_A_VALUE.fullmatch(value) and is_plain(value)):
            yield from _of_field(name, value)
        elif ":" in value or "=" in value or "--" in value:
            for start, end in credential_spans(value):
                yield from _of_field("token", value[start:end], is_sure=value[start - 1] in ":= \"'")


def variables_in(value: Any) -> list[tuple[str, str]]:
    found = []

    def note(name: str, value: Any) -> Any:
        found.append((name, str(value)))
        return value

    environment.with_values(value, note)
    return found


def _of_stored_entry(key: str, value: str, *, is_encoded: bool) -> Iterator[Part]:
    text = decoded(value) if is_encoded else value
    parts = list(parts_of_entry(key, value if text is None else text.strip()))
    yield Part(value, any(part.is_telling for part in parts))
    yield from parts


def _of_field(name: str, value: str, *, is_sure: bool = False) -> Iterator[Part]:
    may_be_a_name = _NAMES_A_SECRET.search(name.lower()) and _OBJECT_NAME.fullmatch(value)
    if is_sure or is_password(name) or not (may_be_a_name or is_plain(value)):
        yield from parts_of_credential(value)
    elif len(value) >= _SHORTEST_TELLING and not may_be_a_name:
        yield Part(value, False)


def decoded(text: str) -> str | None:
    """The text that it holds in base64."""
    with contextlib.suppress(ValueError):
        return base64.b64decode(text, validate=True).decode()
    return None


def spellings(text: str) -> set[str]:
    """As a URL, JSON, `repr` and base64 write it."""
    if len(text) > _LONGEST_SPELLED:
        return {text}
    data = text.encode(errors="replace")
    found = {text, quote(data, safe=""), quote(data), quote_plus(data), repr(text)[1:-1], repr(data)[2:-1]}
    found |= {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}
    # Padding is left out, since it depends on what follows.
    return found | {base64.b64encode(data).decode().rstrip("=")}


def _parts(name: str, value: str, depth: int) -> Iterator[Part]:
    value = value.strip()
    if len(value) > 2 and value[0] == value[-1] and value[0] in "\"'":
        value = value[1:-1]
    if not value or value.lower() in _SWITCHES or depth > _DEEPEST:
        return
    spans = [value[start:end].strip() for start, end in credential_spans(value)]
    yield from _telling(spelled for span in spans for spelled in (span, unquote(span)))
    if isinstance(document := _as_json(value), dict | list):
        for key, leaf in _leaves(name, document):
            yield from _parts(key, leaf, depth + 1)
    elif "\n" in value:
        for line in _PUBLIC_PEM.sub("", value).splitlines():
            yield from _of_line(line.strip(), depth)
    elif url := _URL.fullmatch(value):
        yield from _of_url(name, url, depth)
    elif is_credential(name) or not is_public_part(name):
        yield from _of_value(name, value, depth)


def _telling(texts: Iterable[str]) -> Iterator[Part]:
    return (Part(text, True) for text in texts)


def _of_value(name: str, value: str, depth: int) -> Iterator[Part]:
    if is_credential(name):
        yield Part(value, True)
    elif len(value) >= (_SHORTEST_TELLING if value.isalpha() else _SHORTEST_UNNAMED):
        # Plain words are more often a setting than a secret, above all in a field of a whole file.
        is_setting = is_plain(value) and (value.isalpha() or bool(depth and name))
        yield Part(value, not is_setting)
    if assignments := list(_ASSIGNMENT.finditer(value.rstrip("="))):
        for each in assignments:
            if each.span() != (0, len(value)) or is_credential(each["name"]):
                yield from _parts(each["name"], each["value"], depth + 1)
    else:
        yield from _telling(odd_tokens(value))
    if (pair := _USER_AND_PASSWORD.fullmatch(value)) and is_credential(name):
        yield Part(pair["value"], True)
    if _BASE64.fullmatch(value) and (inner := decoded(value)) and inner.replace("\n", "").isprintable():
        yield from _parts(name, inner, depth + 1)


def _of_line(line: str, depth: int) -> Iterator[Part]:
    if named := _LINE_WITH_NAME.fullmatch(line):
        yield from _parts(named["name"], named["value"].rstrip(",;"), depth + 1)
    elif not line.startswith(("#", "[")) and not line.endswith(":"):
        yield from _parts("", line, depth + 1)
        # As in .netrc and redis.conf.
        pairs = itertools.pairwise(line.split())
        yield from _telling(
            word for before, word in pairs if is_credential(before) or before.endswith("pass")
        )


def _of_url(name: str, url: re.Match[str], depth: int) -> Iterator[Part]:
    """Its host says only where. The path of a database's URL does too, but that of a webhook is its key."""
    path, _, query = url["rest"].partition("?")
    is_hook = url[0].startswith("http") and (is_credential(name) or "hook" in name.lower())
    if not is_plain(url["rest"]) or (is_hook and len(path) >= _SHORTEST_TELLING):
        yield from _telling(each for each in (url[0], path, path[1:]) if len(each) >= _SHORTEST_TELLING)
        yield from _telling(odd_tokens(path))
    elif is_credential(name) or "@" in url["authority"]:
        yield Part(url[0], True)
    elif len(path) >= _SHORTEST_TELLING and not depth:
        yield Part(path, False)
    for each in _ASSIGNMENT.finditer(query):
        if is_credential(each["name"]) or not is_plain(each["value"]):
            yield from _parts(each["name"], unquote(each["value"]), depth + 1)


def odd_tokens(text: str) -> Iterator[str]:
    return (
        each for each in TOKEN.findall(text) if len(each) >= _SHORTEST_TELLING and not is_plain_token(each)
    )


def _as_json(text: str) -> Any:
    if text[0] in "{[":
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return None


def _leaves(name: str, document: Any, without: frozenset[str] = frozenset()) -> Iterator[tuple[str, str]]:
    """Each text and number, with the key that it stands under."""
    stack = [(name, document)]
    while stack:
        key, value = stack.pop()
        if isinstance(value, dict):
            stack += (each for each in value.items() if each[0] not in without)
        elif isinstance(value, list):
            stack += ((key, item) for item in value)
        elif value is not None and not isinstance(value, bool):
            yield key, str(value)
