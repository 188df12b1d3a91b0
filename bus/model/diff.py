"""A change as lines that people can read, with secrets masked."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import parse_qs

import msgspec

from bus.model.masking import MASK, Scrubber, masked, masked_part
from bus.model.secret_names import is_credential
from bus.model.secret_shapes import is_random
from bus.model.text import clip

CONTEXT = "  "
"""Starts a line that shows what does not change."""
_FORM = re.compile(r"[\w.%\[\]-]++=[^\s&=]++(?:&[\w.%\[\]-]++=[^\s&=]*+)*+")
_LONGEST_LINE = 400
_LONGEST_DIFF = 8192
_LONGEST_TEXT = 16384
_MORE = "[... more changes ...]"

_Path = tuple[str | int, ...]


def describe(old: Any, new: Any, scrub: Scrubber) -> str:
    """A line for each value that goes (-) or comes (+). A long change is described only in its first part."""
    return _joined(_lines(old, new, scrub))


def describe_request(body: Any, scrub: Scrubber) -> str:
    """Every field of an HTTP request's body, JSON data or text, with the values that are safe to show.

    A body is where a handler puts credentials, also those that it got from elsewhere than `ctx`. So words,
    small numbers and what the event or an object shows in clear are kept, and all else is masked.
    """
    if isinstance(body, str) and len(body) <= _LONGEST_TEXT:
        body = _fields_of(body)
    public = masked(body, show=scrub.shows_variable)

    def line(path: _Path) -> str:
        value = functools.reduce(_child, path, public)
        name = next((key for key in reversed(path) if isinstance(key, str)), "")
        if not isinstance(value, bool) and (is_credential(name) or _is_odd_number(value, scrub)):
            value = MASK
        where = _name_of(path, lambda key: MASK if is_random(key) else scrub.key(key))
        return f"+ {where}: {_shown(value, scrub.only_harmless)}"

    return _joined(line(path) for _, path in _changes(None, body))


def _fields_of(text: str) -> Any:
    """JSON or a form that was sent as text. Its names say which values are credentials."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := msgspec.json.decode(text), dict | list):
            return value
    if _FORM.fullmatch(text):
        fields = parse_qs(text, keep_blank_values=True)
        return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}
    return text


def _is_odd_number(value: Any, scrub: Scrubber) -> bool:
    return isinstance(value, int) and scrub.only_harmless(str(value)) != str(value)


def _lines(old: Any, new: Any, scrub: Scrubber) -> Iterator[str]:
    public: dict[str, Any] = {}
    named: _Path = ()
    # Compared unmasked, or a changed secret would look unchanged.
    for sign, path in _changes(old, new):
        if sign not in public:
            public[sign] = masked_part(*((old, new) if sign == "-" else (new, old)), scrub.shows_variable)
        value = functools.reduce(_child, path, public[sign])
        if path[-1:] == ("value",) and len(path) > 1 and isinstance(path[-2], int) and path != named:
            # A place in a list does not say which variable it is, and a masked value says nothing at all.
            named, beside = path, (*path[:-1], "name")
            before, after = (functools.reduce(_child, beside, each) for each in (old, new))
            if isinstance(after, str) and before == after:
                yield f"{CONTEXT}{_name_of(beside, scrub.key)}: {_shown(after, scrub)}"
        yield f"{sign} {_name_of(path, scrub.key)}: {_shown(value, scrub)}"


def _joined(lines: Iterator[str]) -> str:
    kept, room = [], _LONGEST_DIFF - len(_MORE)
    for line in lines:
        kept.append(line := clip(line, _LONGEST_LINE))
        room -= len(line.encode()) + 1
        if room < 0:
            kept[-1] = _MORE
            break
    return "\n".join(kept)


def _shown(value: Any, scrub: Callable[[str], str]) -> str:
    if isinstance(value, str):
        # Not clipped first, since half of a secret would not be recognised.
        if len(value) > _LONGEST_TEXT:
            return f"[... {len(value)} characters ...]"
        value = scrub(value)
    return msgspec.json.encode(value if _is_leaf(value) else MASK).decode()


def _changes(old: Any, new: Any) -> Iterator[tuple[str, _Path]]:
    for path, replaces in _differing_leaves(new, old, replacing=True):
        if replaces:
            yield "-", path
        yield "+", path
    for path, _ in _differing_leaves(old, new, replacing=False):
        yield "-", path


def _differing_leaves(ours: Any, theirs: Any, *, replacing: bool) -> Iterator[tuple[_Path, bool]]:
    """The paths of our leaves that they lack, and with `replacing` of those where they have another."""
    # A loop, since objects can nest deeper than Python recurses.
    stack: list[tuple[Any, Iterator[tuple[Any, Any]], Any]] = [(None, enumerate([ours]), [theirs])]
    while stack:
        _, children, other_parent = stack[-1]
        for key, item in children:
            other = _child(other_parent, key)
            if item is other or item is None:
                continue
            if item and isinstance(item, (dict, list)):
                stack.append((key, iter(item.items()) if isinstance(item, dict) else enumerate(item), other))
                break
            if item != other and (replacing or not _is_leaf(other)):
                yield (*(level[0] for level in stack), key)[2:], _is_leaf(other)
        else:
            stack.pop()


def _child(parent: Any, key: str | int) -> Any:
    if isinstance(parent, dict):
        return parent.get(key)
    return parent[key] if isinstance(parent, list) and isinstance(key, int) and key < len(parent) else None


def _is_leaf(value: Any) -> bool:
    return value is not None and not (value and isinstance(value, (dict, list)))


def _name_of(path: _Path, scrub: Callable[[str], str]) -> str:
    name = "".join(f"[{key}]" if isinstance(key, int) else f".{scrub(key)}" for key in path)
    return name.removeprefix(".") or "body"
