"""A second version of a kind. Nothing converts objects, so the server shows the same fields under each."""

from bus.crd.structural import KEEPS_UNKNOWN
from bus.model.errors import UserError
from bus.model.objects import Object, copied

_SHAPE = ("type", "x-kubernetes-int-or-string", KEEPS_UNKNOWN)


def joined(earlier: Object, later: Object) -> Object:
    """One CRD with the versions of both, which stores the first. Raises UserError if they need conversion."""
    result: Object = copied(earlier)
    spec, more = result["spec"], copied(later["spec"])
    kind = spec["names"]["kind"]
    if (more["names"]["kind"], more["names"]["plural"]) != (kind, spec["names"]["plural"]):
        raise UserError(f"{more['names']['kind']} has the plural of {kind}; give it another")
    for new in more["versions"]:
        for old in spec["versions"]:
            if old["name"] == new["name"]:
                raise UserError(f"{kind} is defined twice in {new['name']}")
            try:
                _Pair(old["name"], new["name"]).align(_schema(old), _schema(new), "")
            except UserError as error:
                raise UserError(
                    f"{kind} {new['name']} would need conversion from {old['name']}, since {error}. "
                    "Keep each old field as it is and add only optional ones, or define a new kind"
                ) from error
        spec["versions"].append(new | {"storage": False})
    if short_names := [*spec["names"].get("shortNames", ()), *more["names"].get("shortNames", ())]:
        spec["names"]["shortNames"] = list(dict.fromkeys(short_names))
    return result


def _schema(version: Object) -> Object:
    return dict(version["schema"]["openAPIV3Schema"])


class _Pair:
    def __init__(self, *names: str) -> None:
        self._names = names
        self._extra: dict[str, str] = {}
        """By version, a field that the other one lacks."""

    def align(self, one: Object, other: Object, path: str) -> None:
        """Gives each schema the fields that only the other has, or a write in its version would drop them."""
        if any(one.get(key) != other.get(key) for key in _SHAPE):
            raise UserError(f"{path[1:]} has another type")
        for key, step in (("items", "[]"), ("additionalProperties", ".*")):
            if (key in one) != (key in other):
                raise UserError(f"{path[1:]} has another type")
            if isinstance(one.get(key), dict) and isinstance(other[key], dict):
                self.align(one[key], other[key], path + step)
        for name in one.get("properties", {}).keys() & other.get("properties", {}).keys():
            self.align(one["properties"][name], other["properties"][name], f"{path}.{name}")
        for version, has, lacks in zip(self._names, (one, other), (other, one), strict=True):
            for name, field in has.get("properties", {}).items():
                place, theirs = f"{path}.{name}"[1:], lacks.get("properties", {}).get(name)
                is_always_there = name in lacks.get("required", ()) or "default" in (theirs or {})
                if name in has.get("required", ()) and not is_always_there:
                    raise UserError(f"only {version} requires {place}")
                if theirs is None:
                    self._extra.setdefault(version, place)
                    lacks.setdefault("properties", {})[name] = copied(field)
        if len(self._extra) > 1:
            raise UserError(" and ".join(f"only {name} has {place}" for name, place in self._extra.items()))
