"""Writes YAML that reads well in a review, and means the same to Kubernetes as to us."""

import re
from collections.abc import Iterable

import yaml
from yaml.representer import SafeRepresenter

from bus.model.objects import Object

# PyYAML leaves these bare, but Kubernetes' parser takes them for booleans or numbers.
_AMBIGUOUS = re.compile(r"[yYnN]|[-+.]?[0-9][0-9a-fA-F_.oOxX+-]*")
_OTHER_BREAKS = re.compile("[\x85\u2028\u2029]")


def _text(dumper: SafeRepresenter, value: str) -> yaml.Node:
    style = "|" if "\n" in value else "'" if _AMBIGUOUS.fullmatch(value) else None
    # Unescaped, these would be read back as line breaks or spaces.
    style = '"' if _OTHER_BREAKS.search(value) else style
    return dumper.represent_scalar("tag:yaml.org,2002:str", value, style)


def _sequence(dumper: SafeRepresenter, items: list[object]) -> yaml.Node:
    words = all(isinstance(item, str) for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=words)


class _ForManifests(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


class _ForOutput(yaml.CSafeDumper):
    """In C, since a command may print thousands of dead letters."""


_ForManifests.add_representer(str, _text)
_ForManifests.add_representer(list, _sequence)
_ForOutput.add_representer(str, _text)


def as_output(value: object) -> str:
    """For `-o yaml`. No line is folded, so that grep finds a whole message."""
    return yaml.dump(value, Dumper=_ForOutput, sort_keys=False, width=2**20)


def as_yaml(objects: Iterable[Object], *, allow_unicode: bool = True) -> str:
    return yaml.dump_all(
        objects, Dumper=_ForManifests, sort_keys=False, width=110, allow_unicode=allow_unicode
    )
