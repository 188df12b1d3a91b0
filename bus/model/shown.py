"""What an event's copy of an object, which may be projected and masked, can say about a merge patch."""

from collections.abc import Iterator
from typing import Any

import msgspec

from bus.model.declarations import Watch
from bus.model.masking import MASK
from bus.model.objects import Object, merged, patch_between, value_at

Path = tuple[str, ...]
_PROBE = "{"
"""A value that a watch drops wherever it drops any, as it does with JSON in the annotations of a Secret."""


def replaced_by(patch: Object, start: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The path of each value that a merge patch replaces whole, and its new value."""
    for key, value in patch.items():
        if isinstance(value, dict) and value:
            yield from replaced_by(value, (*start, key))
        else:
            yield (*start, key), value


def is_left_out(watch: Watch, path: Path) -> bool:
    if path[0] == "metadata" and path[1:2] != ("annotations",):
        return path[1:2] in ((), ("managedFields",))
    if path == ("metadata", "annotations"):
        return True
    probe: Any = _PROBE
    for key in reversed(path):
        probe = {key: probe}
    return bool(value_at(watch.project({"metadata": {}} | probe), path) != _PROBE)


def is_masked(shown: Object, path: Path) -> bool:
    """Whether any of the value is, or what should hold it."""
    value: Any = shown
    for key in path:
        if not isinstance(value, dict):
            break
        value = value.get(key)
    return MASK.encode() in msgspec.json.encode(value)


def as_it_was(shown: Object, stored: Object, now_shown: Object) -> Object:
    """The whole object before a patch that changed only what is `shown`. `stored` is the patch's result."""
    return dict(merged(stored, patch_between(now_shown, shown)))
