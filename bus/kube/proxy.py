"""Which proxy leads to the API server. Python's own rules differ from Go's on loopback, ports and ranges."""

import contextlib
import ipaddress
import os
from collections.abc import Mapping
from urllib.parse import urlsplit

from bus.kube.kubeconfig import ClusterEntry
from bus.model.errors import UserError


def proxy_for(cluster: ClusterEntry, environment: Mapping[str, str] = os.environ) -> str | None:
    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name.lower()) or ""

    if cluster.proxy_url:
        return _checked(cluster.proxy_url, "the kubeconfig's proxy-url")
    server = urlsplit(cluster.server)
    host, port = server.hostname or "", server.port or (443 if server.scheme == "https" else 80)
    source = f"{server.scheme.upper()}_PROXY"
    if not (proxy := variable(source)):
        return None
    exempt = ["127.0.0.0/8", "::1", *variable("NO_PROXY").lower().split(",")]
    if host == "localhost" or any(_covers(entry.strip(), host, port) for entry in exempt):
        return None
    return _checked(proxy if "://" in proxy else f"http://{proxy}", source)


def _checked(proxy: str, source: str) -> str:
    with contextlib.suppress(ValueError):
        address = urlsplit(proxy)
        if address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return proxy
    # The value is left out, since it may hold a password.
    raise UserError(f"{source} is not an http:// or https:// URL; SOCKS proxies are not supported")


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether one entry of NO_PROXY covers this server."""
    if entry == "*":
        return True
    name, _, only_port = entry.rpartition(":")
    if entry.count(":") != 1 and "]:" not in entry:
        name, only_port = entry, ""
    if not name or only_port not in ("", str(port)):
        return False
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        if name.startswith((".", "*.")):
            return host.endswith(name.removeprefix("*"))
        return host == name or host.endswith(f".{name}")
    try:
        return address in ipaddress.ip_network(name.strip("[]"), strict=False)
    except ValueError:
        return False
