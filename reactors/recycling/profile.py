"""What an instance's own ConfigMap and environment say about removing it. The current spec says nothing."""

import hashlib
from dataclasses import dataclass
from datetime import datetime, timedelta

from reactors._shared.shinyproxy import actuator, shutdown
from reactors._shared.shinyproxy.spring import SpringConfig, UndecidableError
from reactors.recycling import objects
from reactors.recycling.namespaces import app_namespaces
from reactors.recycling.objects import dig
from reactors.recycling.survey import Instance, Survey

_DEFAULT_HEARTBEAT = 10.0
_CREATED_TOGETHER = timedelta(seconds=5)


@dataclass(frozen=True)
class Profile:
    shares_apps: bool
    """It can serve, and stop, apps that other instances launched."""
    needs_empty_realm: bool
    """Its shutdown would stop or strand such apps."""
    hidden_by: str | None
    """The setting that makes the endpoint answer 404."""
    settle: float
    """Seconds until a new websocket is sure to be counted, if its heartbeat is slower than the default."""
    realms: frozenset[str]


def profile_of(instance: Instance) -> Profile:
    """Raises `UndecidableError`. Where the pods differ from their template, the more careful reading wins."""
    configs = _configs(instance)
    if _edited(instance):
        raise UndecidableError(
            "its ConfigMap", "was edited, and running servers keep the text they started with"
        )
    redis = {shutdown.uses_redis(config) for config in configs}
    if len(redis) > 1:
        raise UndecidableError(shutdown.STORE_MODE, "differs between its pods and their template")
    if True in redis:
        shares, needs_empty = True, any(map(shutdown.stops_apps, configs))
    else:
        adopts = "proxy.recover-running-proxies-from-different-config"
        shares = needs_empty = any(config.flag(adopts, default=False) for config in configs)
    hiding = [o.origin for config in configs for o in actuator.obstacles(config) if o.effect == "not-found"]
    heartbeat = max(map(_heartbeat, configs))
    realms = {config.text("proxy.realm-id") for config in configs}
    realms |= {objects.labels(replica_set).get(objects.REALM, "") for replica_set in instance.replica_sets}
    return Profile(
        shares_apps=shares,
        needs_empty_realm=needs_empty,
        hidden_by=hiding[0] if hiding else None,
        settle=2 * heartbeat if heartbeat > _DEFAULT_HEARTBEAT else 0,
        realms=frozenset(realms - {""}),
    )


def namespaces_of(instance: Instance) -> set[str]:
    """Where the instance can launch apps. Raises `UndecidableError`."""
    return {name for config in _configs(instance) for name in app_namespaces(config)}


def realm_namespaces(survey: Survey) -> tuple[set[str], UndecidableError | None]:
    """Where any instance can launch apps, and why that may not be all."""
    names, doubt = {survey.resource["metadata"]["namespace"]}, None
    for instance in survey.instances:
        if instance.configs:
            try:
                names |= namespaces_of(instance)
            except UndecidableError as error:
                doubt = UndecidableError(f"in instance {instance}, {error.origin}", error.why)
    return names, doubt


def _configs(instance: Instance) -> list[SpringConfig]:
    if not instance.configs:
        raise UndecidableError("its ConfigMap", "is missing or unreadable")
    return instance.configs


def _heartbeat(config: SpringConfig) -> float:
    milliseconds = config.text("proxy.heartbeat-rate", "0")
    if not milliseconds.isdecimal() or len(milliseconds) > 10:
        raise UndecidableError("proxy.heartbeat-rate", "is not a number of milliseconds")
    return int(milliseconds) / 1000


def _edited(instance: Instance) -> bool:
    """Whether the text lost its hash in a write that came after the ReplicaSet."""
    text = dig(instance.config_map, "data", "application.yml")
    if hashlib.sha1(text.encode(errors="replace"), usedforsecurity=False).hexdigest() == instance.hash:
        return False
    metadata = dig(instance.config_map, "metadata")
    stamps = [
        metadata.get("creationTimestamp"),
        *(f.get("time") for f in metadata.get("managedFields") or []),
    ]
    writes = [datetime.fromisoformat(stamp) for stamp in stamps if stamp]
    starts = filter(None, map(objects.created, instance.replica_sets))
    return any(write > start + _CREATED_TOGETHER for start in starts for write in writes)
