"""How far each handler of emitted events or webhooks has come in the log."""

import contextlib
from collections.abc import Container, Mapping

from bus.jetstream.stream import Stream
from bus.model.errors import Conflict
from bus.model.stored import Cursor, Cursors
from bus.store.control import Document
from bus.store.events import Emitted


class LogCursors:
    def __init__(self, control: Stream, log: Emitted) -> None:
        self._control, self._log = control, log

    def of(self, instance: str) -> Document[Cursors]:
        # Beside the registration, because that is where existing NATS permissions let a reactor write.
        return Document(self._control, Cursors, "reactor", f"{instance}_cursors")

    async def read(self, instance: str) -> dict[str, Cursor]:
        """By the id of a route."""
        found = (await self.of(instance).read()).value
        return found.routes if found else {}

    async def advance(
        self, instance: str, reached: Mapping[str, Cursor], keeping: Container[str] | None = None
    ) -> None:
        """A cursor goes back only if its log is gone. With `keeping`, those of other routes are removed."""
        document = self.of(instance)
        while True:
            found, revision, _ = await document.read()
            before = found.routes if found else {}
            routes = {
                route_id: each for route_id, each in before.items() if keeping is None or route_id in keeping
            }
            for route_id, new in reached.items():
                old = routes.get(route_id, Cursor())
                is_behind = new.sequence <= old.sequence
                if not is_behind or (new.at > old.at and await self._log.start_after(old) == 1):
                    routes[route_id] = Cursor(new.sequence, max(new.at, old.at))
            with contextlib.suppress(Conflict):
                if routes != before:
                    await document.write(Cursors(routes=routes), replaces=revision)
                return
