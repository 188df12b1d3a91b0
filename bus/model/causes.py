"""Why a handler runs, in words for `why` and `log`.

Nobody keeps an object's earlier version, so a record has a few bytes for each field, two levels deep.
"""

import zlib

import msgspec

from bus.model import envelope, stored
from bus.model.outcomes import UNAPPROVED, Outcome
from bus.model.stored import Record
from bus.model.text import clip

_BOOKKEEPING = frozenset(("resourceVersion", "generation", "name", "namespace", "uid", "creationTimestamp"))
_MOST_IN_A_SECTION, _MOST_MARKS, _NAMED, _LONGEST = 32, 100, 5, 300
_MARK = 3
_FIRST = "; first, "
_decode_section = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class _Event(msgspec.Struct):
    type: str
    data: dict[str, msgspec.Raw]


def _marks_of(obj: dict[str, msgspec.Raw]) -> dict[str, bytes]:
    marks: dict[str, bytes] = {}
    for name, value in obj.items():
        section = _decode_section(value) if memoryview(value)[0] == ord("{") else None
        if section is None or len(section) > _MOST_IN_A_SECTION or len(marks) + len(section) > _MOST_MARKS:
            if name not in ("apiVersion", "kind") and len(marks) < _MOST_MARKS:
                marks[name] = _mark(name, value)
            continue
        for field, part in section.items():
            if name != "metadata" or field not in _BOOKKEEPING:
                path = f"{name}.{field}"
                marks[path] = _mark(path, part)
    return marks


def _mark(path: str, value: msgspec.Raw) -> bytes:
    return zlib.crc32(value, zlib.crc32(path.encode())).to_bytes(4)[:_MARK]


def of_object(before: Record | None, record: Record, body: bytes) -> tuple[str, bytes]:
    """The cause of a run on this event, and the marks to keep for the next. `record` is that of the run."""
    if not (event := stored.decode(body, _Event)):
        return "an event that cannot be read", b""
    if event.type != envelope.CHANGED:
        return of_any(
            record, "it left the selectors" if event.type == envelope.LEFT else "it was deleted"
        ), b""
    marks = _marks_of(event.data)
    if not before or not before.sequence:
        news = "it was first seen"
    elif before.version != record.version:
        news = f"the reactor's version is now {record.version}"
    elif before.revision < record.revision:
        news = "the reactor's code or settings changed"
    else:
        news = _changes(before.marks, marks)
    return of_any(record, news), b"".join(marks.values())


def _changes(earlier: bytes, marks: dict[str, bytes]) -> str:
    if not earlier:
        return "it changed"
    known = {earlier[start : start + _MARK] for start in range(0, len(earlier), _MARK)}
    if changed := [path for path, mark in marks.items() if mark not in known]:
        more = f" and {len(changed) - _NAMED} more" if len(changed) > _NAMED else ""
        return clip(f"{', '.join(changed[:_NAMED])}{more} changed", _LONGEST)
    return "a field was removed" if len(known) > len(marks) else "it changed, in no field that the bus shows"


def of_any(record: Record, news: str) -> str:
    """`news` is the cause if this is the first attempt at the event."""
    if record.outcome == Outcome.AGAIN:
        return "its timer"
    if record.outcome or (record.deaths and record.cause):
        again = "it had waited for a person" if record.outcome in UNAPPROVED else "a retry"
        return again + _FIRST + record.cause.split(_FIRST, 1)[-1] if record.cause else again
    return record.cause or ("it was woken" if record.woken else news)
