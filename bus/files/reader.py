"""Turns paths into documents: finds the files, decodes them and unpacks lists."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from bus.files import syntax
from bus.files.documents import Document, Node, Problem, Unreadable, Value
from bus.files.tree import TOO_DEEP
from bus.model.errors import UserError

T = TypeVar("T")
_Read = Callable[[bytes, str], Iterator[T]]
MAX_BYTES = 16 * 2**20
STDIN = "<stdin>"

_SUFFIXES = (".yaml", ".yml", ".json")


def read_paths(
    paths: Sequence[str], *, wanted: Callable[[str], bool] = lambda _: True
) -> Iterator[Document | Problem]:
    """Reads files, folders and `-` for stdin. Bad input is yielded as a Problem, never raised.

    `wanted` is asked about each file found in a folder, and each folder in it that cannot be listed.
    """
    return _read_all(paths, wanted, read_bytes)


def read_values(paths: Sequence[str]) -> Iterator[Value | Problem]:
    """As `read_paths`, but each document stays whole, also if it is a list or a single value."""
    return _read_all(paths, lambda _: True, _values_in)


def read_value(path: str) -> Any:
    """A file's one value, of whatever shape, with its numbers as they were written. Raises UserError."""
    return _only_value(list(_read_file(path, _values_in)), STDIN if path == "-" else path)


def read_json(text: str, source: str) -> Any:
    """As `read_value`, for text that must be JSON."""
    try:
        msgspec.json.decode(os.fsencode(text))
    except ValueError as error:
        raise UserError(f"{source} is not JSON: {error}") from error
    except RecursionError:
        raise UserError(f"{source} is {TOO_DEEP}") from None
    if text.strip() == "null":
        return None
    return _only_value(list(_values_in(os.fsencode(text), source)), source)


def read_bytes(data: bytes, source: str) -> Iterator[Document | Problem]:
    for item in _values_in(data, source):
        yield from [item] if isinstance(item, Problem) else manifests_in(item)


def manifests_in(value: Value) -> Iterator[Document | Problem]:
    return _unpack(value.node, value.source, {})


def _only_value(found: list[Value | Problem], source: str) -> Any:
    if problem := next((each for each in found if isinstance(each, Problem)), None):
        raise UserError(str(problem))
    values = [each.node.payload() for each in found if isinstance(each, Value)]
    if len(values) != 1:
        raise UserError(f"{source} holds {len(values)} documents; expected one")
    return values[0]


def _read_all(paths: Sequence[str], wanted: Callable[[str], bool], read: _Read[T]) -> Iterator[T | Problem]:
    for path in paths:
        if os.path.isdir(path) and path != "-":  # noqa: PTH112 (Path.is_dir raises on an over-long name)
            yield from _read_folder(path, wanted, read)
        else:
            yield from _read_file(path, read)


def _values_in(data: bytes, source: str) -> Iterator[Value | Problem]:
    if len(data) > MAX_BYTES:
        yield Problem(source, 1, f"larger than the limit of {MAX_BYTES >> 20} MiB; split it")
        return
    try:
        text = _decode(data)
    except Unreadable as error:
        yield Problem(source, error.line, error.cause)
        return
    for item in syntax.parse(text):
        if isinstance(item, Unreadable):
            yield Problem(source, item.line, item.cause)
        elif item.content is not None:
            yield Value(source, item)


def _read_folder(folder: str, wanted: Callable[[str], bool], read: _Read[T]) -> Iterator[T | Problem]:
    errors: list[OSError] = []
    files: list[str] = []
    for parent, folders, names in os.walk(folder, onerror=errors.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        fitting = (name for name in names if name.lower().endswith(_SUFFIXES) and not name.startswith("."))
        found = (str(Path(parent, name)) for name in sorted(fitting))
        # A pipe or device would never end. A broken link stays, to be reported.
        files += (file for file in found if os.path.isfile(file) or not os.path.exists(file))  # noqa: PTH110, PTH113
    for error in errors:
        if wanted(error.filename):
            yield Problem(error.filename, 1, f"cannot read the folder: {error.strerror}")
    if not files and not errors:
        yield Problem(folder, 1, "the folder holds no .yaml, .yml or .json file")
    for file in filter(wanted, files):
        yield from _read_file(file, read)


def _read_file(path: str, read: _Read[T]) -> Iterator[T | Problem]:
    source = STDIN if path == "-" else path
    try:
        if path == "-":
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with Path(path).open("rb") as file:
                data = file.read(MAX_BYTES + 1)
    except OSError as error:
        yield Problem(source, 1, f"cannot read the file: {error.strerror}")
    else:
        yield from read(data, source)


def _decode(data: bytes) -> str:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Unreadable(line, f"{error}; save the file as UTF-8") from error
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Concatenated files carry a mark at the start of each.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")


def _unpack(node: Node, source: str, implied: dict[str, str]) -> Iterator[Document | Problem]:
    if isinstance(node.content, list):
        for item in node.content:
            yield from _unpack(item, source, implied)
    elif isinstance(node.content, dict):
        api_version, kind, items = (node.content.get(key) for key in ("apiVersion", "kind", "items"))
        if not (kind and isinstance(kind.content, str) and kind.content.endswith("List") and items):
            yield Document(source, node.line, implied | node.plain(), node)
        elif items.content is not None and not isinstance(items.content, list):
            yield Problem(source, items.line, f"the items of a {kind.content} must be a list")
        elif api_version and isinstance(api_version.content, str) and kind.content != "List":
            # The API server leaves the type out of the items of a PodList.
            item_type = {"apiVersion": api_version.content, "kind": kind.content.removesuffix("List")}
            yield from _unpack(items, source, item_type)
        else:
            yield from _unpack(items, source, {})
    elif node.content is not None:
        yield Problem(source, node.line, "expected a manifest (a mapping of fields), found a single value")
