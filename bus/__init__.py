"""The API for reactors, as in docs/reference/api.md. Of the submodules only `bus.testing` is public."""

from typing import TYPE_CHECKING

from bus.api.event import Event
from bus.api.reactor import Reactor
from bus.ctx.context import Context
from bus.ctx.state import Entry
from bus.model.commands import ExecResult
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
    from bus.api.settings import Duration, Settings
else:

    def __getattr__(name):
        # Importing pydantic would lengthen the start of every reactor that has no settings.
        if name not in ("Duration", "Settings"):
            raise AttributeError(f"module 'bus' has no attribute {name!r}")
        from bus.api import settings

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
    "ExecResult",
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
