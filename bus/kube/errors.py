"""Sorts the API server's refusals by whose fault they are (P5)."""

import re

from bus.model.errors import AlreadyExists, ApiError, Conflict, Forbidden, Refused, Unavailable
from bus.model.objects import Object

_RBAC = re.compile(r'is forbidden: User ".*" cannot \w+ resource|^forbidden: User ".*" cannot \w+ path')
# Other 500s come from one object or one webhook, and would otherwise be retried for ever.
_STORAGE_TROUBLE = re.compile(
    r"etcdserver: (?!request is too large)|rpc error: code = (Unavailable|DeadlineExceeded|Canceled)"
    r"|deadline exceeded|context canceled|shutting down|Authorization error|connection (refused|reset)"
)


class NotFound(Refused):
    """`reason` is NotFound for a missing object, and NotServed for a missing kind."""


class Expired(Unavailable):
    """The version or continue token is no longer served: list again."""


class Frozen(Unavailable):
    """A watch passed its read deadline."""


def error_for(code: int, status: Object, retry_after: str = "") -> ApiError:
    message, reason = str(status.get("message") or f"HTTP {code}"), str(status.get("reason") or "")
    webhook = "webhook" in message
    if code == 410 or "Too large resource version" in message:
        return Expired(message, status=code, reason=reason)
    if code == 404:
        named = bool((status.get("details") or {}).get("name"))
        return NotFound(message, status=code, reason="NotFound" if named else "NotServed")
    if code == 409:
        return (AlreadyExists if reason == "AlreadyExists" else Conflict)(message, status=code, reason=reason)
    if code == 403 and _RBAC.search(message) and not webhook:
        return Forbidden(message, status=code, reason=reason)
    starting = code == 403 and "not yet ready to handle request" in message
    struggling = code == 500 and (not reason or reason == "ServerTimeout" or _STORAGE_TROUBLE.search(message))
    if (
        not webhook
        and "too large" not in message
        and (code in (401, 408, 429) or code > 501 or starting or struggling)
    ):
        delay = float(retry_after) if retry_after.isdecimal() else 0
        return Unavailable(
            f"the API server answered {code}: {message}", status=code, reason=reason, retry_after=delay
        )
    return Refused(message, status=code, reason=reason)
