"""Notices a field that a handler keeps writing back, and slows those writes down. It is pure.

A record remembers the value that its handler last gave each field. To have to write that same value again,
somebody else must have changed it.
"""

import itertools
import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from bus.model.errors import Held
from bus.model.objects import Object, Ref, value_at
from bus.model.outcomes import Outcome
from bus.model.shown import Path
from bus.model.text import TIME, clip

FREE_WRITES = 5
_CAUSE = "a fight over"
_QUIET_AFTER, _FIRST_PAUSE, _LONGEST_PAUSE = 60.0, 10.0, 300.0
_FIELDS_KEPT, _FIELDS_COMPARED, _DEPTH = 24, 200, 6
_ENTRY = struct.Struct("<IIBI")


class _Written(NamedTuple):
    value: int
    times: int
    at: int

    @property
    def pause(self) -> float:
        return min(_FIRST_PAUSE * 2.0 ** (self.times - FREE_WRITES), _LONGEST_PAUSE) * (
            self.times >= FREE_WRITES
        )

    def is_recent(self, now: float) -> bool:
        return now - self.at <= max(_QUIET_AFTER, 2 * self.pause)


class Fights:
    def __init__(self, kept: bytes, manager: str, now: float) -> None:
        """`kept` is what `packed` gave after the last attempt. `manager` is our field manager."""
        self._manager, whole = manager, len(kept) - len(kept) % _ENTRY.size
        entries = ((field, _Written(*rest)) for field, *rest in _ENTRY.iter_unpack(kept[:whole]))
        self._written = {field: written for field, written in entries if written.is_recent(now)}

    def packed(self) -> bytes:
        """Of too many fields, those stay that were written back most often, and then the latest."""
        kept = sorted(self._written.items(), key=lambda each: (each[1].times, each[1].at))[-_FIELDS_KEPT:]
        return b"".join(_ENTRY.pack(field, *written) for field, written in kept)

    @property
    def slows_writes(self) -> bool:
        return any(written.pause for written in self._written.values())

    def require_no_fight(self, live: Object, change: Object, now: float) -> None:
        """Raises Held if `change`, a part of an object, writes a contested field back too soon."""
        if not self.slows_writes:
            return
        for path, field, value in _changed(live, change):
            written = self._written.get(field)
            if written and written.value == value and (wait := written.at + written.pause - now) > 0:
                field_name, other = clip(".".join(path), 200), _opponent(live, path, self._manager)
                raise Held(
                    f"{_CAUSE} {field_name} of {Ref.of(live)}: {self._manager} keeps writing it back "
                    f"against {other}, and is slowed down",
                    reason="Fight",
                    retry_after=wait,
                )

    def note(self, live: Object, change: Object, stored: Object, now: float) -> None:
        """After a write. A field that the server left as it was does not count.

        Of a scale, `stored` is only the count, without metadata.
        """
        noted = {}
        for path, field, value in _changed(live, change):
            if _checksum(value_at(stored, path)) != _checksum(value_at(live, path)):
                earlier = self._written.get(field)
                count = earlier.times + 1 if earlier and earlier.value == value else 1
                noted[field] = _Written(value, min(count, 100), int(now))
        if self._written and "metadata" in stored:
            # What we removed ourselves, or filled after emptying it, is not contested when we write it again.
            for old, new in ((live, stored), (stored, live)):
                for path, _, _ in _changed(old, new):
                    for length in range(1, len(path) + 1):
                        self._written.pop(_field(live, path[:length]), None)
        self._written |= noted


def _changed(live: Object, change: Object) -> Iterator[tuple[Path, int, int]]:
    """The path of each field that would change, and a checksum each of that field and of its new value."""
    for path, new in itertools.islice(_differing(live, change, ()), _FIELDS_COMPARED):
        if (value := _checksum(new)) != _checksum(value_at(live, path)):
            yield path, _field(live, path), value


def _field(live: Object, path: Path) -> int:
    uid = zlib.crc32(str(live["metadata"].get("uid")).encode(errors="replace"))
    return zlib.crc32(msgspec.json.encode(path), uid)


def _differing(old: Any, new: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(new, dict) and new and len(path) < _DEPTH:
        for key, item in new.items():
            yield from _differing(old.get(key) if isinstance(old, dict) else None, item, (*path, key))
    elif old != new:
        yield path, new


def _checksum(value: Any) -> int:
    # Without its times, or a condition would be new with each write, and a heartbeat a fight with ourselves.
    return zlib.crc32(TIME.sub("", msgspec.json.encode(value, order="sorted").decode()).encode())


def _opponent(live: Object, path: Path, ours: str) -> str:
    entries = [each for each in live["metadata"].get("managedFields") or () if isinstance(each, dict)]
    entries.sort(key=lambda each: str(each.get("time")), reverse=True)
    owned = tuple(f"f:{key}" for key in path)
    owners = [each.get("manager") for each in entries if value_at(each.get("fieldsV1"), owned) is not None]
    if other := next((each for each in owners if each != ours), None):
        return clip(str(other), 128)
    if owners:
        return "another of its own handlers or objects"
    # Whoever removes a field leaves no trace on it.
    latest = next((each.get("manager") for each in entries if each.get("manager") != ours), None)
    return f"whoever removes it, perhaps {clip(str(latest), 128)}" if latest else "whoever removes it"


def is_fight(outcome: str, cause: str) -> bool:
    """Whether a record is held by `require_no_fight`. Of the error, a record keeps only its text."""
    return outcome == Outcome.HELD and cause.startswith(_CAUSE)
