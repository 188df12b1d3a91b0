"""Sorts the API server's refusals by whose fault they are (P5).

The code, reason and causes decide where they can. Some refusals differ only in their message; those patterns
are anchored to the server's own words, so that no name or value that a user chose can change the class.
"""

import re

import msgspec

from bus.model.errors import (
    AlreadyExists,
    ApiError,
    Conflict,
    Forbidden,
    NamespaceTerminating,
    Refused,
    RefusedForNow,
    Unavailable,
    WebhookUnreachable,
)
from bus.model.objects import Object

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_FORBIDDEN = rf"(?:\S+ (?:{_QUOTED} )?is )?forbidden: "
_INTERNAL = r"(?:Internal error occurred: )?"

_RBAC = re.compile(rf"{_FORBIDDEN}User {_QUOTED} cannot \S+ (?:resource|path) ")
_STARTING = re.compile(rf"{_FORBIDDEN}not yet ready to handle request")
# A webhook or a policy chooses the code and reason of its own denial.
_DENIED = re.compile(
    rf"admission webhook {_QUOTED} denied the request|{_FORBIDDEN}ValidatingAdmissionPolicy "
)
_NO_VERDICT = re.compile(
    rf"{_INTERNAL}(?:failed calling webhook {_QUOTED}: |(?:[a-zA-Z ]+: )*conversion webhook for \S+, Kind=)"
)
_TOO_LARGE = re.compile(
    rf"{_INTERNAL}(?:etcdserver: request is too large"
    r"|rpc error: code = ResourceExhausted desc = (?:grpc: )?(?:trying to send|received) message larger)"
)
# An apply with an unknown field, a wrong type or a repeated key is answered as if the server had failed.
_NOT_APPLICABLE = re.compile(rf"{_INTERNAL}failed to create typed (?:patch|live) object")
# Other internal errors come from one object, and would otherwise be retried for ever.
_STORAGE_TROUBLE = re.compile(
    rf"{_INTERNAL}(?:etcdserver: |rpc error: code = (?:Unavailable|DeadlineExceeded|Canceled)"
    r"|Authorization error|resource quota evaluation timed out"
    r"|.*(?:deadline exceeded|context canceled|shutting down|connection refused|reset by peer)\Z)"
)
_NO_ROOM = re.compile(
    rf"{_FORBIDDEN}(?:exceeded quota: |status unknown for quota: "
    r"|pdb disruptions allowed is negative|DisruptedPods map too big)"
)
_TWO_BUDGETS = "This pod has more than one PodDisruptionBudget"
_NO_COUNT = re.compile(rf"{_INTERNAL}the spec replicas field {_QUOTED} does not exist")
_NOT_HELD = re.compile(rf"{_FORBIDDEN}user {_QUOTED} \(groups=.*\) is attempting to grant RBAC permissions")
_HOW_TO_GRANT = (
    'To bind a role, declare reactor.writes("rbac.authorization.k8s.io/v1", "ClusterRole", "bind", '
    'name=...), or "Role". To write rules that the reactor does not hold, declare "escalate". '
    "Then apply its manifests again"
)
_COLD_CACHE = "storage is (re)initializing"


class NotFound(Refused):
    """`reason` is NotFound for a missing object, and NotServed for a missing kind."""


class Expired(Unavailable):
    """The version or continue token is no longer served: list again."""


class HandshakeBroken(Unavailable):
    """The request for a WebSocket was sent, and the connection broke before its answer."""


class Frozen(Unavailable):
    """A watch passed its read deadline."""


class Overloaded(Unavailable):
    """A 429 that asks the whole process to slow down, and is not about one kind or one object."""


class OverBudget(Unavailable):
    """A disruption budget allows no eviction now."""


class NoCount(Refused):
    """A custom object does not have the field that its scale subresource shows."""


class _Cause(msgspec.Struct):
    reason: str = ""
    field: str = ""


class _Details(msgspec.Struct, rename="camel"):
    name: str = ""
    causes: list[_Cause] = []
    retry_after_seconds: int = 0


def _details_of(status: Object) -> _Details:
    try:
        return msgspec.convert(status.get("details") or {}, _Details)
    except msgspec.ValidationError:
        # It was a proxy that answered, in a format of its own.
        return _Details()


def error_for(code: int, status: Object, retry_after: str = "") -> ApiError:
    message, reason = str(status.get("message") or f"HTTP {code}"), str(status.get("reason") or "")
    details = _details_of(status)
    error = _class_of(code, reason, message, {cause.reason for cause in details.causes})
    if error is NotFound:
        reason = "NotFound" if details.name else "NotServed"
    if error is not Expired and issubclass(error, Unavailable):
        delay = float(retry_after) if retry_after.isdecimal() else details.retry_after_seconds
        return error(
            f"the API server answered {code}: {message}", status=code, reason=reason, retry_after=delay
        )
    if code == 403 and _NOT_HELD.match(message):
        message = f"{_HOW_TO_GRANT}: {message}"
    refusal = error(message, status=code, reason=reason)
    if code == 422:
        refusal.fields = tuple(cause.field for cause in details.causes if cause.field)
    return refusal


def _class_of(code: int, reason: str, message: str, causes: set[str]) -> type[ApiError]:
    if _DENIED.match(message):
        return Refused
    if code == 410 or "ResourceVersionTooLarge" in causes:
        return Expired
    match code:
        case 403 if _RBAC.match(message):
            return Forbidden
        case 403 if _STARTING.match(message):
            return Unavailable
        case 403 if _NO_ROOM.match(message):
            return RefusedForNow
        case 403 if "NamespaceTerminating" in causes:
            return NamespaceTerminating
        case 404:
            return NotFound
        case 409:
            return AlreadyExists if reason == "AlreadyExists" else Conflict
        case 429 if "DisruptionBudget" in causes:
            return OverBudget
        case 429:
            return Unavailable if message.startswith(_COLD_CACHE) else Overloaded
        case 500 if _NO_VERDICT.match(message):
            return WebhookUnreachable
        case 500 if message.startswith(_TWO_BUDGETS):
            return RefusedForNow
        case 500 if _NO_COUNT.match(message):
            return NoCount
        case 500 if _TOO_LARGE.match(message) or _NOT_APPLICABLE.match(message):
            return Refused
        case 500 if reason in ("", "ServerTimeout") or _STORAGE_TROUBLE.match(message):
            return Unavailable
    return Unavailable if code in (401, 408) or code > 501 else Refused


_WARNING = re.compile(rf"299 \S+ ({_QUOTED})")


def warnings_in(headers: list[str]) -> list[str]:
    """The texts of `Warning` headers. A proxy may have joined several into one."""
    quoted = (text for header in headers for text in _WARNING.findall(header))
    return [re.sub(r"\\(.)", r"\1", text[1:-1]) for text in quoted]
