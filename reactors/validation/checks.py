"""The small checks from which the tables of rules are built."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from reactors._shared.findings import Finding
from reactors.validation import formats
from reactors.validation.place import Place, either, quote

Check = Callable[[Place], Iterable[Finding]]


@dataclass(frozen=True)
class _Required:
    rest: Check

    def __call__(self, place: Place) -> Iterable[Finding]:
        return self.rest(place) if is_given(place) else [place.error("is required; add it")]


def rule(*whole: Check, **fields: Check) -> Check:
    """Runs `whole` on the value, and each of `fields` on its field, if that is set or `required`."""

    def check(place: Place) -> Iterator[Finding]:
        for one in whole:
            yield from one(place)
        for field, one in fields.items():
            if place.has(field) or isinstance(one, _Required):
                yield from one(place[field])

    return check


def each(check: Check) -> Check:
    return lambda items: (finding for item in items for finding in check(item))


def required(*checks: Check) -> Check:
    return _Required(rule(*checks))


def filled(*checks: Check) -> Check:
    """For the fields in which the API server does not take an empty string as unset."""
    rest = rule(*checks)
    return lambda place: (
        [place.error("is empty; fill it in or remove it")] if place.value == "" else rest(place)
    )


def one_of(*allowed: str) -> Check:
    return lambda place: place.one_of(allowed)


def at_least(minimum: int) -> Check:
    return lambda place: place.at_least(minimum)


def between(lowest: int, highest: int) -> Check:
    def check(place: Place) -> Iterator[Finding]:
        if place.integer is not None and not lowest <= place.integer <= highest:
            yield place.error(f"is {place.integer}; use {lowest} to {highest}")

    return check


def at_most(count: int) -> Check:
    """Limits the items of a list, or the characters of a string."""

    def check(place: Place) -> Iterator[Finding]:
        if isinstance(place.value, list | str) and len(place.value) > count:
            unit = "characters" if place.text else "items"
            yield place.error(f"has {len(place.value)} {unit}; at most {count} are allowed")

    return check


def spelt(fits: Callable[[str], object] | str, how: str, *, quoted: bool = False) -> Check:
    """Text that passes a test or matches a pattern. Only a name is `quoted`: values may be secret."""
    test = re.compile(fits, re.DOTALL).fullmatch if isinstance(fits, str) else fits

    def check(place: Place) -> Iterator[Finding]:
        if place.text and not test(place.text):
            subject = f"{quote(place.text)} " if quoted else ""
            is_template = formats.is_template(place.text)
            yield place.error(formats.TEMPLATE if is_template else f"{subject}is not allowed; {how}")

    return check


def is_given(place: Place) -> bool:
    return place.value not in (None, "", [])


def one_field(fields: Collection[str], *, optional: bool = False) -> Check:
    def check(place: Place) -> Iterator[Finding]:
        given = [field for field in fields if is_given(place[field])]
        if len(given) > 1:
            yield place.error(f"has {' and '.join(given)}; keep one")
        elif not given and not optional:
            yield place.error(f"is incomplete; add {either(list(fields))}")

    return check


def unique(what: str, *routes: str) -> Check:
    """No text appears twice among the places at these routes."""

    def check(root: Place) -> Iterator[Finding]:
        seen: set[str] = set()
        for place in (place for route in routes for place in root.at(route)):
            if place.text and place.text in seen:
                yield place.error(f"the {what} {quote(place.text)} is used twice; change one")
            seen.add(place.text)

    return check


def refuse(root: Place, routes: Iterable[str], why: str) -> Iterator[Finding]:
    """An error at each of these routes that is set."""
    return (
        place.error(f"{why}; remove it") for route in routes for place in root.at(route) if is_given(place)
    )


dns_label = spelt(formats.is_dns_label, formats.DNS_LABEL_RULE, quoted=True)
subdomain = spelt(formats.is_subdomain, formats.SUBDOMAIN_RULE, quoted=True)
label_key = spelt(formats.is_label_key, f"after an optional `domain/`, {formats.LABEL_RULE}", quoted=True)
label_value = spelt(formats.is_label_value, formats.LABEL_RULE)
no_parent = spelt(lambda path: ".." not in path.split("/"), "remove the `..`")
inside = spelt(
    lambda path: not path.startswith("/") and ".." not in path.split("/"),
    "it must stay inside its folder, so remove the leading `/` and any `..`",
)
