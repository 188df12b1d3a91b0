"""Label, annotation and field selectors. Real watches leave labels and fields to the API server."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from bus.model.objects import Object, at_path

_LABEL_KEY = r"[A-Za-z0-9][\w./-]*"
_LABEL_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_LABEL_KEY})"
    rf"|(?P<key>{_LABEL_KEY})(?:\s*(?P<sign>==|!=|=)\s*(?P<value>[^\s,=!()]*)"
    r"|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?)\s*"
)
# Field selectors have no sets and no test for presence, and a space is part of the text.
_FIELD_TEXT = re.compile(r"(?:[^\\,]|\\.?)+", re.DOTALL)
_FIELD_TERM = re.compile(r"(?P<key>[^\s=!]+)(?P<sign>!=|==|=)(?P<value>(?:[^\\,=]|\\[\\,=])*)")
# Fields that the API server reads from another place, or gives a value when the object has none.
_SPECIAL_FIELDS: dict[tuple[str, str, str], tuple[tuple[str, ...], str]] = {
    ("v1", "Event", "source"): (("source.component", "reportingComponent"), ""),
    ("v1", "Namespace", "status.phase"): (("status.phase",), "Active"),
    ("v1", "Node", "spec.unschedulable"): (("spec.unschedulable",), "false"),
    ("v1", "Pod", "spec.host"): (("spec.nodeName",), ""),
    ("v1", "Pod", "spec.hostNetwork"): (("spec.hostNetwork",), "false"),
    ("v1", "Pod", "spec.restartPolicy"): (("spec.restartPolicy",), "Always"),
    ("v1", "Pod", "spec.schedulerName"): (("spec.schedulerName",), "default-scheduler"),
    ("v1", "Pod", "status.phase"): (("status.phase",), "Pending"),
    ("v1", "ReplicationController", "status.replicas"): (("status.replicas",), "0"),
    ("v1", "Secret", "type"): (("type",), "Opaque"),
    ("v1", "Service", "spec.type"): (("spec.type",), "ClusterIP"),
    ("apps/v1", "ReplicaSet", "status.replicas"): (("status.replicas",), "0"),
    ("batch/v1", "Job", "status.successful"): (("status.succeeded",), "0"),
}


class Requirement(NamedTuple):
    key: str
    values: frozenset[str] | None
    """None tests only that the key is present."""
    negated: bool

    def holds(self, value: str | None) -> bool:
        found = value is not None and (self.values is None or value in self.values)
        return found != self.negated


@functools.lru_cache(256)
def parse_labels(selector: str) -> Sequence[Requirement]:
    terms = []
    for text in re.split(r",(?![^()]*\))", selector) if selector.strip() else ():
        if not (match := _LABEL_TERM.fullmatch(text)):
            raise ValueError(f"{text.strip()!r} is not key, !key, key=value, key!=value or key in (a,b)")
        if match["sign"]:
            terms.append(Requirement(match["key"], frozenset([match["value"]]), match["sign"] == "!="))
        elif match["word"]:
            values = frozenset(value.strip() for value in match["values"].split(","))
            terms.append(Requirement(match["key"], values, match["word"] == "notin"))
        else:
            terms.append(Requirement(match["key"] or match["absent"], None, bool(match["absent"])))
    return terms


def parse_fields(selector: str) -> list[Requirement]:
    """Which fields a kind can be selected by is for the API server to say, and is not checked."""
    terms = []
    for text in _FIELD_TEXT.findall(selector):
        if not (match := _FIELD_TERM.fullmatch(text)):
            raise ValueError(
                f"{text!r} is not field=value or field!=value, with no space around the field, "
                "and with a backslash before each comma, equals sign or backslash in the value"
            )
        value = re.sub(r"\\(.)", r"\1", match["value"])
        terms.append(Requirement(match["key"], frozenset([value]), match["sign"] == "!="))
    return terms


def only_name(fields: str) -> str | None:
    """The name that a field selector insists on. RBAC can limit even a list or a watch to it."""
    wanted = (
        term.values for term in parse_fields(fields) if term.key == "metadata.name" and not term.negated
    )
    return next((min(names) for names in wanted if names and len(names) == 1), None)


def matches(obj: Object, labels: str, fields: str) -> bool:
    return all_hold(obj, parse_labels(labels), parse_fields(fields))


def all_hold(obj: Object, labels: Sequence[Requirement], fields: list[Requirement]) -> bool:
    return hold_in(obj["metadata"].get("labels"), labels) and all(
        term.holds(_field(obj, term.key)) for term in fields
    )


def hold_in(entries: Object | None, terms: Sequence[Requirement]) -> bool:
    """`entries` are labels or annotations."""
    present = entries or {}
    return all(term.holds(_text(present[term.key]) if term.key in present else None) for term in terms)


def paths_of(obj: Object, key: str) -> tuple[str, ...]:
    """Where the API server reads the field of a selector from."""
    return _special(obj, key)[0]


def _special(obj: Object, key: str) -> tuple[tuple[str, ...], str]:
    return _SPECIAL_FIELDS.get((obj.get("apiVersion", ""), obj.get("kind", ""), key), ((key,), ""))


def _field(obj: Object, key: str) -> str:
    paths, default = _special(obj, key)
    return next(filter(None, (_text(at_path(obj, path)) for path in paths)), default)


def _text(value: object) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
