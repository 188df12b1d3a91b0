"""A value with its path, so that a rule can walk an object and say where a mistake is."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from reactors._shared.findings import Finding

_LONGEST_QUOTE = 80
# Above any key that Kubernetes allows. Uncut, one huge key would be copied into the path of all below it.
_LONGEST_KEY = 320


@dataclass(frozen=True, slots=True)
class Place:
    """Stepping into something absent or of the wrong type gives an empty place, never an exception."""

    value: Any
    path: str = ""

    def __getitem__(self, field: str) -> "Place":
        value = self.value.get(field) if isinstance(self.value, dict) else None
        field = field[:_LONGEST_KEY]
        return Place(value, f"{self.path}.{field}" if self.path else field)

    def entry(self, key: str) -> "Place":
        """A value of a map, whose keys are the user's: `roles[Chief]` rather than `roles.Chief`."""
        return Place(self[key].value, f"{self.path}[{key[:_LONGEST_KEY]}]")

    def entries(self) -> dict[str, "Place"]:
        return {key: self.entry(key) for key in self.value} if isinstance(self.value, dict) else {}

    def __iter__(self) -> Iterator["Place"]:
        for index, value in enumerate(self.value if isinstance(self.value, list) else ()):
            yield Place(value, f"{self.path}[{index}]")

    def __bool__(self) -> bool:
        """Whether it is set. The API server drops a null field."""
        return self.value is not None

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    @property
    def integer(self) -> int | None:
        return self.value if type(self.value) is int else None

    def error(self, message: str) -> Finding:
        return Finding(self.path, message)

    def warning(self, message: str) -> Finding:
        return Finding(self.path, message, "warning")

    def has(self, field: str) -> bool:
        return isinstance(self.value, dict) and self.value.get(field) is not None

    def at(self, route: str) -> "Iterator[Place]":
        """The places that are set at a dotted route, where `*` stands for each item of a list."""
        step, _, rest = route.partition(".")
        for child in filter(None, self) if step == "*" else (self[step],) if self.has(step) else ():
            yield from child.at(rest) if rest else (child,)

    def one_of(self, allowed: Sequence[str]) -> Iterator[Finding]:
        if self.text and self.text not in allowed:
            hint = did_you_mean(self.text, allowed)
            yield self.error(f"{quote(self.text)} is not allowed; use {either(allowed)}{hint}")

    def at_least(self, minimum: int, consequence: str = "") -> Iterator[Finding]:
        if self.integer is not None and self.integer < minimum:
            yield self.error(f"is {self.integer}{consequence}; set it to {minimum} or more")


def quote(name: str) -> str:
    """For names and keywords only. Other values may be secret, and findings end up in Events and CI logs."""
    return f"`{name}`" if len(name) <= _LONGEST_QUOTE else f"`{name[:_LONGEST_QUOTE]}...`"


def either(words: Sequence[str]) -> str:
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def closest(word: str, candidates: Iterable[str]) -> str | None:
    folded = {candidate.lower()[:_LONGEST_QUOTE]: candidate for candidate in candidates}
    matches = difflib.get_close_matches(word.lower()[:_LONGEST_QUOTE], folded, n=1, cutoff=0.75)
    return folded[matches[0]] if matches else None


def did_you_mean(word: str, candidates: Iterable[str]) -> str:
    match = closest(word, candidates)
    return f"; did you mean {quote(match)}?" if match else ""
