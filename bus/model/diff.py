"""A change as lines that people can read, with secrets masked."""

import functools
from collections.abc import Iterator
from typing import Any

import msgspec

from bus.model.masking import MASK, Scrubber, masked_part
from bus.model.text import clip

_LONGEST_LINE = 400
_LONGEST_DIFF = 8192
_LONGEST_TEXT = 16384
_MORE = "[... more changes ...]"

_Path = tuple[str | int, ...]


def describe(old: Any, new: Any, scrub: Scrubber) -> str:
    """A line for each value that goes (-) or comes (+). A long change is described only in its first part."""
    public: dict[str, Any] = {}
    lines, room = [], _LONGEST_DIFF - len(_MORE)
    # Compared unmasked, or a changed secret would look unchanged.
    for sign, path in _changes(old, new):
        if sign not in public:
            public[sign] = masked_part(old, new) if sign == "-" else masked_part(new, old)
        value = functools.reduce(_child, path, public[sign])
        line = clip(f"{sign} {_name_of(path)}: {_shown(value, scrub)}", _LONGEST_LINE)
        room -= len(line.encode()) + 1
        if room < 0:
            lines.append(_MORE)
            break
        lines.append(line)
    return "\n".join(lines)


def _shown(value: Any, scrub: Scrubber) -> str:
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


def _name_of(path: _Path) -> str:
    name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
    return name.removeprefix(".") or "body"
