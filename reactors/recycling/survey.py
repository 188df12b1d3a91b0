"""Sorts what a ShinyProxy owns into instances, and says which of them are obsolete."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from reactors._shared.shinyproxy.jackson import UnreadableError, read_yaml
from reactors._shared.shinyproxy.spring import SpringConfig, server_container
from reactors.recycling import objects
from reactors.recycling.objects import Object, dig


@dataclass
class Instance:
    """One hash and revision: a status entry, its ReplicaSet, or both."""

    hash: str
    revision: str | None
    """None under operator 2.0, which is not the same as revision 0."""
    position: int | None = None
    """Its index in `status.instances`, or None if it is not listed."""
    latest: bool = False
    replica_sets: list[Object] = field(default_factory=list, repr=False)
    pods: list[Object] = field(default_factory=list, repr=False)
    config_map: Object | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return self.hash[:12] + (f" revision {self.revision}" if self.revision is not None else "")

    @property
    def key(self) -> str:
        """Changes when the ReplicaSet is recreated, so that a new one inherits no wait."""
        return "/".join([self.hash, self.revision or "", *sorted(map(objects.uid, self.replica_sets))])

    @property
    def listed(self) -> bool:
        return self.position is not None

    @property
    def rank(self) -> int:
        return int(self.revision) if self.revision and self.revision.isdecimal() else -1

    @property
    def ready(self) -> bool:
        return any(
            (dig(replica_set, "status", "readyReplicas") or 0) >= (dig(replica_set, "spec", "replicas") or 1)
            for replica_set in self.replica_sets
        )

    @cached_property
    def configs(self) -> list[SpringConfig]:
        """The settings of its template and of each pod that differs; none without a readable ConfigMap."""
        document = configuration(self.config_map)
        specs = [dig(replica_set, "spec", "template", "spec") for replica_set in self.replica_sets]
        specs += [pod.get("spec") for pod in self.pods if not objects.finished(pod)]
        containers = {repr(container): container for container in map(server_container, specs or [None])}
        return [SpringConfig.of(document, container) for container in containers.values()] if document else []

    def selected_by(self, service: Object) -> bool:
        selector = dig(service, "spec", "selector")
        templates = [dig(replica_set, "spec", "template") for replica_set in self.replica_sets]
        return bool(selector) and any(
            selector.items() <= objects.labels(pod).items() for pod in templates + self.pods
        )


@dataclass(frozen=True)
class Protection:
    why: str
    advice: str = ""
    """Given where the instance stays until somebody acts."""


def configuration(config_map: Object | None) -> dict[str, Any] | None:
    """The parsed application.yml, or None if it is missing or unreadable. It is shared: do not change it."""
    return _parsed(dig(config_map, "data", "application.yml") or "")


@lru_cache(maxsize=128)
def _parsed(text: str) -> dict[str, Any] | None:
    try:
        document = read_yaml(text)
    except UnreadableError:
        return None
    return document if isinstance(document, dict) else None


def entry_identity(entry: Object) -> tuple[str, str | None]:
    revision = entry.get("revision")
    return entry.get("hashOfSpec") or "", None if revision is None else str(revision)


class Survey:
    """One live reading of a ShinyProxy. Ownership goes by uid: names are cut short and realms collide."""

    def __init__(
        self,
        resource: Object,
        replica_sets: list[Object],
        config_maps: list[Object],
        services: list[Object],
        pods: list[Object],
    ) -> None:
        self.resource = resource
        self.entries: list[Object] = dig(resource, "status", "instances") or []
        self.config_maps = self._owned(config_maps)
        self._replica_sets = self._owned(replica_sets)
        self._services = self._owned(services)
        # Somebody's own Service for one hash sends users there too. A wider one is for metrics or the like.
        pinned = [service for service in services if dig(service, "spec", "selector", objects.HASH)]
        self._routes = self._services + pinned
        self.instances = self._instances(pods)
        spec = resource.get("spec")
        # The hashes that stand for the current spec.
        self.wanted_hashes = {
            objects.labels(cm)[objects.HASH] for cm in self.config_maps if configuration(cm) == spec
        }

    @property
    def legacy(self) -> bool:
        """Whether operator 1.x runs the latest instance."""
        latest = [instance for instance in self.instances if instance.latest]
        return any(map(_legacy, latest or self.instances))

    @property
    def routing(self) -> str:
        """Changes whenever traffic may have moved, also if it moved back while nobody looked."""
        return ",".join(
            sorted(f"{objects.uid(s)}@{s['metadata']['resourceVersion']}" for s in self._services)
        )

    @property
    def unsettled(self) -> str | None:
        """Why users may have nowhere else to go, if that is so."""
        marked = sum(entry.get("isLatestInstance") is True for entry in self.entries)
        if marked != 1:
            return f"{marked} instances are marked as the latest"
        latest = next(instance for instance in self.instances if instance.latest)
        if not latest.ready:
            return f"the latest instance, {latest}, is not ready"
        if not any(latest.selected_by(service) for service in self._services):
            return f"the Service does not select the latest instance, {latest}"
        return None

    def protection(self, instance: Instance) -> Protection | None:
        """Why the instance is not obsolete, or None if it is."""
        if instance.latest:
            return Protection("it is the latest")
        if instance.hash in self.wanted_hashes:
            # With no entry for its hash, a rollback is about to adopt the ReplicaSet.
            ranks = [other.rank for other in self.instances if other.hash == instance.hash and other.listed]
            if instance.rank >= max(ranks, default=-1):
                leaked = ranks and not instance.listed
                advice = "The operator does not list it, so it goes after the next change." if leaked else ""
                return Protection("it runs the current spec", advice)
        if not self.wanted_hashes and instance.position is not None:
            earlier = self.entries[: instance.position]
            if not configuration(instance.config_map) or any(e.get("isLatestInstance") for e in earlier):
                return Protection("it may be the start of the current spec")
        if _legacy(instance):
            advice = "Once its apps have ended, remove its status entry, then its Service and ReplicaSet."
            return Protection("operator 1.x created it, with a Service and an Ingress of its own", advice)
        for service in filter(instance.selected_by, self._routes):
            advice = "Change that Service's selector to have it recycled."
            return Protection(f"Service {objects.name(service)} selects it", advice)
        return None

    @cached_property
    def obsolete(self) -> list[Instance]:
        return [instance for instance in self.instances if not self.protection(instance)]

    @property
    def spare_config_maps(self) -> list[Object]:
        """Those of no instance and not of the current spec. A pod may still refer to one."""
        needed = self.wanted_hashes | {instance.hash for instance in self.instances}
        return [cm for cm in self.config_maps if objects.labels(cm)[objects.HASH] not in needed]

    def _owned(self, candidates: list[Object]) -> list[Object]:
        owner = objects.uid(self.resource)
        return [obj for obj in candidates if owner in objects.owners(obj) and not objects.terminating(obj)]

    def _instances(self, pods: list[Object]) -> list[Instance]:
        found: dict[tuple[str, str | None], Instance] = {}
        for position, entry in enumerate(self.entries):
            instance = found.setdefault(entry_identity(entry), Instance(*entry_identity(entry)))
            instance.position = position
            instance.latest |= entry.get("isLatestInstance") is True
        for replica_set in self._replica_sets:
            labels = objects.labels(replica_set)
            identity = labels[objects.HASH], labels.get(objects.REVISION)
            instance = found.setdefault(identity, Instance(*identity))
            instance.replica_sets.append(replica_set)
            instance.pods += [pod for pod in pods if _goes_with(pod, replica_set)]
        for instance in found.values():
            own = [cm for cm in self.config_maps if objects.labels(cm)[objects.HASH] == instance.hash]
            instance.config_map = own[0] if len(own) == 1 else None
        return list(found.values())


def _legacy(instance: Instance) -> bool:
    return any(objects.RESOURCE_NAME in objects.labels(rs) for rs in instance.replica_sets)


def _goes_with(pod: Object, replica_set: Object) -> bool:
    """Whether deleting the ReplicaSet would stop the pod: it owns it, or is about to adopt it."""
    if owners := objects.owners(pod):
        return objects.uid(replica_set) in owners
    selector = dig(replica_set, "spec", "selector", "matchLabels")
    return bool(selector) and selector.items() <= objects.labels(pod).items()
