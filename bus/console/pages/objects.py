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
from bus.console.pages.reactors import woken_text
from bus.console.views import Download, View
from bus.model.sources import Relay


async def search(bus: BusView, query: Query) -> View:
    found_from = functools.partial(
        bus.objects.search,
        (query.get("q") or "").strip(),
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
    woken = {(name, route.handler) for name, route in routes if route.source.changes_of}
    return View(
        "object.html",
        past=past,
        target=target,
        planned=[each.entry for each in await bus.plans.whole(planned.writes[:PAGE_SIZE])],
        can_trigger={each.dry_run for each in past.decisions if (each.reactor, each.handler) in woken},
        relays={(name, route.handler) for name, route in routes if isinstance(route.source, Relay)},
        which=query.only("kind", "name"),
    )


async def trigger(bus: BusView, query: Query) -> str:
    kind, path = query.required("kind"), query.required("name")

    async def work(_: Action) -> str:
        reactor, of_dry_run = query.get("reactor"), query.of_dry_run
        return woken_text(await control.trigger(bus.store, kind, path, reactor, of_dry_run=of_dry_run))

    back = url("/object", kind=kind, name=path)
    return await at_once(bus, Action(title=f"Trigger {path}", back=back, work=work))


async def download(bus: BusView, query: Query) -> Download:
    """A form and not a link, since a replica runs the handler for it."""
    target = await find_target(bus.store, query.required("kind"), query.required("name"))
    data = await capture.capture(
        bus.store, target, reactor=query.get("reactor"), handler=query.get("handler")
    )
    return Download.of_capture(f"{target.kind.name}-{target.name}", data)
