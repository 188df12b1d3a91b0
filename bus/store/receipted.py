"""Which emitted events have a receipt, by their sequence and in four bytes each."""

import array
import zlib

from bus.model.keys import RecordKey

_PAGE = 128


class Receipted:
    def __init__(self) -> None:
        self._pages: dict[tuple[str, str, int], array.array[int]] = {}

    def add(self, key: RecordKey, sequence: int) -> None:
        page, place = divmod(sequence, _PAGE)
        if (marks := self._pages.get((*key[:2], page))) is None:
            marks = self._pages[*key[:2], page] = array.array("I", [0]) * _PAGE
        marks[place] = _mark(key)

    def has(self, key: RecordKey, sequence: int) -> bool:
        page, place = divmod(sequence, _PAGE)
        marks = self._pages.get((*key[:2], page))
        return marks is not None and marks[place] == _mark(key)

    def clear(self) -> None:
        self._pages.clear()


def _mark(key: RecordKey) -> int:
    """Never 0. A log that was recreated has other events at the same sequences."""
    return zlib.crc32(key.tail.encode()) | 1
