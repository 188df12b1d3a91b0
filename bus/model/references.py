"""How objects point at each other, and how they are looked up on the bus."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from bus.model import fields, selectors
from bus.model.errors import Refused
from bus.model.objects import Object, Ref


def owners_of(obj: Object) -> list[Object]:
    owners = obj["metadata"].get("ownerReferences")
    return [each for each in owners if isinstance(each, dict)] if isinstance(owners, list) else []


def controller_of(obj: Object) -> Object | None:
    return next((each for each in owners_of(obj) if each.get("controller")), None)


def named_by(obj: Object, path: str) -> Iterator[tuple[Any, str]]:
    """The namespace and name of each object that is named at this path: as text, or as {name, namespace}."""
    own = obj["metadata"].get("namespace") or None
    for value in fields.values_at(obj, path):
        namespace, name = (
            (value.get("namespace"), value.get("name")) if isinstance(value, dict) else (own, value)
        )
        if isinstance(name, str):
            yield (namespace if namespace and isinstance(namespace, str) else own), name


class Naming(NamedTuple):
    """Objects that name this one in the field `path`."""

    path: str
    namespace: str | None
    name: str

    def is_in(self, obj: Object) -> bool:
        # Where either side has no namespace, the name alone decides.
        return any(
            name == self.name and (namespace == self.namespace or None in (namespace, self.namespace))
            for namespace, name in named_by(obj, self.path)
        )


class Lookup(NamedTuple):
    """A question about the objects of one watch. What is left empty does not narrow it."""

    namespace: str | None = None
    name: str = ""
    labels: str = ""
    fields: str = ""
    owner: str = ""
    """The uid of their controller."""
    naming: Naming | None = None

    def matches(self, obj: Object) -> bool:
        return (
            self.could_match(Ref.of(obj))
            and (not self.owner or (controller_of(obj) or {}).get("uid") == self.owner)
            and (not self.naming or self.naming.is_in(obj))
            and selectors.matches(obj, self.labels, self.fields)
        )

    def require_valid(self) -> None:
        """Raises Refused, as the API server would."""
        try:
            selectors.matches({"metadata": {}}, self.labels, self.fields)
        except ValueError as error:
            raise Refused(f"the selector is not valid: {error}", status=400, reason="BadRequest") from error

    def could_match(self, ref: Ref) -> bool:
        return self.name in ("", ref.name) and (not ref.namespace or self.namespace in (None, ref.namespace))

    def terms(self) -> Iterator[list[int]]:
        """Of each list, an object that matches has at least one term."""
        places = (self.namespace, None)
        if self.namespace:
            yield [hash(("in", place)) for place in places]
        if self.name:
            yield [hash(("name", place, self.name)) for place in places]
        if self.owner:
            yield [hash(("owner", self.owner))]
        if naming := self.naming:
            where = (naming.namespace, None) if naming.namespace else ("*",)
            yield [hash((naming.path, place, naming.name)) for place in where]
        for term in selectors.parse_labels(self.labels):
            if term.values is not None and not term.negated:
                yield [hash(("label", term.key, value)) for value in term.values]


def terms_of(obj: Object, paths: Iterable[str]) -> set[int]:
    """What an object is indexed under. They are hashes, so a lookup still tests what it finds."""
    ref = Ref.of(obj)
    terms: list[tuple[Any, ...]] = [("in", ref.namespace), ("name", ref.namespace, ref.name)]
    terms += (("label", key, str(value)) for key, value in (obj["metadata"].get("labels") or {}).items())
    if controller := controller_of(obj):
        terms.append(("owner", str(controller.get("uid"))))
    for path in paths:
        terms += (
            (path, place, name) for namespace, name in named_by(obj, path) for place in (namespace, "*")
        )
    return set(map(hash, terms))
