"""The list of reactors, one reactor in detail, and steering it."""

import functools
import time
from collections.abc import Mapping

from bus.admin import instances
from bus.admin.health import schedules
from bus.admin.health.profile import profiles
from bus.admin.health.status import Sort
from bus.admin.plans import approvals
from bus.admin.plans.plan import PlanFilter, WriteState
from bus.admin.spellings import Kind
from bus.admin.steering import control
from bus.console import charts
from bus.console.actions import Action
from bus.console.addresses import Paging, Query, url
from bus.console.bus_view import BusView
from bus.console.pages.actions import ask_first, at_once
from bus.console.pages.overview import remedy
from bus.console.views import View
from bus.model.keys import instance_name
from bus.model.kinds import group_of
from bus.model.text import counted, title
from bus.store.backlog import WorkState

_WORK_ON_A_PAGE = 25


async def show_all(bus: BusView, query: Query) -> View:
    return View("reactors.html", sample=await bus.sampler.current())


async def show(bus: BusView, query: Query) -> View:
    name, state = query.required("reactor"), query.choice("state", WorkState)
    sample, now = await bus.sampler.current(), time.time()
    declared = {each.dry_run: each for each in await profiles(bus.store, name)}
    work_from = functools.partial(
        bus.work.page,
        reactor=name,
        states=[WorkState(state)] if state else [],
        namespace=query.get("namespace"),
        limit=_WORK_ON_A_PAGE,
    )
    work = await work_from(offset=(query.page - 1) * _WORK_ON_A_PAGE)
    if (paging := Paging.of(query, work.total, _WORK_ON_A_PAGE)).page != query.page:
        work = await work_from(offset=paging.start)
    status, span, history = sample.status, charts.span_of(bus.sampler, now), bus.sampler.history
    watches = {watch.id for each in sample.declarations if each.name == name for watch in each.watches}
    problems = [
        each
        for each in status.findings
        if each.reactor == name or each.watch in watches or each.sort == Sort.BRIDGE
    ]
    return View(
        "reactor.html",
        sample=sample,
        name=name,
        instances=[
            (
                each,
                declared[each.dry_run],
                charts.charts_of(history.get(instance_name(name, each.dry_run), ()), each.backlog, now, span),
            )
            for each in status.reactors
            if each.name == name and each.dry_run in declared
        ],
        span=span,
        problems=problems,
        notes=[each for each in status.notes if each.reactor == name],
        remedy=remedy,
        has_reached_ceiling=any(each.sort == Sort.CEILING for each in problems),
        schedules=[each for each in status.schedules if each.reactor == name],
        kinds={
            Kind(group_of(watch.api_version), watch.kind).spelling: watch.kind
            for each in sample.declarations
            if each.name == name
            for route in each.routes
            if (watch := route.source.changes_of)
        },
        work=work,
        paging=paging,
    )


async def set_paused(bus: BusView, query: Query, *, paused: bool) -> str:
    name, of_dry_run = query.required("reactor"), query.of_dry_run
    who = title(name, bool(of_dry_run))

    async def work(action: Action) -> str:
        await control.set_paused(bus.store, name, paused, of_dry_run)
        action.warnings += [] if paused else await instances.delays(bus.store, [who])
        await bus.sampler.take()
        return f"{who} is paused. Its events wait." if paused else f"{who} is resumed."

    heading = f"{'Pause' if paused else 'Resume'} {who}"
    return await at_once(bus, Action(title=heading, back=query.back(url("/reactors", name)), work=work))


async def rearm(bus: BusView, query: Query) -> str:
    name = query.required("reactor")
    waiting = await bus.plans.find(PlanFilter(name, states=frozenset([WriteState.WAITING])))

    async def work(action: Action) -> str:
        released = await approvals.rearm(bus.store, name)
        action.warnings += await instances.delays(bus.store, [name])
        await bus.sampler.take()
        return f"{name} is armed again. It takes up {counted(released, 'waiting write')}, up to its ceiling."

    consequence = (
        "This starts its hour anew. Destructive writes then go ahead without approval, until it reaches its "
        f"ceiling again: those that wait now ({len(waiting.writes):,}), and any that come later."
    )
    back = query.back(url("/reactors", name))
    return ask_first(
        bus,
        Action(title=f"Arm {name} again", consequence=consequence, is_dangerous=True, back=back, work=work),
    )


async def trigger(bus: BusView, query: Query) -> str:
    name, kind, namespace = query.required("reactor"), query.get("kind"), query.get("namespace")
    dry_run = await _is_for_the_dry_run(bus, query)

    async def work(action: Action) -> str:
        woken = await control.trigger(bus.store, kind, None, name, namespace, of_dry_run=dry_run)
        return await report_woken(bus, action, woken)

    objects = f"every {kind.partition('.')[0] if kind else 'object'}{f' in {namespace}' if namespace else ''}"
    who, effect = (
        title(name, dry_run),
        "changes nothing" if dry_run else "makes the writes that it decides on",
    )
    consequence = f"{who} looks at {objects} that it watches again, and {effect}."
    return ask_first(
        bus,
        Action(
            title=f"Trigger {who}",
            consequence=consequence,
            back=query.back(url("/reactors", name)),
            work=work,
        ),
    )


async def tick(bus: BusView, query: Query) -> str:
    name, handler = query.required("reactor"), query.required("handler")
    dry_run = await _is_for_the_dry_run(bus, query)

    async def work(action: Action) -> str:
        woken = await schedules.trigger(bus.store, handler, None, name, of_dry_run=dry_run)
        return await report_woken(bus, action, woken)

    effect = "and changes nothing" if dry_run else "for real"
    consequence = (
        f"{title(name, dry_run)} runs a tick of this schedule {effect}. Its next tick stays as it is."
    )
    heading, back = f"Run {handler} now{' as a dry run' * dry_run}", query.back(url("/reactors", name))
    return ask_first(bus, Action(title=heading, consequence=consequence, back=back, work=work))


async def _is_for_the_dry_run(bus: BusView, query: Query) -> bool:
    """Settled before the confirmation, so that an instance which registers meanwhile is not reached."""
    found = await instances.meant(bus.store, query.required("reactor"), query.of_dry_run)
    instances.require_one_each({(each.name, each.dry_run) for each in found})
    return found[0].dry_run


async def report_woken(bus: BusView, action: Action, woken: Mapping[str, int]) -> str:
    action.warnings += await instances.delays(bus.store, woken) if woken else ["Nothing runs"]
    looks = [f"{reactor} has {count:,} to look at." for reactor, count in woken.items()]
    return " ".join(looks) or "No such objects are on the bus."
