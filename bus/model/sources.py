"""What starts a route's handler. A route is stored as optional fields, and only `source_of` reads those to
tell which kind it is. Everything else asks the source.

A source's events are kept in one of three ways, and code that reads them need know no more than that:
as the latest state of a watch's objects, in the log of emitted events, or not at all, as with a plain tick.
"""

from typing import TYPE_CHECKING

from bus.model import keys
from bus.model.keys import ObjectKey
from bus.model.kinds import group_of
from bus.model.text import clip

if TYPE_CHECKING:
    from bus.model.declarations import Route, Schedule, Watch

Identity = tuple[str, str | None, str]
"""The kind, namespace and name under which work is shown."""


class Source:
    id: str
    """The end of the route's id, so it must never change. A renamed handler keeps it."""
    key: str = ""
    """What the keys of its events start with. Empty if none are stored."""
    kind: str
    """Of its objects, or what commands take in place of a kind."""
    description: str
    label: tuple[str, str]
    """For the console's diagram: a name, and what tells it from others of that name."""
    address: str = ""
    """What a test event names it by, if not by its type or object."""
    changes_of: "Watch | None" = None
    """The watch whose events and wakes start it. A schedule has none, even if it ticks for objects."""
    in_log = False
    has_code = True
    """Whether it runs a function of the reactor's author."""
    follows_code = False
    """Whether new code or settings have its objects handled again."""

    def takes(self, event_type: str, address: str) -> bool:
        """For a test event that is not the change of an object."""
        return bool(address) and address == self.address

    def identity(self, tail: str, event_id: str = "") -> Identity:
        """Of the record with this tail."""
        return self.kind, *ObjectKey.parse(tail)[:2]


class OfObjects(Source):
    changes_of: "Watch"

    def __init__(self, watch: "Watch", *, follows_code: bool = False) -> None:
        self.id = self.key = watch.id
        self.changes_of, self.kind, self.description = watch, watch.kind, str(watch)
        self.follows_code = follows_code
        self.label = watch.kind, group_of(watch.api_version)


class Watched(OfObjects):
    """`reactor.on`."""


class CleanUp(OfObjects):
    """`reactor.finalizer`."""


class Release(OfObjects):
    """Takes off a finalizer that the reactor no longer declares."""

    has_code = False


class Relay(OfObjects):
    """`reactor.owns` and `reactor.follows`. It wakes others, with the same guarantees as any handler."""

    has_code = False


class Logged(Source):
    in_log = True

    def identity(self, tail: str, event_id: str = "") -> Identity:
        return self.kind, None, clip(event_id, 256) or tail


class Emitted(Logged):
    def __init__(self, event_type: str) -> None:
        self.id, self.key = f"emitted-{keys.digest(event_type.encode(), 10)}", keys.token(event_type)
        self.kind = self.description = event_type
        self.label = event_type, "emitted event"

    def takes(self, event_type: str, address: str) -> bool:
        return not address and event_type == self.kind


class Webhook(Logged):
    def __init__(self, path: str) -> None:
        """`path` is `<reactor>/<hook>`."""
        self.id, self.key = f"webhook-{keys.digest(path.encode(), 10)}", keys.hook_source(path)
        self.kind = self.description = self.address = f"webhook/{path}"
        self.label = path, "webhook"


class Scheduled(Source):
    """With a watch it runs for each of its objects at a tick, and never for a change."""

    def __init__(self, schedule: "Schedule", handler: str, each: "Watch | None") -> None:
        # Stored ids have that of an empty emitted type where there is no watch.
        objects = each.id if each else Emitted("").id
        self.id = f"tick-{keys.digest(f'{schedule} {objects}'.encode(), 10)}"
        self.key, self.kind = (each.id, each.kind) if each else ("", "schedule")
        self.description = f"schedule {schedule}" + (f" for each {each}" if each else "")
        self.address, self.label = f"schedule/{handler}", (handler, f"schedule {schedule.cron}")
        self._handler = handler

    def identity(self, tail: str, event_id: str = "") -> Identity:
        return super().identity(tail) if self.key else (self.kind, None, self._handler)


def source_of(route: "Route") -> Source:
    if route.schedule:
        return Scheduled(route.schedule, route.handler, route.watch)
    if not route.watch:
        return Webhook(route.webhook) if route.webhook else Emitted(route.emitted_type)
    if route.wakes_owner or route.wakes_by:
        return Relay(route.watch)
    if route.releases:
        return Release(route.watch)
    return (CleanUp if route.finalizer else Watched)(route.watch, follows_code=route.after_deploy)
