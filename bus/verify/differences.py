"""The differences between two ends as the lines of a diff, less the fields that the author ignores."""

import fnmatch
import json
from collections.abc import Iterable, Iterator
from typing import Any

from bus.model.text import clip
from bus.verify.ends import RESULT
from bus.verify.patterns import ABSENT, Difference, Path, SameAs

_LONGEST_VALUE = 200


def lines_of(differences: Iterable[Difference], ignore: tuple[str, ...]) -> list[str]:
    lines = []
    for path, expected, found in (part for each in differences for part in _split(each)):
        # An API server drops most empty lists and maps, and to a reader they say the same as none.
        is_void = path[0] != RESULT and all(each is ABSENT or each in ([], {}) for each in (expected, found))
        if not is_void and not _is_ignored(path, ignore):
            for sign, value in (("-", expected), ("+", found)):
                if value is not ABSENT:
                    is_whole_object = path[0] != RESULT and len(path) == 2
                    lines.append(
                        f"{sign} {name_of(path)}" + ("" if is_whole_object else f": {_shown(value)}")
                    )
    return lines


def _split(difference: Difference) -> Iterator[Difference]:
    """What only one end has, as its objects or as its single fields, so that each can be ignored."""
    path, expected, found = difference
    present = found if expected is ABSENT else expected if found is ABSENT else None
    if not (present and isinstance(present, dict)) or path[0] == RESULT or len(path) == 2:
        yield difference
        return
    for key, item in present.items():
        pair = (ABSENT, item) if expected is ABSENT else (item, ABSENT)
        yield from _split(Difference((*path, key), *pair))


def _is_ignored(path: Path, ignore: tuple[str, ...]) -> bool:
    kind, steps = ("result", path[1:]) if path[0] == RESULT else (str(path[0]).partition(" ")[0], path[2:])
    # A name covers all items of a list.
    field = ".".join(step for step in steps if isinstance(step, str))
    return any(
        fnmatch.fnmatchcase(f"{name}.", f"{pattern}.*")
        for pattern in ignore
        for name in (kind, field, f"{kind}:{field}")
    )


def name_of(path: Path) -> str:
    if len(path) < 2:
        return str(path[0]) if path else "the cluster"
    if path[0] == RESULT:
        whose, steps = RESULT, path[1:]
    else:
        whose, steps = f"{str(path[0]).partition(' ')[0]} {path[1]}", path[2:]
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    return f"{whose} {field.removeprefix('.')}".rstrip()


def _shown(value: Any) -> str:
    if isinstance(value, SameAs):
        return f"{value.relation} {name_of(value.path)}"
    return clip(json.dumps(value, ensure_ascii=False), _LONGEST_VALUE)
