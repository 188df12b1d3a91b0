"""The console's own URLs, and the filters and page numbers in them."""

import contextlib
import math
import secrets
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from bus.model import verbs
from bus.model.errors import UserError

ROOT = f"/{secrets.token_hex(12)}"
"""Every page lies below it, and the cookie is for this path alone. Browsers send a cookie to every port of
its host, so only a path that no other server knows keeps it from them."""
PAGE_SIZE = 50
_LONGEST_VALUE = 1024
_TYPED = ("reactor", "namespace", "kind", "verb", "object", "q", "since")
"""What people paste into these comes with blanks. A name may really have some."""


def url(path: str, /, *parts: str, **query: object) -> str:
    """Empty values are left out."""
    given = {name: 1 if value is True else value for name, value in query.items() if value}
    path = "/".join((ROOT + path, *(quote(part, safe="") for part in parts)))
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def section_of(address: str) -> str:
    """The entry of the menu that one of our addresses belongs to."""
    first = address.removeprefix(ROOT).partition("?")[0].lstrip("/").partition("/")[0]
    return {"": "overview", "failures": "overview", "object": "objects"}.get(first, first)


def which_instance(dry_run: bool) -> str:
    """The value of `of` in an address."""
    return "dry-run" if dry_run else "armed"


def object_url(kind: str, namespace: str | None, name: str, verb: str = "") -> str | None:
    """None for the target of a write that is not in the cluster."""
    if not verbs.named(verb).has_object:
        return None
    return url("/object", kind=kind, name=f"{namespace}/{name}" if namespace else name)


def handled_url(title: str) -> str:
    """Of the `object` of a plan or a journal entry. The ticks of a schedule share one page."""
    kind, _, name = title.partition(" ")
    if kind.startswith("schedule/"):
        kind, _, name = kind.partition("/")
    return url("/object", kind=kind, name=name)


class Query:
    """Raises UserError for a value that makes no sense. An empty one counts as absent, as forms send them."""

    def __init__(self, values: Mapping[str, object], referrer: str = "") -> None:
        self.values = {
            name: value.strip() if name in _TYPED else value
            for name, value in values.items()
            if isinstance(value, str) and value.strip()
        }
        if "namespace" in self.values:
            self.values["namespace"] = self.values["namespace"].lower()
        self._referrer = referrer
        if name := next((name for name, value in self.values.items() if len(value) > _LONGEST_VALUE), None):
            raise UserError(f"{name} is longer than {_LONGEST_VALUE} characters")

    def back(self, otherwise: str) -> str:
        """The page whose form this is, with its filter and page number."""
        with contextlib.suppress(ValueError):
            _, _, path, query, _ = urlsplit(self._referrer)
            if path.startswith(f"{ROOT}/"):
                return url(path.removeprefix(ROOT), **dict(parse_qsl(query)) | {"done": None})
        return otherwise

    def get(self, name: str) -> str | None:
        return self.values.get(name)

    def required(self, name: str) -> str:
        if name not in self.values:
            raise UserError(f"the address lacks a value for {name}")
        return self.values[name]

    def flag(self, name: str) -> bool:
        return self.choice(name, ("0", "1")) == "1"

    def choice(self, name: str, choices: Iterable[str]) -> str | None:
        if (value := self.get(name)) not in (None, *choices):
            raise UserError(f"{name}={value}: expected one of {', '.join(choices)}")
        return value

    @property
    def of_dry_run(self) -> bool | None:
        """Which instance of a reactor is meant, if the address says so."""
        return {None: None, "armed": False, "dry-run": True}[self.choice("of", ("armed", "dry-run"))]

    def only(self, *names: str) -> dict[str, str]:
        return {name: self.values[name] for name in names if name in self.values}

    @property
    def page(self) -> int:
        text = self.get("page") or "1"
        if not text.isdecimal() or not 0 < int(text) < 10**6:
            raise UserError(f"page={text}: expected a number from 1")
        return int(text)


class Paging(NamedTuple):
    page: int
    total: int
    size: int = PAGE_SIZE

    @classmethod
    def of(cls, query: Query, total: int, size: int = PAGE_SIZE) -> "Paging":
        """A list can shrink under its reader, who then gets its last page."""
        return cls(min(query.page, max(math.ceil(total / size), 1)), total, size)

    @property
    def start(self) -> int:
        return (self.page - 1) * self.size

    @property
    def end(self) -> int:
        return min(self.start + self.size, self.total)
