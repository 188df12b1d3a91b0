"""Parses text as JSON or YAML. A broken YAML document does not hide those that follow it."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from bus.files.documents import Node, Unreadable
from bus.files.tree import TEMPLATE, TOO_DEEP, Builder

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_DOCUMENT_START = re.compile(r"^(?=---(?:\s|$))", re.MULTILINE)
_CONTENT = re.compile(r"^(?!%)[ \t]*[^#\s]", re.MULTILINE)
_TEMPLATE = re.compile(r"\{\{|\{%|<%|^\s*\$(\{|[A-Za-z_]\w*\s*$)")
_GAP = r"(?:\s++|//[^\n]*+|/\*(?s:.*?)\*/)*+"
_LOOKS_LIKE_JSON = re.compile(rf'{_GAP}(\[{_GAP})?\{{\s*("|/[/*])')
_COMMENT = "JSON has no comments: remove this one, or use YAML"
_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[{}\[\]\n]|[^\s,:{}\[\]"]+')
_SPACE = re.compile(r"[ \t\n]*")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def parse(text: str) -> Iterator[Node | Unreadable]:
    if not _LOOKS_LIKE_JSON.match(text):
        # YAML refuses some JSON strings, such as an escaped emoji.
        is_json = text.lstrip().startswith(("[", '"')) and _json_error(text) is None
        return _parse_json(text) if is_json else _parse_yaml(text)
    not_json = _json_error(text)
    if not_json is None:
        return _parse_json(text)
    if not_json.cause == _COMMENT:
        # YAML would take some comments for a part of the key or value beside them.
        return iter([not_json])
    # It may still be YAML: flow style, or JSON documents with --- between them.
    as_yaml = list(_parse_yaml(text))
    readable = _DOCUMENT_START.search(text) or all(isinstance(item, Node) for item in as_yaml)
    return iter(as_yaml if readable else [_blame_template(not_json, text, 1)])


def _json_error(text: str) -> Unreadable | None:
    """Accepts several values in a row, as jq prints them."""
    decoder = json.JSONDecoder(parse_int=str)
    position = 0
    try:
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            _, position = decoder.raw_decode(text, space.end())
    except json.JSONDecodeError as error:
        if text.startswith(("//", "/*"), error.pos):
            return Unreadable(error.lineno, _COMMENT)
        return Unreadable(
            error.lineno, f"invalid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        )
    except RecursionError:
        return Unreadable(text.count("\n", 0, position) + 1, TOO_DEEP)
    return None


def _parse_json(text: str) -> Iterator[Node | Unreadable]:
    try:
        yield from Builder().documents(_json_events(text), 1)
    except Unreadable as error:
        yield error


def _json_events(text: str) -> Iterator[Any]:
    """Valid JSON as YAML events. The YAML parser refuses some JSON, and `json` gives no lines."""
    line = 0
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        mark = yaml.Mark("", 0, line, 0, None, 0)
        if token == "\n":
            line += 1
        elif token == "{":
            yield yaml.MappingStartEvent(None, None, True, mark)
        elif token == "[":
            yield yaml.SequenceStartEvent(None, None, True, mark)
        elif token in "}]":
            yield yaml.CollectionEndEvent()
        elif token.startswith('"'):
            value = _LONE_SURROGATE.sub("\ufffd", json.loads(token))
            yield yaml.ScalarEvent(None, None, (False, True), value, mark, style='"')
        elif token in ("NaN", "Infinity", "-Infinity"):
            raise Unreadable(line + 1, f"invalid JSON: {token} is not a number that Kubernetes can store")
        else:
            yield yaml.ScalarEvent(None, None, (True, False), token, mark)


def _parse_yaml(text: str) -> Iterator[Node | Unreadable]:
    builder = Builder()
    for first_line, part in _split(text):
        try:
            yield from builder.documents(yaml.parse(part, _LOADER), first_line)
        except Unreadable as error:
            yield error
        except yaml.MarkedYAMLError as error:
            yield _explain(error, part, first_line)
        except yaml.reader.ReaderError as error:
            line = first_line + part.encode().count(b"\n", 0, error.position)
            yield Unreadable(line, f"invalid YAML: {str(error).splitlines()[0]}")
        except yaml.YAMLError as error:
            yield Unreadable(first_line, f"invalid YAML: {str(error).splitlines()[0]}")


def _split(text: str) -> Iterator[tuple[int, str]]:
    """Each document with its first line. Directives stay with the document that they precede."""
    line, pending = 1, ""
    for part in _DOCUMENT_START.split(text):
        pending += part
        if _CONTENT.search(part):
            yield line, pending
            line, pending = line + pending.count("\n"), ""


def _explain(error: yaml.MarkedYAMLError, text: str, first_line: int) -> Unreadable:
    lines = text.removesuffix("\n").split("\n")
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    cause = f"invalid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line < index:
        cause += f" {error.context} that starts on line {first_line + error.context_mark.line}"
    if "nesting depth" in cause:  # newer versions of libyaml have a limit of their own
        cause = TOO_DEEP
    elif error.problem_mark and "found character that" in cause:  # libyaml does not say which
        cause += f": {lines[index][error.problem_mark.column :][:1]!r}"
    elif "\xa0" in "".join(lines[max(index - 1, 0) : index + 1]):  # invisible, and no parser mentions them
        cause += "; replace the no-break spaces (U+00A0) here with plain ones"
    return _blame_template(Unreadable(first_line + index, cause), text, first_line)


def _blame_template(error: Unreadable, text: str, first_line: int) -> Unreadable:
    """A parser notices a template on its line or the next. Braces elsewhere are probably plain text."""
    index = error.line - first_line
    lines = text.split("\n", index + 1)
    for candidate in (index, index - 1):
        if 0 <= candidate < len(lines) and _TEMPLATE.search(re.sub(r'"[^"]*"|#.*', "", lines[candidate])):
            return Unreadable(first_line + candidate, TEMPLATE)
    return error
