"""The schedules of all reactors: their last and next ticks, and a tick on demand."""

import collections

import msgspec

from bus.admin import instances, wakes
from bus.admin.lookup import OnProgress, split_path, unobserved
from bus.model import envelope, ticks
from bus.model.declarations import Declaration, Route, Schedule
from bus.model.errors import UserError
from bus.model.keys import NO_VALUE, RecordKey
from bus.model.stored import Wake
from bus.model.text import timestamp, title
from bus.store.streams import Store


class ScheduleStatus(msgspec.Struct, kw_only=True):
    reactor: str
    dry_run: bool
    handler: str
    cron: str
    zone: str
    each: str | None
    """The kind."""
    last_tick: str | None
    """The latest that a replica took up, whatever came of it."""
    next_tick: str


def statuses(declaration: Declaration, last_ticks: dict[str, float], now: float) -> list[ScheduleStatus]:
    """`last_ticks` is by the id of a route. A schedule that is repeated for each namespace is there once."""
    latest: dict[tuple[str, Schedule, str | None], float] = {}
    for route in declaration.routes:
        if route.schedule:
            key = (route.handler, route.schedule, route.watch.kind if route.watch else None)
            latest[key] = max(latest.get(key, 0), last_ticks.get(route.id, 0))
    return [
        ScheduleStatus(
            reactor=declaration.name,
            dry_run=declaration.dry_run,
            handler=handler,
            cron=schedule.cron,
            zone=schedule.zone,
            each=kind,
            last_tick=timestamp(tick) if tick else None,
            next_tick=_next_tick(schedule, now),
        )
        for (handler, schedule, kind), tick in latest.items()
    ]


def _next_tick(schedule: Schedule, now: float) -> str:
    try:
        return timestamp(ticks.first_after(schedule, now))
    except ValueError:
        # The reactor may know a syntax or a zone that this command does not.
        return "unknown"


async def trigger(
    store: Store,
    handler: str,
    path: str | None,
    to: str | None,
    on_progress: OnProgress = unobserved,
    *,
    of_dry_run: bool | None = None,
) -> collections.Counter[str]:
    """Runs a tick now, for one of its objects if `path` is given. Returns the attempts of each reactor."""
    scheduled = [
        (declaration, route)
        for declaration in await instances.meant(store, to, of_dry_run)
        for route in declaration.routes
        if route.schedule
    ]
    if not (named := [(declaration, route) for declaration, route in scheduled if route.handler == handler]):
        known = ", ".join(sorted({route.handler for _, route in scheduled})) or "none"
        raise UserError(f"no scheduled handler is named {handler!r}; those that are scheduled: {known}")
    if len(reactors := sorted({declaration.name for declaration, _ in named})) > 1:
        raise UserError(f"{' and '.join(reactors)} each have a schedule {handler}: say which with --to")
    instances.require_one_each({(each.name, each.dry_run) for each, _ in named})
    woken, chosen = collections.Counter[str](), []
    # A handler with several schedules runs once.
    for declaration, route in {(each.instance, route.watch): (each, route) for each, route in named}.values():
        for tail in await _tails(store, route, path):
            chosen.append(RecordKey(declaration.instance, route.id, tail))
            woken[title(declaration.name, declaration.dry_run)] += 1
    if path and not woken:
        raise UserError(
            f"the schedule {handler} has no object {path}: check NAMESPACE/NAME and its selectors"
        )
    await wakes.send(store, chosen, Wake(tick=True, cause="a person triggered a tick"), on_progress)
    return woken


async def _tails(store: Store, route: Route, path: str | None) -> list[str]:
    if not route.watch:
        return [] if path else [NO_VALUE]
    if path:
        found = await store.events.of_name(route.watch, *split_path(path))
        return [
            key.tail for key, message in found.items() if message.event_header.startswith(envelope.CHANGED)
        ]
    return [key.tail for key in await store.events.present(route.watch.id)]
