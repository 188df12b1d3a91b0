"""Finds any of many known texts in another, in linear time."""

import bisect
from collections.abc import Iterator
from typing import Any

SHORTEST = 4
_BLOCK = 8
_SHORTEST_STRETCH = 12
_LONGEST_SPLIT = 4096
_SPARE_COMPARISONS = 200_000


class TooManyAlike(Exception):
    """The text resembles so many known ones that it cannot be searched in linear time."""


def texts_in(value: Any) -> Iterator[str]:
    """Each key, text and number of a JSON value."""
    stack = [value]
    while stack:
        if isinstance(value := stack.pop(), dict):
            stack += (*value, *value.values())
        elif isinstance(value, list | tuple):
            stack += value
        elif value is not None and not isinstance(value, bool):
            yield str(value)


def stands_alone(text: str, start: int, end: int) -> bool:
    """A short match counts only as a whole word, or the password `test` would be found in `latest`."""
    return end - start >= _SHORTEST_STRETCH or not (
        text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
    )


class KnownTexts:
    def __init__(self) -> None:
        self._texts: set[str] = set()
        self._lengths: dict[str, list[int]] = {}
        """Of the texts, in rising order, by their first characters."""
        self._blocks: dict[str, tuple[str, int]] = {}
        """By each block of a text that is also sought in part: that text, and the block's place in it."""
        self._comparisons_left = _SPARE_COMPARISONS

    def __bool__(self) -> bool:
        return bool(self._texts)

    def add(self, text: str, *, also_in_part: bool = False) -> None:
        """In part, a stretch is found if it has 15 characters, or 12 from the start."""
        if len(text) < SHORTEST:
            return
        self._texts.add(text)
        lengths = self._lengths.setdefault(text[:SHORTEST], [])
        place = bisect.bisect_left(lengths, len(text))
        if lengths[place : place + 1] != [len(text)]:
            lengths.insert(place, len(text))
        if also_in_part and len(text) <= _LONGEST_SPLIT:
            for offset in range(0, len(text) - _BLOCK + 1, _BLOCK):
                self._blocks[text[offset : offset + _BLOCK]] = (text, offset)

    def spans_in(self, text: str) -> Iterator[tuple[int, int]]:
        """In no order, and they may overlap. Raises TooManyAlike."""
        self._comparisons_left = max(self._comparisons_left, 0) + len(text) // 2
        for start in range(len(text) - SHORTEST + 1):
            for length in self._lengths.get(text[start : start + SHORTEST], ()):
                if start + length > len(text):
                    break
                self._comparisons_left -= 1 + length // 256
                if self._comparisons_left < 0:
                    raise TooManyAlike
                if text[start : start + length] in self._texts:
                    yield start, start + length
        if self._blocks:
            yield from self._stretches_in(text)

    def _stretches_in(self, text: str) -> Iterator[tuple[int, int]]:
        searched = 0
        for position in range(len(text) - _BLOCK + 1):
            if position < searched or not (block := self._blocks.get(text[position : position + _BLOCK])):
                continue
            known, shift = block[0], block[1] - position
            start, end = position, position + _BLOCK
            while start > max(searched, -shift) and text[start - 1] == known[start - 1 + shift]:
                start -= 1
            while end < min(len(text), len(known) - shift) and text[end] == known[end + shift]:
                end += 1
            if end - start >= _SHORTEST_STRETCH:
                searched = end
                yield start, end
