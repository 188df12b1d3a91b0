"""Names and counts requests to the API server, and remembers when it last failed."""

import math
import time
from typing import NamedTuple

from bus.kube.errors import Expired, OverBudget, Overloaded
from bus.model.errors import ApiError, Unavailable
from bus.telemetry import metrics

APPLY = "application/apply-patch+yaml"
_VERBS = ("get", "list", "watch", "create", "patch", "apply", "delete", "discover")
_NO_ANSWER = "none"

_failed_at = -math.inf


class Request(NamedTuple):
    verb: str
    resource: str
    """The plural, with any subresource. It holds no object's name."""


def request_of(method: str, path: str, content_type: str = "") -> Request:
    root, *parts = path.strip("/").split("/")
    parts = parts[1:] if root == "api" else parts[2:] if root == "apis" else []
    if not parts:
        return Request("discover", "")
    # A namespace has subresources of its own.
    if parts[0] == "namespaces" and parts[2:] not in ([], ["status"], ["finalize"]):
        parts = parts[2:]
    verbs = {
        "GET": "get" if parts[1:] else "list",
        "POST": "create",
        "PATCH": "apply" if content_type == APPLY else "patch",
    }
    return Request(verbs.get(method, method.lower()), "/".join([parts[0], *parts[2:3]]))


def start_at_zero() -> None:
    """So that a rate sees the first failure."""
    for verb in _VERBS:
        for status in ("2xx", "4xx", "5xx", _NO_ANSWER):
            metrics.api_requests.record(0, verb=verb, status=status)
    for side in ("client", "server"):
        metrics.api_throttled.record(0, by=side)
    metrics.api_wait.record(0)


def has_failed_within(seconds: float) -> bool:
    """Whether a request of this process went unserved. A refusal, as by RBAC, does not count."""
    return time.monotonic() - _failed_at < seconds


def count(verb: str, error: ApiError | None = None) -> None:
    global _failed_at
    if isinstance(error, Unavailable) and not isinstance(error, Expired | OverBudget):
        _failed_at = time.monotonic()
    if metrics.are_on():
        status = "2xx" if not error else f"{error.status // 100}xx" if error.status else _NO_ANSWER
        metrics.api_requests.record(verb=verb, status=status)
        if isinstance(error, Overloaded):
            metrics.api_throttled.record(by="server")
