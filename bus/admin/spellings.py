"""Kinds and objects, spelled as for kubectl."""

import asyncio
import difflib
import os
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from bus.model import kinds
from bus.model.declarations import Declaration, Watch
from bus.model.errors import ApiError, UserError
from bus.model.settings import CoreSettings

# A test compares them with the API server's discovery.
SHORT_NAMES = {
    "cj": ("batch", "CronJob"),
    "cm": ("", "ConfigMap"),
    "crd": ("apiextensions.k8s.io", "CustomResourceDefinition"),
    "crds": ("apiextensions.k8s.io", "CustomResourceDefinition"),
    "cs": ("", "ComponentStatus"),
    "csr": ("certificates.k8s.io", "CertificateSigningRequest"),
    "deploy": ("apps", "Deployment"),
    "ds": ("apps", "DaemonSet"),
    "ep": ("", "Endpoints"),
    "ev": ("", "Event"),
    "hpa": ("autoscaling", "HorizontalPodAutoscaler"),
    "ing": ("networking.k8s.io", "Ingress"),
    "ip": ("networking.k8s.io", "IPAddress"),
    "limits": ("", "LimitRange"),
    "netpol": ("networking.k8s.io", "NetworkPolicy"),
    "no": ("", "Node"),
    "ns": ("", "Namespace"),
    "pc": ("scheduling.k8s.io", "PriorityClass"),
    "pdb": ("policy", "PodDisruptionBudget"),
    "po": ("", "Pod"),
    "pv": ("", "PersistentVolume"),
    "pvc": ("", "PersistentVolumeClaim"),
    "quota": ("", "ResourceQuota"),
    "rc": ("", "ReplicationController"),
    "rs": ("apps", "ReplicaSet"),
    "sa": ("", "ServiceAccount"),
    "sc": ("storage.k8s.io", "StorageClass"),
    "sts": ("apps", "StatefulSet"),
    "svc": ("", "Service"),
    "vac": ("storage.k8s.io", "VolumeAttributesClass"),
}
_DISCOVERY_TIMEOUT = 10


class Kind(msgspec.Struct, frozen=True):
    group: str | None
    """None if only the journal knows the kind, since that keeps no groups."""
    name: str
    namespaced: bool | None = None
    """None if that is not known."""

    def is_watched_by(self, watch: Watch) -> bool:
        return watch.kind == self.name and self.group in (None, kinds.group_of(watch.api_version))

    @property
    def spelling(self) -> str:
        """It leaves no doubt about the group."""
        return self.name.lower() if self.group is None else f"{self.name.lower()}.{self.group or 'v1.'}"


class Spelled(NamedTuple):
    kind: Kind
    words: tuple[str, ...]
    """Its singular, plural and short names, in lower case."""

    def answers_to(self, spelling: str) -> bool:
        """As `word`, `word.group` or `word.version.group`. The first labels of a group will do."""
        word, dot, rest = spelling.lower().partition(".")
        version, has_group, group = rest.partition(".")
        groups = [rest, group] if has_group and version[:1] == "v" and version[1:2].isdigit() else [rest]
        own = f"{self.kind.group}."
        return word in self.words and (not dot or any(own.startswith(f"{each}.") for each in groups))


def _spelled(group: str, name: str, plural: str, namespaced: bool | None) -> Spelled:
    short = (word for word, kind in SHORT_NAMES.items() if kind == (group, name))
    kind = Kind(group, name, kinds.BUILT_IN.get((group, name), namespaced))
    return Spelled(kind, (name.lower(), plural, *short))


def built_in() -> list[Spelled]:
    return [_spelled(group, name, kinds.plural_of(name), None) for group, name in kinds.BUILT_IN]


def declared(found: Iterable[Declaration]) -> list[Spelled]:
    """The kinds that these reactors watch, read or write."""
    known: dict[tuple[str, str], tuple[str, bool | None]] = {}
    for declaration in found:
        for watch in declaration.watches:
            key = (kinds.group_of(watch.api_version), watch.kind)
            if key not in known:
                known[key] = (kinds.plural_of(watch.kind), None)
        for access in (*declaration.bridge_access, *declaration.access):
            known[kinds.group_of(access.api_version), access.kind] = (access.plural, access.namespaced)
    return [_spelled(*key, *more) for key, more in known.items()]


async def served(settings: CoreSettings) -> list[Spelled] | None:
    """The cluster's kinds, or None if the command has not been pointed at one. Raises UserError."""
    if not (os.environ.get("KUBECONFIG") or os.environ.get("KUBERNETES_SERVICE_HOST")):
        return None
    from bus.kube.transport import Transport

    transport = Transport(settings, "kubereactor")

    async def of_group(name: str, version: str) -> list[Spelled]:
        try:
            listed = (await transport.call("GET", f"/apis/{name}/{version}")).get("resources") or ()
        except ApiError:
            # An aggregated API that is down must not hide the other groups.
            return []
        return [
            Spelled(
                Kind(name, each["kind"], each["namespaced"]),
                (each["kind"].lower(), each["name"], *(each.get("shortNames") or ())),
            )
            for each in listed
            if "/" not in each["name"]
        ]

    try:
        async with asyncio.timeout(_DISCOVERY_TIMEOUT):
            groups = (await transport.call("GET", "/apis"))["groups"]
            reads = (of_group(each["name"], each["preferredVersion"]["version"]) for each in groups)
            return [each for group in await asyncio.gather(*reads) for each in group]
    except (ApiError, TimeoutError) as error:
        raise UserError(str(error) or "it did not answer") from error
    finally:
        await transport.close()


def choose(spelling: str, among: Iterable[Spelled]) -> Kind | None:
    """As for kubectl, Kubernetes' own kind wins over a custom one. Raises UserError if a doubt remains."""
    found = sorted({each.kind for each in among if each.answers_to(spelling)}, key=lambda kind: kind.spelling)
    own = [kind for kind in found if (kind.group, kind.name) in kinds.BUILT_IN]
    if len(best := [kind for kind in own if not kind.group] or own or found) > 1:
        raise UserError(
            f"{spelling!r} can mean several kinds: say {' or '.join(each.spelling for each in best)}"
        )
    return best[0] if best else None


def near_matches(spelling: str, among: Iterable[Spelled], others: Iterable[str]) -> list[str]:
    word = spelling.lower().partition(".")[0]
    names = {each: each for each in others}
    for spelled in among:
        # With the right word, it is the group that was wrong.
        shown = spelled.kind.spelling if word in spelled.words else spelled.words[0]
        names |= dict.fromkeys(spelled.words, shown)
    close = [*difflib.get_close_matches(word[:100], names), *difflib.get_close_matches(spelling[:100], names)]
    return list(dict.fromkeys(names[each] for each in close))
