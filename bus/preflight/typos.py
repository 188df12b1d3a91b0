"""Warns of a kind or field that a reactor declares and probably mistyped. Either would just stay silent."""

import asyncio
import contextlib
import difflib
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import NamedTuple

from bus.api.bound import BoundReactor
from bus.kube.client import Kube
from bus.kube.schemas import Schema
from bus.model.errors import ApiError
from bus.model.kinds import ANY, BUILT_IN, group_of
from bus.telemetry.log import log

_AFTER_THE_START = 1.0


class DeclaredKind(NamedTuple):
    api_version: str
    name: str

    def __str__(self) -> str:
        return f"{self.name} in {self.api_version}"


class Typo(NamedTuple):
    message: str
    declared: str
    near_match: str


async def warn_of_typos(kube: Kube, bound: BoundReactor) -> None:
    """Asks once, and never raises. It makes no request where nothing can be mistyped."""
    await asyncio.sleep(_AFTER_THE_START)
    try:
        async for typo in find_typos(kube, bound):
            near = {"did_you_mean": typo.near_match} if typo.near_match else {}
            log.warning(typo.message, declared=typo.declared, **near)
    except Exception:
        log.exception("cannot check the declarations for typos")


async def find_typos(kube: Kube, bound: BoundReactor) -> AsyncIterator[Typo]:
    """Says nothing of a kind about which the server cannot be asked."""
    declaration, defined = bound.declaration(), _defined_schemas(bound)
    kinds = {
        DeclaredKind(each.api_version, each.kind)
        for each in (*declaration.access, *declaration.bridge_access)
        if each.kind != ANY
    }
    discovery = _Discovery(kube)
    for group in sorted(
        {group_of(each.watch.api_version) for each in declaration.wildcards if each.watch} - {"", ANY}
    ):
        with contextlib.suppress(ApiError):
            if group not in (groups := await kube.groups()) and (similar := _near(group, groups)):
                yield Typo("the cluster does not serve a declared group", f"{group}/*", f"{similar[0]}/*")
    for kind in sorted(kinds):
        with contextlib.suppress(ApiError):
            if kind in defined or _is_built_in(kind) or kind.name in await discovery.kinds(kind.api_version):
                if fields := sorted(set(_declared_fields(bound, kind))):
                    schema = defined.get(kind) or await kube.schema(*kind)
                    for argument, path in fields:
                        if schema and (typo := _check_field(schema, kind, argument, path)):
                            yield typo
                continue
            near = _nearest_defined(kind, defined) or await discovery.nearest(kind)
            # A reactor may declare several versions of a kind, of which a cluster serves one.
            if near and (near not in kinds or near.name != kind.name or near in defined):
                yield Typo("the cluster does not serve a declared kind", str(kind), str(near))


def _is_built_in(kind: DeclaredKind) -> bool:
    group, _, version = kind.api_version.rpartition("/")
    return version == "v1" and (group, kind.name) in BUILT_IN


def _defined_schemas(bound: BoundReactor) -> dict[DeclaredKind, Schema]:
    return {
        DeclaredKind(f"{spec['group']}/{version['name']}", spec["names"]["kind"]): Schema(
            version["schema"]["openAPIV3Schema"]
        )
        for spec in (definition["spec"] for definition in bound.definitions)
        for version in spec["versions"]
    }


def _nearest_defined(kind: DeclaredKind, defined: Iterable[DeclaredKind]) -> DeclaredKind | None:
    """Its CRD may not be installed yet."""
    for each in defined:
        if _near(kind.name, [each.name]) and _near(group_of(kind.api_version), [group_of(each.api_version)]):
            return each
    return None


def _near(word: str, known: Iterable[str]) -> list[str]:
    """The closest first. Strict enough that relatives, such as MPIJob and MXJob, are not near each other."""

    def similarity(other: str) -> float:
        ours, theirs = word.lower(), other.lower()
        if abs(len(ours) - len(theirs)) > 2:
            return 0
        ratio = difflib.SequenceMatcher(None, ours, theirs).ratio()
        return max(ratio, 0.8) if sorted(ours) == sorted(theirs) else ratio

    return sorted((each for each in sorted(known) if similarity(each) >= 0.8), key=similarity, reverse=True)


class _Discovery:
    """Asks each question once, and only about groups that could be meant."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._kinds: dict[str, list[str]] = {}
        self._groups: dict[str, list[str]] = {}

    async def kinds(self, api_version: str) -> list[str]:
        if api_version not in self._kinds:
            self._kinds[api_version] = list(await self._kube.served(api_version))
        return self._kinds[api_version]

    async def nearest(self, kind: DeclaredKind) -> DeclaredKind | None:
        self._groups = self._groups or await self._kube.groups()
        group = group_of(kind.api_version)
        groups = _near(group, self._groups)
        # A custom group has a dot. Its kinds may well be named like Kubernetes' own, as Knative's Service is.
        if "." not in group or any(group == its_group for its_group, _ in BUILT_IN):
            names = _near(kind.name, {name for _, name in BUILT_IN})
            groups += [its_group for its_group, name in BUILT_IN if name in names]
        versions = (each for group in groups for each in self._groups.get(group, ()))
        served = [
            DeclaredKind(api_version, name)
            for api_version in dict.fromkeys((kind.api_version, *versions))
            for name in await self.kinds(api_version)
        ]
        best = _near(kind.name, {each.name for each in served})[:1]
        return next((each for each in served if each.name in best), None)


def _declared_fields(bound: BoundReactor, kind: DeclaredKind) -> Iterator[tuple[str, str]]:
    for route in bound.routes:
        if (watch := route.watch) and (watch.api_version, watch.kind) == kind:
            yield from (("only", path) for path in watch.only or ())
            yield from (("unmasked", path) for path in watch.unmasked)
            # A finalizer's are ours.
            yield from (("changes", path) for path in route.changes if not route.finalizer)


def _check_field(schema: Schema, kind: DeclaredKind, argument: str, path: str) -> Typo | None:
    declared, keys, here = f"{argument}={path} of {kind}", path.split("."), schema
    walked: list[str] = []
    while keys:
        if here.is_list and argument == "only" and walked[0] != "metadata":
            return Typo("only= cannot reach into a list", declared, ".".join(walked))
        if (fields := here.fields()) is None:
            break
        if argument == "unmasked" and here.is_list and {"name", "value"} <= fields.keys():
            # The rest may be the name of an environment variable.
            break
        # A key may hold dots.
        count = next((n for n in range(len(keys), 0, -1) if ".".join(keys[:n]) in fields), 0)
        if not count:
            near = difflib.get_close_matches(keys[0], fields, 1, 0.7) or _near(keys[0], fields)
            meant = ".".join([*walked, near[0], *keys[1:]]) if near else _misplaced(schema, keys)
            return Typo("a declared field does not exist", declared, meant)
        here, walked, keys = fields[".".join(keys[:count])], walked + keys[:count], keys[count:]
    return None


def _misplaced(schema: Schema, keys: list[str]) -> str:
    """Such as `phase` or `spec.phase` for `status.phase`."""
    for name, part in (schema.fields() or {}).items():
        if keys[0] in (part.fields() or ()):
            return ".".join([name, *keys])
    return ""
