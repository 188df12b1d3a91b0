"""Leads to the NATS that a URL means for the install's pods."""

import asyncio
import functools
import random
import re
import socket
import time
from typing import NamedTuple
from urllib.parse import urlsplit

from bus.jetstream.address import Dial
from bus.kube.portforward import PortForwards
from bus.kube.transport import Transport
from bus.model.errors import ApiError, UserError
from bus.model.objects import Object
from bus.model.settings import NAMESPACE_NAME, CoreSettings
from bus.remote import reading

_USUAL_PORT = 4222
_PAUSE = 1.0
"""Between looks for the pods of one URL, so that an outage of NATS does not load the API server."""
_LABEL = rf"(?:{NAMESPACE_NAME})"
_FULL_NAME = re.compile(rf"(?:(?P<pod>{_LABEL})\.)?(?P<name>{_LABEL})\.(?P<namespace>{_LABEL})\.svc(\..*)?")
_SHORT_NAME = re.compile(rf"(?P<name>{_LABEL})(?:\.(?P<namespace>{_LABEL}))?")


class ServiceName(NamedTuple):
    name: str
    namespace: str
    pod: str = ""
    is_certain: bool = True
    """False if it could as well be an outside host."""


def service_named(host: str, home: str) -> ServiceName | None:
    """What `host` can mean to the cluster's DNS, for a pod in the namespace `home`."""
    if full := _FULL_NAME.fullmatch(host):
        # Without its domain, or with the usual one. Another could be somebody's `svc.example.com`.
        is_certain = host.rstrip(".").endswith((".svc", ".svc.cluster.local")) or full["namespace"] == home
        return ServiceName(full["name"], full["namespace"], full["pod"] or "", is_certain)
    if short := _SHORT_NAME.fullmatch(host):
        namespace = short["namespace"] or home
        return ServiceName(short["name"], namespace, is_certain=namespace == home)
    return None


class _ThroughApiServer:
    """Belongs to the event loop in which it is first used."""

    def __init__(self, settings: CoreSettings, namespace: str) -> None:
        self._home, self._transport = namespace, Transport(settings, "kubereactor")
        self._forwards = PortForwards(self._transport)
        self._next_lookup: dict[str, float] = {}

    async def close(self) -> None:
        try:
            await self._forwards.close()
        finally:
            await self._transport.close()

    async def _pause(self, url: str) -> None:
        await asyncio.sleep(max(self._next_lookup.get(url, 0) - time.monotonic(), 0))
        self._next_lookup[url] = time.monotonic() + _PAUSE

    async def _forward(self, namespace: str, pod: str, port: int) -> socket.socket:
        try:
            # Kubernetes asks for `create` as well from 1.35 on.
            with reading.needing("get and create", "pods/portforward", namespace):
                return await self._forwards.open(namespace, pod, port)
        except ApiError as error:
            raise UserError(f"the tunnel to pod {namespace}/{pod} failed: {error}") from error


class PodTunnel(_ThroughApiServer):
    """To a pod's own loopback, ready or not: its NATS can still tell why the reactor beside it fails."""

    def __init__(self, settings: CoreSettings, namespace: str, pod: str) -> None:
        super().__init__(settings, namespace)
        self._pod = pod

    async def ways_to(self, url: str) -> list[Dial | None]:
        await self._pause(url)
        return [functools.partial(self._forward, self._home, self._pod, urlsplit(url).port or _USUAL_PORT)]


class ServiceTunnel(_ThroughApiServer):
    async def ways_to(self, url: str) -> list[Dial | None]:
        """One for each pod that is ready now. Raises UserError or ApiError."""
        await self._pause(url)
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port or _USUAL_PORT
        if not (found := await self._service(host)):
            return [None]
        if parts.scheme in ("ws", "wss"):
            raise UserError("a tunnel needs a nats:// or tls:// URL")
        alias = found[1]["spec"].get("externalName")
        if not (found := await self._service(alias) if alias else found):
            return [functools.partial(_connect_directly, alias, port)]
        return await self._ways_to_pods(*found, port)

    async def _service(self, host: str) -> tuple[ServiceName, Object] | None:
        """None for a host outside the cluster."""
        if not (named := service_named(host, self._home)):
            return None
        if service := await reading.get(self._transport, "services", named.namespace, named.name):
            return named, service
        if named.is_certain:
            raise UserError(f"namespace {named.namespace} has no Service {named.name}")
        return None

    async def _ways_to_pods(self, named: ServiceName, service: Object, port: int) -> list[Dial | None]:
        spec, shown = service["spec"], f"the Service {named.namespace}/{named.name}"
        if not spec.get("selector"):
            raise UserError(f"{shown} selects no pods, so there is none to tunnel to")
        targets = {each["port"]: each["targetPort"] for each in spec.get("ports") or ()}
        # A headless Service's name gives the pods' own addresses, so its ports are not translated.
        if not (target := port if spec.get("clusterIP") == "None" else targets.get(port)):
            raise UserError(f"{shown} has no port {port}")
        pods = await reading.labelled(self._transport, "/api/v1", "pods", named.namespace, spec["selector"])
        ways: list[Dial | None] = [
            functools.partial(self._forward, named.namespace, pod["metadata"]["name"], number)
            for pod in pods
            if _is_ready(pod)
            and named.pod in ("", pod["spec"].get("hostname"), pod["metadata"]["name"])
            and (number := _port_number(pod, target))
        ]
        if not ways:
            raise UserError(f"{shown} has no ready pod" + f" {named.pod}" * bool(named.pod))
        return random.sample(ways, len(ways))


async def _connect_directly(host: str, port: int) -> socket.socket:
    return await asyncio.to_thread(socket.create_connection, (host, port), 5)


def _is_ready(pod: Object) -> bool:
    conditions = pod.get("status", {}).get("conditions") or ()
    is_ready = any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
    return is_ready and not pod["metadata"].get("deletionTimestamp")


def _port_number(pod: Object, target: int | str) -> int | None:
    if isinstance(target, int):
        return target
    ports = (port for container in pod["spec"]["containers"] for port in container.get("ports") or ())
    return next((port["containerPort"] for port in ports if port.get("name") == target), None)
