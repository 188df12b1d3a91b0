"""The search for objects, and one object's past."""

import functools

from bus.admin.journal import history
from bus.admin.lookup import declarations, find_target, is_about
from bus.admin.plans.plan import PlanFilter
from bus.admin.steering import control
from bus.admin.trials import capture
from bus.console.actions import Action
from bus.console.addresses import PAGE_SIZE, Paging, Query, url
from bus.console.bus_view import BusView
from bus.console.pages.actions import at_once
from bus.console.pages.reactors import report_woken
from bus.console.views import Download, View
from bus.model.keys import ObjectKey
from bus.model.sources import Relay
from bus.store.journal import ENTRIES_KEPT


async def search(bus: BusView, query: Query) -> View:
    found_from = functools.partial(
        bus.objects.search,
        query.get("q") or "",
        kind=query.get("kind") or "",
        namespace=query.get("namespace") or "",
        limit=PAGE_SIZE,
    )
    found = await found_from(offset=(query.page - 1) * PAGE_SIZE)
    if (paging := Paging.of(query, found.total)).page != query.page:
        found = await found_from(offset=paging.start)
    return View("objects.html", found=found, paging=paging, filters=query.only("q", "kind", "namespace"))


async def show(bus: BusView, query: Query) -> View:
    kind, path = query.required("kind"), query.required("name")
    target, past = (
        await find_target(bus.store, kind, path),
        await history.object_history(bus.store, kind, path),
    )
    planned = await bus.plans.find(PlanFilter(None, target.namespace, target.kind.name, target.name))
    routes = [
        (each.name, route)
        for each in await declarations(bus.store)
        for route in each.routes
        if is_about(route, target)
    ]
    gone = {each.uid for each in past.decisions} - {each.uid for each in past.decisions if not each.gone}
    woken = {(name, route.handler) for name, route in routes if route.source.changes_of}
    return View(
        "object.html",
        past=past,
        entries_kept=ENTRIES_KEPT,
        # A replica that is stopped has not yet dropped what it planned for a deleted object.
        planned=[
            each.entry
            for each in await bus.plans.whole(planned.writes[:PAGE_SIZE])
            if ObjectKey.parse(each.key.tail).uid not in gone
        ],
        can_trigger={each.dry_run for each in past.decisions if (each.reactor, each.handler) in woken},
        relays={(name, route.handler) for name, route in routes if isinstance(route.source, Relay)},
        which=query.only("kind", "name"),
    )


async def trigger(bus: BusView, query: Query) -> str:
    kind, path = query.required("kind"), query.required("name")

    async def work(action: Action) -> str:
        woken = await control.trigger(
            bus.store, kind, path, query.get("reactor"), of_dry_run=query.of_dry_run
        )
        return await report_woken(bus, action, woken)

    back = query.back(url("/object", kind=kind, name=path))
    return await at_once(bus, Action(title=f"Trigger {path}", back=back, work=work))


async def download(bus: BusView, query: Query) -> Download:
    """A form and not a link, since a replica runs the handler for it."""
    target = await find_target(bus.store, query.required("kind"), query.required("name"))
    found = await capture.of_target(
        bus.store,
        target,
        reactor=query.get("reactor"),
        handler=query.get("handler"),
        uid=query.get("uid"),
        of_dry_run=query.of_dry_run,
    )
    return Download.of_capture(f"{target.kind.name}-{target.name}", await capture.as_file(found))
