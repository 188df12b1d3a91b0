"""Reads the registration in a ConfigMap, and builds the patches that change it, with no I/O."""

import re
from dataclasses import dataclass
from typing import Any, Self

from reactors.registration.settings import Mode
from reactors.registration.urls import is_base_url

Object = dict[str, Any]

STATUS = "kubereactor/proxy-status"
RENEW = "kubereactor/proxy-renew"
RENEWED = "kubereactor/proxy-renewed"
PREVIOUS_HOSTNAME = "kubereactor/proxy-previous-hostname"

_HOSTNAME = re.compile(r"(?=.{1,253}$)[\w-]+(?:\.[\w-]+)*\.?", re.ASCII)
# The stock agent puts the id on a command line unquoted.
_BACKEND_ID = re.compile(r"[!-~]{1,1024}")
_SUCCESSES = ("Registered:", "Selected:")


def is_hostname(value: object) -> bool:
    return _is_value(value, _HOSTNAME)


def is_backend_id(value: object) -> bool:
    return _is_value(value, _BACKEND_ID)


def _is_value(value: object, shape: re.Pattern[str]) -> bool:
    # The stock agent stores "null" when a reply lacks the field.
    return isinstance(value, str) and value.lower() != "null" and shape.fullmatch(value) is not None


@dataclass(frozen=True)
class Endpoint:
    """What we publish. In `select` mode it has only the URL."""

    reason: str
    message: str
    proxy_url: str
    hostname: str | None = None
    backend_id: str | None = None


@dataclass(frozen=True)
class Record:
    hostname: str
    proxy_url: str
    backend_id: str
    annotations: dict[str, str]

    @classmethod
    def of(cls, config_map: Object) -> Self:
        data = config_map.get("data") or {}
        # A YAML block leaves a line break, which the agent's shell drops.
        hostname, url, backend = (
            str(data.get(key) or "").strip() for key in ("Hostname", "ProxyUrl", "BackendId")
        )
        return cls(hostname, url, backend, config_map["metadata"].get("annotations") or {})

    @property
    def complete(self) -> bool:
        return is_base_url(self.proxy_url) and is_hostname(self.hostname) and is_backend_id(self.backend_id)

    @property
    def renewal_asked(self) -> bool:
        return self.annotations.get(RENEW, "") not in ("", self.annotations.get(RENEWED))

    @property
    def shows_a_problem(self) -> bool:
        return STATUS in self.annotations and not self.annotations[STATUS].startswith(_SUCCESSES)

    def is_settled(self, mode: Mode) -> bool:
        awaits_agent = is_base_url(self.proxy_url) and not self.hostname and not self.backend_id
        return not self.renewal_asked and (self.complete or (mode == "select" and awaits_agent))

    def patch_to(self, endpoint: Endpoint) -> Object:
        """A bare URL removes the other two keys: the stock agent reuses any `Hostname` that it finds."""
        annotations = {STATUS: f"{endpoint.reason}: {endpoint.message}"}
        if self.renewal_asked:
            annotations[RENEWED] = self.annotations[RENEW]
        if is_hostname(self.hostname) and self.hostname != endpoint.hostname:
            annotations[PREVIOUS_HOSTNAME] = self.hostname
        data = {
            "Hostname": endpoint.hostname,
            "ProxyUrl": endpoint.proxy_url,
            "BackendId": endpoint.backend_id,
        }
        return {"metadata": {"annotations": annotations}, "data": data}


def status_patch(status: str | None) -> Object:
    return {"metadata": {"annotations": {STATUS: status}}}
