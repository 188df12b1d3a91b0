"""Notices saves by polling, which sees a rename like any write and works on every file system."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

Stamp = tuple[int, int, int] | None
"""None for a file that is absent."""
Stamps = dict[str, Stamp]

_MANIFEST = re.compile(r"[^.].*\.(ya?ml|json)", re.IGNORECASE)


def stamp_of(path: str) -> Stamp:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def stamps_of(paths: Iterable[str]) -> Stamps:
    """A folder stands for the manifests in it."""
    files: list[str] = []
    for path in paths:
        if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on an over-long name)
            files.append(path)
        for parent, folders, names in os.walk(path):
            folders[:] = (name for name in folders if not name.startswith("."))
            files += (str(Path(parent, name)) for name in names if _MANIFEST.fullmatch(name))
    return {file: stamp_of(file) for file in files}


class Saves:
    def __init__(self) -> None:
        self.used: Stamps = {}
        """Each file as it was just before it was read."""
        self._last_seen: Stamps = {}

    def changed(self, now: Stamps) -> list[str]:
        """Nothing until two scans in a row agree, since an editor may save in several steps."""
        is_still, self._last_seen = now == self._last_seen, now
        return (
            sorted(path for path in now | self.used if now.get(path) != self.used.get(path))
            if is_still
            else []
        )
