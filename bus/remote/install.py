"""Finds the install in a cluster, and reads what it takes to join its bus."""

import base64
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from bus.jetstream.address import Address
from bus.kube.transport import Transport
from bus.model import standalone
from bus.model.errors import ApiError, UserError
from bus.model.install import NAMESPACE_SETTING, USUAL_NAMESPACE, named_namespace
from bus.model.objects import Object
from bus.model.settings import CoreSettings
from bus.remote import one_pod, reading
from bus.remote.reading import Denied
from bus.remote.tunnel import PodTunnel, ServiceTunnel

_BRIDGE = {"app.kubernetes.io/name": "kubereactor-bridge"}
SHARED = (
    *("prefix", "stream_replicas", "lease", "trace_url", "abandoned_after"),
    *("events_max_bytes", "tombstone_ttl", "resync", "sweep"),
)
"""These settings describe the bus. The others are a process's own business."""
_READ = frozenset(f"KUBEREACTOR_{name.upper()}" for name in (*SHARED, "namespaces"))
_MOUNTED_AT = "/etc/nats/"


class Install(NamedTuple):
    server: str
    namespace: str
    settings: dict[str, str]
    address: Address
    unread: list[str]
    """Says which sources of the bridge's settings we may not read."""
    pod: str = ""
    """Only of a standalone reactor."""


class _NotInstalled(UserError):
    pass


async def find(users: Sequence[str]) -> Install:
    """In the cluster of this process's settings. Raises UserError."""
    settings = CoreSettings.from_environment()
    transport = Transport(settings, "kubereactor")
    transport.share_sign_in()
    try:
        bridge = await _workload(transport)
        if bridge["kind"] == "StatefulSet":
            return await _in_one_pod(transport, settings, bridge, users[0])
        namespace = bridge["metadata"]["namespace"]
        name, secret = await _secret(transport, namespace, users)
        variables = _as_text(secret)
        of_bridge, unread = await _shared_settings(transport, bridge)
        try:
            files = {_MOUNTED_AT + key: value for key, value in secret.items()}
            address = Address.from_variables(variables, files)
        except UserError as error:
            raise UserError(f"the Secret {namespace}/{name}: {error}") from error
    except (ApiError, UserError) as error:
        raise UserError(f"context {settings.context}: {error}") from error
    finally:
        await transport.close()
    address = dataclasses.replace(address, tunnel=lambda: ServiceTunnel(settings, namespace))
    shared = {key: value for key, value in variables.items() if key in _READ} | of_bridge
    return Install(transport.server, namespace, shared, address, unread)


async def _in_one_pod(transport: Transport, settings: CoreSettings, workload: Object, user: str) -> Install:
    namespace, pod = workload["metadata"]["namespace"], f"{workload['metadata']['name']}-0"
    address = Address.from_variables(standalone.nats_variables(user), {})
    address = dataclasses.replace(address, tunnel=lambda: PodTunnel(settings, namespace, pod))
    shared, unread = await _shared_settings(transport, workload)
    return Install(transport.server, namespace, shared, address, unread, pod)


async def _workload(transport: Transport) -> Object:
    """It runs the bridge. Unless one is named, a standalone pod counts only without a full install."""
    if reactor := one_pod.named_reactor():
        return await one_pod.named(transport, reactor) | {"kind": "StatefulSet"}
    try:
        return await _bridge(transport) | {"kind": "Deployment"}
    except _NotInstalled:
        if found := await one_pod.only(transport):
            return found | {"kind": "StatefulSet"}
        raise


async def _bridge(transport: Transport) -> Object:
    async def bridges(namespace: str | None) -> list[Object]:
        return await reading.labelled(transport, "/apis/apps/v1", "deployments", namespace, _BRIDGE)

    named, found = named_namespace(), None
    try:
        found = await bridges(named or USUAL_NAMESPACE)
        if not found and not named:
            found = await bridges(None)
    except Denied as error:
        if named:
            raise Denied(f"{error}; {one_pod.HINT}") from error
        first = "" if found is None else f"namespace {USUAL_NAMESPACE} has no bridge, and to look further "
        hint = f"if kubereactor is in another namespace, set {NAMESPACE_SETTING}"
        raise Denied(f"{first}{error}; {hint}, and {one_pod.HINT}") from error
    if not found:
        [(key, value)] = _BRIDGE.items()
        place = f"namespace {named}" if named else "any namespace"
        raise _NotInstalled(
            f"kubereactor is not installed in {place} at {transport.server}: "
            f"no Deployment has the label {key}={value}"
        )
    if len(namespaces := sorted({each["metadata"]["namespace"] for each in found})) > 1:
        raise UserError(
            f"kubereactor is installed in {', '.join(namespaces)}: choose one with {NAMESPACE_SETTING}"
        )
    return found[0]


async def _secret(transport: Transport, namespace: str, users: Sequence[str]) -> tuple[str, dict[str, bytes]]:
    refusals = []
    for user in users:
        try:
            secret = await reading.get(transport, "secrets", namespace, name := f"nats-{user}")
        except Denied as error:
            refusals.append(error)
            continue
        if secret:
            return name, _data_of(secret)
    if refusals:
        raise refusals[0]
    raise UserError(
        f"namespace {namespace} has no Secret nats-{users[0]}. Write NATS_URL, as the pods reach it, and the "
        f"NATS_USER and NATS_PASSWORD of that user to a file, one NAME=VALUE a line, and run "
        f"`kubectl -n {namespace} create secret generic nats-{users[0]} --from-env-file FILE`"
    )


def _data_of(source: Object) -> dict[str, bytes]:
    decode = base64.b64decode if source["kind"] == "Secret" else str.encode
    return {key: decode(value) for key, value in (source.get("data") or {}).items()}


def _as_text(data: dict[str, bytes]) -> dict[str, str]:
    return {key: value.decode(errors="replace") for key, value in data.items()}


async def _shared_settings(transport: Transport, bridge: Object) -> tuple[dict[str, str], list[str]]:
    """As the kubelet would give them to the bridge: `env` wins, and then the last of `envFrom`."""
    containers = bridge["spec"]["template"]["spec"]["containers"]
    container = next((each for each in containers if each["name"] == "kubereactor"), containers[0])
    found, unread = dict[str, str](), list[str]()
    # The bridge's password and a standalone reactor's own secrets are none of our business.
    private = ("secret", bridge["metadata"]["name"] if bridge["kind"] == "StatefulSet" else "nats-bridge")

    async def values_of(source: Object, suffix: str) -> dict[str, str]:
        for kind, resource in (("secret", "secrets"), ("configMap", "configmaps")):
            if (name := source.get(kind + suffix, {}).get("name")) and (kind, name) != private:
                try:
                    held = await reading.get(transport, resource, bridge["metadata"]["namespace"], name)
                    return _as_text(_data_of(held)) if held else {}
                except Denied:
                    unread.append(f"may not get {resource}/{name}, so any settings in it are left out")
        return {}

    for source in container.get("envFrom") or ():
        values = await values_of(source, "Ref")
        found |= {source.get("prefix", "") + key: value for key, value in values.items()}
    for entry in container.get("env") or ():
        if entry["name"] not in _READ:
            continue
        if not (source := entry.get("valueFrom")):
            found[entry["name"]] = entry.get("value", "")
        elif (key := next(iter(source.values())).get("key")) in (values := await values_of(source, "KeyRef")):
            found[entry["name"]] = values[key]
    shared = {name: value.strip() for name, value in found.items() if name in _READ and value.strip()}
    return shared, list(dict.fromkeys(unread))
