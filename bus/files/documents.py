"""What reading yields: objects that remember their lines, and the reasons why some could not be read."""

from dataclasses import dataclass, field
from typing import Any


class Unreadable(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line
        self.cause = cause


@dataclass(frozen=True, slots=True)
class Node:
    """A value and its line, which for a field is the line of its key. Aliases share nodes."""

    content: "dict[str, Node] | list[Node] | str | int | float | None"
    line: int
    size: int = 0
    height: int = 0
    number: int | float | None = None
    """As it was written. `content` is what kubectl makes of it."""

    def payload(self) -> Any:
        """As `plain`, for what is no manifest: each number keeps its type and its digits."""
        if isinstance(self.content, dict):
            return {key: node.payload() for key, node in self.content.items()}
        if isinstance(self.content, list):
            return [node.payload() for node in self.content]
        return self.content if self.number is None else self.number

    def plain(self) -> Any:
        if isinstance(self.content, dict):
            return {key: node.plain() for key, node in self.content.items()}
        if isinstance(self.content, list):
            return [node.plain() for node in self.content]
        return self.content

    def descend(self, path: str) -> "tuple[Node, str] | None":
        """The child that `path` starts with, and the rest of the path."""
        if path.startswith("["):
            key, _, rest = path[1:].partition("]")
            if isinstance(self.content, list) and key.isdecimal() and int(key) < len(self.content):
                return self.content[int(key)], rest
            if isinstance(self.content, dict) and key in self.content:
                return self.content[key], rest
        elif isinstance(self.content, dict):
            path = path.removeprefix(".")
            # A key may hold dots itself, so the longest match wins.
            for end in range(len(path), 0, -1):
                if path[end : end + 1] in ("", ".", "[") and path[:end] in self.content:
                    return self.content[path[:end]], path[end:]
        return None


@dataclass(frozen=True)
class Document:
    """One mapping. It need not have an apiVersion or a kind."""

    source: str
    line: int
    value: dict[str, Any]
    node: Node = field(repr=False, compare=False)

    def line_of(self, path: str) -> int:
        """The line of a field such as `spec.roles[Chief].containers[0]`, or of its nearest parent."""
        node = self.node
        while path and (step := node.descend(path)):
            node, path = step
        return node.line


@dataclass(frozen=True)
class Value:
    """One whole document, of whatever shape."""

    source: str
    node: Node


@dataclass(frozen=True)
class Problem:
    """Input that could not be read. A cause that concerns a whole file has line 1."""

    source: str
    line: int
    cause: str

    def __str__(self) -> str:
        return f"{self.source}:{self.line}: {self.cause}"
