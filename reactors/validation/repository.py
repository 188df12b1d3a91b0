"""Tells which files of a repository `check` should pass over."""

import enum
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from reactors.validation.rules import RULES

_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_PATCH_LISTS = ("patches", "patchesStrategicMerge", "patchesJson6902")
_SEARCHED_BYTES = 16 * 2**20
_ANY_GROUP = re.compile(r"apiversion\W{1,40}+[\w.-]{1,253}+/")


class Skip(enum.StrEnum):
    EXCLUDED = "excluded"
    CHART_TEMPLATE = "in a chart's templates"
    PATCH = "listed as a kustomize patch"
    UNRELATED = "naming none of our kinds"


class Repository:
    """`read` gives the mappings in a file, and nothing if it is unreadable."""

    def __init__(self, excluded: Sequence[str], read: Callable[[str], Iterable[dict[str, Any]]]) -> None:
        self._patterns = [parts for pattern in excluded if (parts := Path(pattern).parts)]
        self._read = read
        self._patches: dict[Path, set[str]] = {}

    def reason_to_skip(self, path: str, folder: str) -> Skip | None:
        """For a file that was found in `folder`. The chart or kustomization may lie above that."""
        if self._is_excluded(path, folder):
            return Skip.EXCLUDED
        parents = Path(os.path.abspath(path)).parents  # noqa: PTH100 (a link stays in its own chart)
        # Helm passes on a template with no action in it as it is, so that one can be checked.
        if any(map(_holds_chart_templates, parents)) and "{{" in (_text_of(path) or ""):
            return Skip.CHART_TEMPLATE
        real = os.path.realpath(path)
        return Skip.PATCH if any(real in self._patches_of(parent) for parent in parents) else None

    def _is_excluded(self, path: str, folder: str) -> bool:
        """A bare name is not looked for above `folder`: a checkout may well lie in a folder `tests`."""
        for pattern in self._patterns:
            inside = os.path.relpath(path, folder)
            if len(pattern) == 1 or pattern[0] == "**":
                if _starts_with(Path(inside).parts, ("**", *pattern)):
                    return True
            elif any(
                _starts_with(Path(each).parts, pattern) for each in (inside, path, os.path.relpath(path))
            ):
                return True
        return False

    def _patches_of(self, folder: Path) -> set[str]:
        """Unless told otherwise, kustomize takes patches only from the kustomization's folder and below."""
        if folder not in self._patches:
            files = filter(os.path.isfile, (str(folder / name) for name in _KUSTOMIZATIONS))
            names = (name for file in files for each in self._read(file) for name in _patch_names(each))
            self._patches[folder] = {os.path.realpath(folder / name) for name in names}
        return self._patches[folder]


def names_a_known_kind(path: str) -> bool:
    """By its text, since it may not parse. In doubt it does: a file that cannot be opened is reported."""
    if (text := _text_of(path)) is None:
        return True
    text = text.lower()
    # Other projects have kinds of the same names.
    return any(
        re.search(rf"kind\W{{1,40}}{re.escape(kind.lower())}(list)?\b", text)
        and (api_version.partition("/")[0] in text or not _ANY_GROUP.search(text))
        for api_version, kind in RULES
    )


def _starts_with(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """`*` stays within one name, and `**` stands for any number of folders."""
    ends = {0}
    for part in pattern:
        if part == "**":
            ends = set(range(min(ends, default=len(names) + 1), len(names) + 1))
        else:
            ends = {end + 1 for end in ends if end < len(names) and fnmatchcase(names[end], part)}
    return bool(ends)


def _holds_chart_templates(folder: Path) -> bool:
    return folder.name == "templates" and os.path.isfile(folder.parent / "Chart.yaml")  # noqa: PTH113


def _patch_names(kustomization: dict[str, Any]) -> Iterator[str]:
    for key in _PATCH_LISTS:
        entries = kustomization.get(key)
        for entry in entries if isinstance(entries, list) else ():
            name = entry.get("path") if isinstance(entry, dict) else entry
            # An inline patch has line breaks.
            if isinstance(name, str) and name.isprintable():
                yield name


def _text_of(path: str) -> str | None:
    try:
        with Path(path).open("rb") as file:
            data = file.read(_SEARCHED_BYTES)
    except OSError:
        return None
    return data.decode(json.detect_encoding(data), errors="replace")
