"""A change as lines that people can read, with secrets masked."""

from collections.abc import Iterator
from typing import Any

import msgspec

from bus.model.masking import MASK, Scrubber
from bus.model.text import clip

_LONGEST_LINE = 400
_LONGEST_DIFF = 8192


def describe(old: Any, new: Any, scrub: Scrubber) -> str:
    # Compared unmasked, or a changed secret would look unchanged.
    before, after = dict(_leaves(old, "")), dict(_leaves(new, ""))
    lines = []
    for sign, ours, theirs, whole in (("-", before, after, old), ("+", after, before, new)):
        changed = [path for path, value in ours.items() if path not in theirs or theirs[path] != value]
        shown = dict(_leaves(scrub.data(whole), "")) if changed else {}
        lines += [(path, sign, shown.get(path, MASK)) for path in changed]
    order = {path: position for position, path in enumerate(after | before)}
    lines.sort(key=lambda line: order[line[0]])
    text = "\n".join(
        clip(f"{sign} {path or 'body'}: {msgspec.json.encode(value).decode()}", _LONGEST_LINE)
        for path, sign, value in lines
    )
    return clip(text, _LONGEST_DIFF)


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _leaves(item, f"{path}[{index}]")
    elif value is not None:
        yield path, value
