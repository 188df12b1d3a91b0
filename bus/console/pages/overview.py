"""The verdict, its causes, and the flow."""

import time

from bus.admin.health.rates import FAILURES_KEPT
from bus.admin.health.status import Finding, Sort
from bus.console import charts
from bus.console.addresses import Paging, Query, url, which_instance
from bus.console.bus_view import BusView
from bus.console.flow import flow_of
from bus.console.views import View

_WATCHES_ON_A_PAGE = 20


async def show(bus: BusView, query: Query) -> View:
    sample, now = await bus.sampler.current(), time.time()
    troubled = {each.watch for each in sample.status.findings}
    watches = sorted(sample.status.watches, key=lambda each: each.id not in troubled)
    paging = Paging.of(query, len(watches), _WATCHES_ON_A_PAGE)
    return View(
        "overview.html",
        sample=sample,
        flow=flow_of(sample, bus.sampler, now),
        span=charts.span_of(bus.sampler, now),
        watches=watches[paging.start : paging.end],
        troubled=troubled,
        paging=paging,
        remedy=remedy,
    )


async def show_failures(bus: BusView, query: Query) -> View:
    failures = await bus.sampler.rates.failures()
    paging = Paging.of(query, len(failures))
    return View(
        "failures.html", failures=failures[paging.start : paging.end], paging=paging, kept=FAILURES_KEPT
    )


def remedy(finding: Finding) -> tuple[str, str]:
    """Where to go about a finding, and what that link says."""
    if not finding.reactor:
        return url("/") + "#watches", "See watches"
    reactor = url("/reactors", finding.reactor)
    letters = url("/dead", reactor=finding.reactor, of=which_instance(finding.dry_run))
    return {
        Sort.DEAD_LETTERS: (letters, "See dead letters"),
        Sort.APPROVAL: (url("/plan", reactor=finding.reactor, state="waiting"), "Review the plan"),
        Sort.BLOCKED: (f"{reactor}?state=blocked#work", "See blocked work"),
        Sort.BEHIND: (f"{reactor}?state=due#work", "See due work"),
    }.get(finding.sort, (reactor, "Open the reactor"))
