"""Paths to the fields of an object, such as `spec.containers.image`.

A path goes through every item of a list. A key may hold dots, as in `metadata.labels.app.kubernetes.io/name`.
"""

from collections.abc import Iterator
from typing import Any


def _steps(value: dict[str, Any], path: str) -> Iterator[tuple[str, str]]:
    """Each key with which the path can start, and the rest of the path."""
    parts = path.split(".")
    for count in range(1, len(parts) + 1):
        if (key := ".".join(parts[:count])) in value:
            yield key, ".".join(parts[count:])


def part_at(value: Any, path: str) -> Any:
    """What the path leads to, in the shape of the way there. None if nothing is there."""
    if not path:
        return value
    if isinstance(value, list):
        return [part_at(item, path) for item in value] or None
    if not isinstance(value, dict):
        return None
    found = {key: part_at(value[key], rest) for key, rest in _steps(value, path)}
    return {key: part for key, part in found.items() if part is not None} or None


def values_at(value: Any, path: str) -> Iterator[Any]:
    """What the path leads to, with every list taken apart."""
    # A loop, since objects can nest deeper than Python recurses.
    stack = [(value, path)]
    while stack:
        value, path = stack.pop()
        if isinstance(value, list):
            stack += ((item, path) for item in reversed(value))
        elif not path:
            yield value
        elif isinstance(value, dict):
            stack += ((value[key], rest) for key, rest in _steps(value, path))


def with_part_of(target: Any, source: Any, path: str, *, only_text: bool = False) -> Any:
    """`target` with what `source`, which has the same shape, holds at the path. Neither is changed.

    The path may end in the name of an environment variable, as in `spec.containers.env.LOG_LEVEL`.
    """
    if isinstance(target, list) and isinstance(source, list):
        return [with_part_of(*pair, path, only_text=only_text) for pair in zip(target, source, strict=True)]
    if not path:
        return target if only_text and not isinstance(source, str) else source
    if isinstance(target, dict) and isinstance(source, dict):
        if source.get("name") == path and "value" in source and not only_text:
            return target | {"value": source["value"]}
        return target | {
            key: with_part_of(target.get(key), source[key], rest, only_text=only_text)
            for key, rest in _steps(source, path)
        }
    return target


def nested(path: str, value: Any) -> Any:
    """An object that has only this field."""
    for key in reversed(path.split(".")):
        value = {key: value}
    return value


def covers(outer: str, inner: str) -> bool:
    return f"{inner}.".startswith(f"{outer}.")
