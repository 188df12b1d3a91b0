"""Label and field selectors, evaluated here for test events; real watches leave that to the API server."""

import re
from typing import NamedTuple

from bus.model.objects import Object, at_path

_KEY = r"[A-Za-z0-9][\w./-]*"
_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_KEY})"
    rf"|(?P<key>{_KEY})(?:\s*(?P<sign>==|!=|=)\s*(?P<value>[^\s,=!()]*)"
    r"|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?)\s*"
)


class Term(NamedTuple):
    key: str
    values: frozenset[str] | None
    """None tests only that the key is present."""
    negated: bool

    def holds(self, value: str | None) -> bool:
        found = value is not None and (self.values is None or value in self.values)
        return found != self.negated


def parse(selector: str) -> list[Term]:
    terms = []
    for text in re.split(r",(?![^()]*\))", selector) if selector.strip() else ():
        if not (match := _TERM.fullmatch(text)):
            raise ValueError(f"{text.strip()!r} is not key, !key, key=value, key!=value or key in (a,b)")
        if match["sign"]:
            terms.append(Term(match["key"], frozenset([match["value"]]), match["sign"] == "!="))
        elif match["word"]:
            values = frozenset(value.strip() for value in match["values"].split(","))
            terms.append(Term(match["key"], values, match["word"] == "notin"))
        else:
            terms.append(Term(match["key"] or match["absent"], None, bool(match["absent"])))
    return terms


def only_name(fields: str) -> str | None:
    """The name that a field selector insists on. RBAC can limit even a list or a watch to it."""
    wanted = (term.values for term in parse(fields) if term.key == "metadata.name" and not term.negated)
    return next((min(names) for names in wanted if names and len(names) == 1), None)


def matches(obj: Object, labels: str, fields: str) -> bool:
    present = obj["metadata"].get("labels") or {}
    return all(
        term.holds(_text(present[term.key]) if term.key in present else None) for term in parse(labels)
    ) and all(term.holds(_text(at_path(obj, term.key))) for term in parse(fields))


def _text(value: object) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
