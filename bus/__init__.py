"""The API for writing reactors; docs/api.md describes it. Of the submodules only `bus.testing` is public."""

from typing import TYPE_CHECKING

from bus.handler.context import Context
from bus.handler.event import Event
from bus.handler.reactor import Reactor
from bus.handler.state import Entry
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
from bus.model.http import HttpResponse
from bus.model.objects import Cached
from bus.model.outcomes import Again

if TYPE_CHECKING:
    from bus.handler.settings import Duration, Settings
else:

    def __getattr__(name):
        # Importing pydantic would lengthen the start of every reactor that has no settings.
        if name not in ("Duration", "Settings"):
            raise AttributeError(f"module 'bus' has no attribute {name!r}")
        from bus.handler import settings

        return getattr(settings, name)


__all__ = [
    "Again",
    "AlreadyExists",
    "ApiError",
    "Cached",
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
