"""Builds nodes from parser events, refusing duplicate keys and input beyond the limits as it goes."""

import base64
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import yaml

from bus.files import scalars
from bus.files.documents import Node, Unreadable

MAX_DEPTH = 100
MAX_ALIAS_BYTES = 8 * 2**20
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep, which is the limit"
TEMPLATE = "unrendered template: render it first, for instance with `helm template`"

_VALUE_OVERHEAD = 16
_TAG = "tag:yaml.org,2002:"


class Builder:
    """Builds the documents of one file, which share one allowance for alias expansion."""

    def __init__(self) -> None:
        self._alias_bytes = 0
        self._anchors: dict[str, Node] = {}
        self._events: Iterator[Any] = iter(())
        self._first_line = 1

    def documents(self, events: Iterator[Any], first_line: int) -> Iterator[Node]:
        self._events, self._first_line = events, first_line
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                self._anchors = {}
                yield self._node(event, depth=0)

    def _line(self, event: Any) -> int:
        return int(self._first_line + event.start_mark.line)

    def _node(self, event: Any, depth: int) -> Node:
        line = self._line(event)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line, depth)
        if isinstance(event, yaml.ScalarEvent):
            number = None if event.tag or event.style else scalars.exact(event.value)
            node = Node(_scalar(event, line), line, _VALUE_OVERHEAD + len(event.value), 0, number)
        elif depth >= MAX_DEPTH:
            raise Unreadable(line, TOO_DEEP)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = [self._node(item, depth + 1) for item in self._until_end()]
            node = _collection(items, items, line)
        else:
            fields = self._fields(depth + 1)
            node = _collection(fields, list(fields.values()), line)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _until_end(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield event

    def _alias(self, anchor: str, line: int, depth: int) -> Node:
        node = self._anchors.get(anchor)
        if node is None:
            raise Unreadable(
                line, f"*{anchor} needs a complete anchor &{anchor} earlier in the same document"
            )
        if depth + node.height > MAX_DEPTH:
            raise Unreadable(line, TOO_DEEP)
        if self._alias_bytes + node.size > MAX_ALIAS_BYTES:
            raise Unreadable(line, f"aliases expand to more than the limit of {MAX_ALIAS_BYTES >> 20} MiB")
        self._alias_bytes += node.size
        return replace(node, line=line)

    def _fields(self, depth: int) -> dict[str, Node]:
        fields: dict[str, Node] = {}
        written: dict[str, int] = {}
        for event in self._until_end():
            line = self._line(event)
            if isinstance(event, yaml.MappingStartEvent) and event.flow_style:
                raise Unreadable(line, TEMPLATE)  # YAML reads {{ x }} as a mapping whose key is a mapping
            key = _key(self._node(event, depth))
            value = self._node(next(self._events), depth)
            if key == "<<" and isinstance(event, yaml.ScalarEvent) and not event.style:
                # As in kubectl, a merge also replaces the keys that stand above it.
                fields.update(_merged(value))
            elif key in written:
                raise Unreadable(line, f"duplicate key {key[:80]!r}, first given on line {written[key]}")
            else:
                written[key] = line
                fields[key] = Node(value.content, line, value.size + len(key), value.height, value.number)
        return fields


def _collection(content: dict[str, Node] | list[Node], children: list[Node], line: int) -> Node:
    size = _VALUE_OVERHEAD + sum(child.size for child in children)
    return Node(content, line, size, 1 + max((child.height for child in children), default=0))


def _scalar(event: Any, line: int) -> str | int | float | None:
    text: str = event.value
    try:
        if event.tag == f"{_TAG}binary":
            return base64.b64decode(text).decode(errors="replace")
        typed = event.tag in (f"{_TAG}int", f"{_TAG}float", f"{_TAG}bool", f"{_TAG}null")
        return scalars.resolve(text) if typed or not (event.tag or event.style) else text
    except ValueError as error:
        raise Unreadable(line, str(error)) from error


def _key(node: Node) -> str:
    if node.content is None or isinstance(node.content, dict | list):
        raise Unreadable(node.line, "a key must be text, not null, a list or a mapping")
    return node.content if isinstance(node.content, str) else json.dumps(node.content)


def _merged(value: Node) -> dict[str, Node]:
    fields: dict[str, Node] = {}
    for source in reversed(value.content) if isinstance(value.content, list) else [value]:
        if not isinstance(source.content, dict):
            raise Unreadable(value.line, "<< merges a mapping or a list of mappings, such as <<: *defaults")
        fields.update(source.content)
    return fields
