"""The API for writing reactors; docs/api.md describes it. Of the submodules only `bus.testing` is public."""

from typing import TYPE_CHECKING

from bus.model.errors import (
    AlreadyExists,
    ApiError,
    Conflict,
    Forbidden,
    Held,
    HttpError,
    Refused,
    Reject,
    Unavailable,
)
from bus.model.outcomes import Again
from bus.runtime.context import Context
from bus.runtime.event import Event
from bus.runtime.reactor import Reactor
from bus.runtime.state import Entry
from bus.runtime.world import HttpResponse

if TYPE_CHECKING:
    from bus.runtime.reactor_settings import Duration, Settings
else:

    def __getattr__(name):
        # Importing pydantic would lengthen the start of every reactor that has no settings.
        if name not in ("Duration", "Settings"):
            raise AttributeError(f"module 'bus' has no attribute {name!r}")
        from bus.runtime import reactor_settings

        return getattr(reactor_settings, name)


__all__ = [
    "Again",
    "AlreadyExists",
    "ApiError",
    "Conflict",
    "Context",
    "Duration",
    "Entry",
    "Event",
    "Forbidden",
    "Held",
    "HttpError",
    "HttpResponse",
    "Reactor",
    "Refused",
    "Reject",
    "Settings",
    "Unavailable",
]
