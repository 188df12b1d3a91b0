"""What the undisturbed ends have in common, and where another end departs from that.

A value that differs between them may be anything, and so may a key, such as a random name. But the number of
such keys counts, and a random value that stood in two places must still be the same in both.
"""

import base64
import collections
import contextlib
import dataclasses
import datetime
import functools
import hashlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from bus.model.objects import is_same_value

Path = tuple[str | int, ...]
ABSENT: Any = object()
_SHORTEST_RANDOM = 6


class Difference(NamedTuple):
    path: Path
    expected: Any
    found: Any


@dataclasses.dataclass(eq=False)
class Varying:
    examples: list[Any]


@dataclasses.dataclass
class Fields:
    fixed: dict[str, Any]
    renamed: list[tuple[str, Any]]
    """Entries whose key varies: one of their keys, and the pattern of their value."""
    is_open: bool = False
    """Even their number varies."""


class Pattern:
    def __init__(self, ends: list[Any], shifted: list[Any]) -> None:
        """`shifted` are ends of runs with another clock and other versions."""
        self._root, self._alike = _common([*ends, *shifted]), len(ends)

    def differences(self, end: Any) -> list[Difference]:
        values: list[tuple[Varying, Path, Any]] = []
        found = list(_departures(self._root, end, (), values))
        places: dict[tuple[str, ...], list[tuple[Path, Any]]] = {}
        for varying, path, value in values:
            texts = tuple(map(_decoded, varying.examples))
            if len(set(texts[: self._alike])) > 1 and all(map(_is_random, texts)):
                places.setdefault(texts, []).append((path, value))
        return [*found, *_unequal_copies(places), *_broken_derivations(places)]

    def uncounted(self) -> list[Path]:
        """The lists and maps whose size varies, so that one item too many would not show."""
        return list(_uncounted(self._root, ()))


class SameAs(NamedTuple):
    path: Path
    relation: str = "the same as"


_Places = dict[tuple[str, ...], list[tuple[Path, Any]]]
"""By the texts that a random value had when undisturbed, each place of it and what stands there now."""


def _unequal_copies(places: _Places) -> Iterator[Difference]:
    # By counting, since siblings with random names may have changed places.
    uses = collections.Counter(_decoded(value) for each in places.values() for _, value in each)
    for (first, its_value), *others in places.values():
        for path, value in others:
            texts = _decoded(value), _decoded(its_value)
            if texts[0] != texts[1] and min(uses[each] for each in texts) <= len(others):
                yield Difference(path, SameAs(first), value)


def _broken_derivations(places: _Places) -> Iterator[Difference]:
    """Such as a URL that held a password, or a hash of one."""
    present = {_decoded(value) for each in places.values() for _, value in each}
    for parts, wholes in itertools.permutations(places, 2):
        if all(map(_is_made_of, wholes, parts)):
            for path, value in places[wholes]:
                if not any(_is_made_of(_decoded(value), each) for each in present):
                    yield Difference(path, SameAs(places[parts][0][0], "made of"), value)


def _is_made_of(whole: str, part: str) -> bool:
    return whole != part and (part in whole or _hash_of(part) in whole)


@functools.lru_cache(maxsize=4096)
def _hash_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _common(values: list[Any]) -> Any:
    first = values[0]
    if all(isinstance(each, dict) for each in values):
        shared = [key for key in first if all(key in each for each in values)]
        fixed = {key: _common([each[key] for each in values]) for key in shared}
        rests = [{key: item for key, item in each.items() if key not in fixed} for each in values]
        if len({len(each) for each in rests}) > 1:
            return Fields(fixed, [], is_open=True)
        renamed = []
        for key, item in rests[0].items():
            exact = _common([item])
            renamed.append((key, _common([item, *(rest.pop(_closest(exact, rest)) for rest in rests[1:])])))
        return Fields(fixed, renamed)
    if all(isinstance(each, list) and len(each) == len(first) for each in values):
        return [_common(list(items)) for items in zip(*values, strict=True)]
    return first if all(is_same_value(each, first) for each in values) else Varying(values)


def _uncounted(pattern: Any, path: Path) -> Iterator[Path]:
    if isinstance(pattern, Varying) and isinstance(pattern.examples[0], list):
        yield path
    elif isinstance(pattern, Fields):
        yield from [path] * pattern.is_open
        for key, part in pattern.fixed.items():
            yield from _uncounted(part, (*path, key))
    elif isinstance(pattern, list):
        for index, part in enumerate(pattern):
            yield from _uncounted(part, (*path, index))


def _closest(pattern: Any, candidates: dict[str, Any]) -> str:
    return min(candidates, key=lambda key: sum(1 for _ in _departures(pattern, candidates[key], (), [])))


def _departures(
    pattern: Any, value: Any, path: Path, values: list[tuple[Varying, Path, Any]]
) -> Iterator[Difference]:
    if (
        isinstance(pattern, Varying)
        and value is not ABSENT
        and (value is not None or None in pattern.examples)
    ):
        values.append((pattern, path, value))
    elif isinstance(pattern, Fields) and isinstance(value, dict):
        rest = {key: item for key, item in value.items() if key not in pattern.fixed}
        for key, part in pattern.fixed.items():
            yield from _departures(part, value.get(key, ABSENT), (*path, key), values)
        for example, part in pattern.renamed:
            key = _closest(part, rest) if rest else example
            yield from _departures(part, rest.pop(key, ABSENT), (*path, key), values)
        if not pattern.is_open:
            yield from (Difference((*path, key), ABSENT, item) for key, item in rest.items())
    elif isinstance(pattern, list) and isinstance(value, list) and len(pattern) == len(value):
        for index, (part, item) in enumerate(zip(pattern, value, strict=True)):
            yield from _departures(part, item, (*path, index), values)
    elif not is_same_value(pattern, value):
        yield Difference(path, _example(pattern), value)


def _example(pattern: Any) -> Any:
    if isinstance(pattern, Fields):
        return {key: _example(part) for key, part in (*pattern.fixed.items(), *pattern.renamed)}
    if isinstance(pattern, list):
        return [_example(part) for part in pattern]
    return pattern.examples[0] if isinstance(pattern, Varying) else pattern


def _decoded(value: Any) -> str:
    """A password is the same in a Secret as outside it. Empty for what is not text."""
    if not isinstance(value, str):
        return ""
    with contextlib.suppress(ValueError):
        if (text := base64.b64decode(value, validate=True).decode("ascii")).isprintable() and len(text) > 7:
            return text
    return value


def _is_random(text: str) -> bool:
    """Two readings of the real clock are equal only by chance."""
    for parse in (float, datetime.datetime.fromisoformat):
        with contextlib.suppress(ValueError):
            parse(text)
            return False
    return len(text) >= _SHORTEST_RANDOM
