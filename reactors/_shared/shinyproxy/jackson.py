"""Reads YAML as ShinyProxy and its operator do, with errors that never quote the text."""

import re
from typing import Any

import yaml


class UnreadableError(ValueError):
    """Says where a text is wrong, but not what stands there: that may be a password."""


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str) -> None:
        super().__init__("")
        # libyaml parses many times faster, but its own composer cannot be overridden.
        parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(text)
        for method in ("check_event", "peek_event", "get_event"):
            setattr(self, method, getattr(parser, method))

    def compose_node(self, parent: Any, index: Any) -> Any:
        # Jackson reads an alias as its name. That also rules out cycles and exponential growth.
        if self.check_event(yaml.AliasEvent):
            return yaml.ScalarNode("tag:yaml.org,2002:str", self.get_event().anchor)  # type: ignore[no-untyped-call]
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        return {self.construct_scalar(key): self.construct_object(value, deep) for key, value in node.value}


for _tag in ("timestamp", "value", "merge"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^-?\d\.\d+E\d+$"), "-0123456789")


def read_yaml(text: str) -> Any:
    """The first document of the text."""
    try:
        return next(yaml.load_all(text, _Loader), None)
    except Exception as error:  # constructors raise all sorts, and deep nesting a RecursionError
        mark = getattr(error, "problem_mark", None)
    # Raised out here so that the original, which quotes the text, is not attached as its context.
    raise UnreadableError("is not valid YAML" + (f" (line {mark.line + 1})" if mark else ""))
