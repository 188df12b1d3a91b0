"""What can go wrong, named by what the runtime does about it."""


class UserError(Exception):
    """A wrong setting, file or declaration. Commands print it as one line and exit 2."""


class Reject(Exception):
    """Raised by a handler to dead-letter its event at once."""


class ApiError(Exception):
    """A call through `ctx` to the cluster or the bus did not succeed."""

    def __init__(self, message: str, *, status: int = 0, reason: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.fields: tuple[str, ...] = ()
        """The paths that the API server found invalid."""


class Conflict(ApiError):
    """The object or entry changed since it was read."""


class LostRace(Conflict):
    """Somebody changed a key of the state, or the event's object, first. It spends no attempt."""

    def __init__(self, message: str) -> None:
        super().__init__(message, status=409, reason="Conflict")


class Forbidden(ApiError):
    """RBAC does not allow the call."""


class Refused(ApiError):
    """The API server refused this request: admission, quota or an invalid object."""


class AlreadyExists(Refused):
    """An object of that name exists."""


class NamespaceTerminating(Refused):
    """Nothing can be created in a namespace that is being deleted."""


class RefusedForNow(Refused):
    """Nothing was changed, for a cause outside the object. It spends attempts, but can pass (P13)."""


class WebhookUnreachable(RefusedForNow):
    """An admission or conversion webhook gave no verdict."""


class ExecFailed(RefusedForNow):
    """A command gave no exit code. Unlike other refusals, it may have had its effect."""


class Postponed(ApiError):
    """The call may succeed later, and is not the event's fault."""

    def __init__(self, message: str, *, status: int = 0, reason: str = "", retry_after: float = 0) -> None:
        super().__init__(message, status=status, reason=reason)
        self.retry_after = retry_after


class Unavailable(Postponed):
    """The API server or the bus is away, overloaded or not accepting our credentials."""


class Held(Postponed):
    """A brake stopped the write: the cap, a missing approval, or `kubereactor/ignore` on its target."""


class Unapproved(Held):
    """The write waits for a person, or was denied by one."""


class HttpError(Exception):
    """An outside HTTP call failed. The message names the host, never the path or query."""

    def __init__(
        self, *args: object, passing: bool = False, retry_after: float = 0, unsent: bool = False
    ) -> None:
        super().__init__(*args)
        self._unsent = unsent
        """No connection was made, so the request cannot have arrived."""
        self._passing = passing
        """A time-out, a failed connection, or a status of 408, 429 or 5xx (P13)."""
        self._retry_after = retry_after


def went_away(what: object, reason: str = "NotFound") -> Conflict:
    return Conflict(f"{what} went away after it was read", status=404, reason=reason)


def over_budget(namespace: str | None, retry_after: float = 0) -> Held:
    cause = f"a disruption budget in {namespace} allows no eviction now"
    return Held(cause, status=429, reason="DisruptionBudget", retry_after=retry_after)


def can_pass(error: BaseException) -> bool:
    """Whether a failure may end by itself, so that its event is tried again after its dead letter."""
    if isinstance(error, HttpError):
        return error._passing
    return isinstance(error, RefusedForNow | TimeoutError | ConnectionError)


def surely_failed(error: BaseException) -> bool:
    """Whether the write to the cluster, or the HTTP request, that raised this cannot have taken effect."""
    if isinstance(error, HttpError):
        return error._unsent
    if isinstance(error, ExecFailed):
        return False
    # A server error can come after the write was stored, unless it is admission that failed.
    is_refusal = isinstance(error, Conflict | Forbidden | Refused) and error.status < 500
    return is_refusal or isinstance(error, RefusedForNow | Held)


def pause_asked_by(error: BaseException) -> float:
    if isinstance(error, HttpError):
        return error._retry_after
    return error.retry_after if isinstance(error, Postponed) else 0
