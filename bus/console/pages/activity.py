"""The log of writes."""

import collections

from bus.admin.journal import activity
from bus.admin.journal.activity import LogFilter, LoggedWrite
from bus.admin.lookup import declarations
from bus.console.addresses import PAGE_SIZE, Query
from bus.console.bus_view import BusView
from bus.console.views import View, row_id

_PERIODS = {"15m": "Last 15 minutes", "1h": "Last hour", "24h": "Last day", "168h": "Last week"}


async def show(bus: BusView, query: Query) -> View:
    since = query.get("since")
    wanted = LogFilter(
        since=activity.moment(since, "since") if since else 0,
        reactor=query.get("reactor"),
        namespace=query.get("namespace"),
        destructive=query.flag("destructive"),
        dry_runs=query.flag("dry_runs"),
    )
    writers = await bus.log_writers.instances()
    page = await activity.page(
        bus.store, wanted, cursor=query.get("before"), limit=PAGE_SIZE, writers=writers
    )
    return View(
        "activity.html",
        writes=_by_row_id(page.writes),
        older=page.next,
        periods=_PERIODS,
        filters=query.only("reactor", "namespace", "since", "destructive", "dry_runs"),
        reactors=sorted({each.name for each in await declarations(bus.store)}),
    )


def _by_row_id(writes: list[LoggedWrite]) -> dict[str, LoggedWrite]:
    """Like writes of one second are numbered from the oldest, so that a newer one changes no id."""
    rows, repeats = {}, collections.Counter[object]()
    for its in reversed(writes):
        identity = (its.at, its.reactor, its.dry_run, its.verb, its.kind, its.namespace, its.name)
        repeats[identity] += 1
        rows[f"write-{row_id((identity, repeats[identity]))}"] = its
    return dict(reversed(rows.items()))
