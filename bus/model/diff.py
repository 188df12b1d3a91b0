"""A change as lines that people can read, with secrets masked."""

import contextlib
import difflib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import parse_qs

import msgspec

from bus.model.masking import MASK, Scrubber, masked, masked_part
from bus.model.secret_names import is_credential
from bus.model.secret_shapes import is_random
from bus.model.text import clip, counted

CONTEXT = "  "
"""Starts a line that shows what does not change."""
_FORM = re.compile(r"[\w.%\[\]-]++=[^\s&=]++(?:&[\w.%\[\]-]++=[^\s&=]*+)*+")
_LONGEST_LINE = 400
_LONGEST_DIFF = 8192
_LONGEST_TEXT = 16384
_CONTEXT_LINES, _CONTEXT_CHARACTERS = 3, 40
_MOST_LINES_MATCHED = 1000
"""At a time, since matching takes quadratic time."""
_REPLACED_TEXT = re.compile(r'^- (.+?): ("(?:[^"\\\n]|\\.)*+")\n\+ \1: ("(?:[^"\\\n]|\\.)*+")$', re.MULTILINE)
_MORE = "[... more changes ...]"

_Path = tuple[str | int, ...]


def describe(old: Any, new: Any, scrub: Scrubber) -> str:
    """A line for each value that goes (-) or comes (+). A long change is described only in its first part.

    A text that has several lines, or is too long for one, is compared line by line under its name (@).
    """
    return _joined(_lines(old, new, scrub))


def by_line(diff: str) -> list[str]:
    """Its lines as `describe` gives them. Earlier releases stored each side of a text as one line."""

    def split(match: re.Match[str]) -> str:
        with contextlib.suppress(ValueError):
            texts = msgspec.json.decode(match[2]), msgspec.json.decode(match[3])
            return "\n".join(_text_lines(match[1], texts, texts)) or match[0]
        return match[0]

    return _REPLACED_TEXT.sub(split, diff).split("\n")


def describe_request(body: Any, scrub: Scrubber) -> str:
    """Every field of an HTTP request's body, JSON data or text, with the values that are safe to show.

    A body is where a handler puts credentials, also those that it got from elsewhere than `ctx`. So words,
    small numbers and what the event or an object shows in clear are kept, and all else is masked.
    """
    if isinstance(body, str) and len(body) <= _LONGEST_TEXT:
        body = _fields_of(body)
    public = masked(body, show=scrub.shows_variable)

    def line(path: _Path) -> str:
        value = _at(public, path)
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
    @functools.cache
    def public(sign: str) -> Any:
        return masked_part(*((old, new) if sign == "-" else (new, old)), scrub.shows_variable)

    # Compared unmasked, or a changed secret would look unchanged.
    for signs, path in _changes(old, new):
        name, values = _name_of(path, scrub.key), [_at(public(sign), path) for sign in signs]
        if path[-1:] == ("value",) and len(path) > 1 and isinstance(path[-2], int):
            # A place in a list does not say which variable it is, and a masked value says nothing at all.
            beside = (*path[:-1], "name")
            if isinstance(after := _at(new, beside), str) and _at(old, beside) == after:
                yield f"{CONTEXT}{_name_of(beside, scrub.key)}: {_shown(after, scrub)}"
        texts = _at(old, path), _at(new, path)
        if all(isinstance(each, str) for each in (*texts, *values)) and (
            lines := _text_lines(name, texts, (scrub(values[0]), scrub(values[1])))
        ):
            yield from lines
        else:
            yield from (f"{sign} {name}: {_shown(v, scrub)}" for sign, v in zip(signs, values, strict=True))


def _text_lines(name: str, texts: tuple[str, str], masked_texts: tuple[str, str]) -> list[str]:
    """Empty if a line for each of the two shows as much."""
    is_long = any(
        len(f"+ {name}: ".encode() + msgspec.json.encode(each)) > _LONGEST_LINE for each in masked_texts
    )
    old, new = (each.split("\n") for each in masked_texts)
    if masked_texts[0] == masked_texts[1] or not (is_long or len(old) + len(new) > 2):
        return []
    # Unless a mask spans lines, a line is compared unmasked, so that one whose secret changes is shown too.
    real = [each.split("\n") for each in texts]
    compared = real if list(map(len, real)) == [len(old), len(new)] else (old, new)
    lines, done = [f"@ {name}:" + f" [... {counted(len(new), 'line')} ...]" * is_long], 0

    def show_context(end: int) -> None:
        lines.extend(f"{CONTEXT}{each}" for each in new[done:end])

    for old_start, old_end, start, end in _changed_stretches(*compared):
        if len(lines) > _MOST_LINES_MATCHED:
            return [*lines, _MORE]
        trailing = _CONTEXT_LINES if len(lines) > 1 else 0
        if start - done > trailing + _CONTEXT_LINES:
            show_context(done + trailing)
            done = start - _CONTEXT_LINES
            lines.append(f"{CONTEXT}(line {done + 1})")
        show_context(start)
        gone, come, done = old[old_start:old_end], new[start:end], end
        if len(gone) == len(come):
            gone, come = map(list, zip(*map(_around_the_change, gone, come), strict=True))
        lines += [*(f"- {each}" for each in gone), *(f"+ {each}" for each in come)]
    show_context(done + _CONTEXT_LINES)
    return lines


def _changed_stretches(old: list[str], new: list[str]) -> Iterator[tuple[int, int, int, int]]:
    """The start and end of each in `old`, and then in `new`."""
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    most, shift = _MOST_LINES_MATCHED, head
    while old or new:
        # In parts, each of which ends where the two last agreed.
        steps = difflib.SequenceMatcher(None, old[:most], new[:most]).get_opcodes()
        if max(len(old), len(new)) > most and len(steps) > 1 and steps[-1][0] != "equal":
            steps.pop()
        yield from (
            (head + a, head + b, shift + c, shift + d) for step, a, b, c, d in steps if step != "equal"
        )
        _, _, old_end, _, new_end = steps[-1]
        old, new, head, shift = old[old_end:], new[new_end:], head + old_end, shift + new_end


def _around_the_change(old: str, new: str) -> tuple[str, str]:
    """Long lines lose the start that they share, or clipping could cut out the very change."""
    if max(len(old.encode()), len(new.encode())) < _LONGEST_LINE - 2:
        return old, new
    start = max(_shared_start(old, new) - _CONTEXT_CHARACTERS, 0)
    return f"{'...' * bool(start)}{old[start:]}", f"{'...' * bool(start)}{new[start:]}"


def _shared_start(ours: Sequence[str], theirs: Sequence[str]) -> int:
    differing = (place for place, (one, other) in enumerate(zip(ours, theirs, strict=False)) if one != other)
    return next(differing, min(len(ours), len(theirs)))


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
    """The signs are "-+" for a value that is replaced."""
    for path, replaces in _differing_leaves(new, old, replacing=True):
        yield "-+" if replaces else "+", path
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


def _at(value: Any, path: _Path) -> Any:
    return functools.reduce(_child, path, value)


def _child(parent: Any, key: str | int) -> Any:
    if isinstance(parent, dict):
        return parent.get(key)
    return parent[key] if isinstance(parent, list) and isinstance(key, int) and key < len(parent) else None


def _is_leaf(value: Any) -> bool:
    return value is not None and not (value and isinstance(value, (dict, list)))


def _name_of(path: _Path, scrub: Callable[[str], str]) -> str:
    name = "".join(f"[{key}]" if isinstance(key, int) else f".{scrub(key)}" for key in path)
    return name.removeprefix(".") or "body"
