"""How far each handler of emitted events or webhooks has come in the log."""

import contextlib
from collections.abc import Collection, Container, Mapping

from bus.jetstream.stream import Stream
from bus.model.declarations import Route
from bus.model.errors import Conflict
from bus.model.stored import Cursor, Cursors
from bus.store import tables
from bus.store.control import ControlRow
from bus.store.events import EmittedLog


class LogCursors:
    def __init__(self, control: Stream, log: EmittedLog) -> None:
        self._control, self._log = control, log

    def _of(self, instance: str) -> ControlRow[Cursors]:
        return ControlRow(self._control, tables.CURSORS, instance)

    async def read(self, instance: str) -> dict[str, Cursor]:
        """By the id of a route."""
        found = (await self._of(instance).read()).value
        return found.routes if found else {}

    async def of_route(self, instance: str, route: Route) -> Cursor:
        return (await self.read(instance)).get(route.id, Cursor())

    async def resume(self, instance: str, routes: Collection[Route], forgotten: str) -> None:
        """Has the routes go on where an instance stood when it was forgotten, under any name."""
        left, reached = await self.read(forgotten), {}
        for route in routes:
            of_source = [each for route_id, each in left.items() if route_id.endswith(f"_{route.source.id}")]
            if of_source:
                reached[route.id] = left.get(route.id) or min(of_source, key=lambda each: each.sequence)
        if reached:
            await self.advance(instance, reached)

    async def advance(
        self, instance: str, reached: Mapping[str, Cursor], keeping: Container[str] | None = None
    ) -> None:
        """A cursor goes back only if its log is gone. With `keeping`, those of other routes are removed."""
        document = self._of(instance)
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
