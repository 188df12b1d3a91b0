"""Planned and waiting writes, and answering them."""

import itertools
from collections.abc import Iterator
from http import HTTPStatus

from bus.admin import instances
from bus.admin.lookup import declarations
from bus.admin.plans import approvals
from bus.admin.plans.approvals import LeftOut
from bus.admin.plans.plan import Chosen, PlanEntry, PlanFilter, PlanTotals, WriteState
from bus.console.actions import EXAMPLES, Action, Listing
from bus.console.addresses import Paging, Query, url
from bus.console.bus_view import BusView
from bus.console.pages.actions import ask_first, reach
from bus.console.trouble import Trouble
from bus.console.views import View
from bus.model.errors import UserError
from bus.model.text import counted

_FILTERS = ("reactor", "namespace", "kind", "name", "verb", "destructive", "state")


def _filter_of(query: Query) -> PlanFilter:
    state = query.choice("state", WriteState)
    return PlanFilter(
        reactor=query.get("reactor"),
        namespace=query.get("namespace"),
        kind=query.get("kind"),
        name=query.get("name"),
        verb=query.get("verb"),
        destructive=query.flag("destructive"),
        states=frozenset([WriteState(state)] if state else ()),
    )


def _needs_an_answer(write: Chosen) -> bool:
    return write.entry.destructive and write.entry.answered_by is None


async def show(bus: BusView, query: Query) -> View:
    writes, totals = await bus.plans.find(_filter_of(query))
    paging = Paging.of(query, len(writes))
    shown = await bus.plans.whole(writes[paging.start : paging.end])
    return View(
        "plan.html",
        groups=[
            [each.entry for each in group] for _, group in itertools.groupby(shown, lambda each: each.key)
        ],
        totals=sorted(totals.writes.items()),
        left_out=totals.left_out,
        unanswered=sum(map(_needs_an_answer, writes)),
        paging=paging,
        filters=query.only(*_FILTERS),
        reactors=sorted({each.name for each in await declarations(bus.store)}),
        states=list(WriteState),
    )


async def answer(bus: BusView, query: Query, *, approved: bool) -> str:
    """As `approvals.choose`: a filter takes the writes that have no answer, and an id can change one."""
    facts, filters = {}, query.only(*_FILTERS)
    if query.get("id"):
        chosen = [await _of_row(bus, query, approved=approved)]
    elif chosen := list(filter(_needs_an_answer, (await bus.plans.find(_filter_of(query))).writes)):
        facts = reach(filters, (each.entry.namespace for each in chosen))
    else:
        raise UserError("no write that passes this filter is without an answer")
    if approved:
        owners = {(entry.reactor, entry.dry_run) for _, entry, _ in chosen}
        instances.require_one_each(owners, "the state filter")

    async def work(action: Action) -> str:
        by = f"{approvals.giver()} in the console"
        left_out = await approvals.answer(
            bus.store, chosen, approved=approved, by=by, on_progress=action.report
        )
        action.warnings += _by_cause(left_out, "approved" if approved else "denied")
        if approved:
            action.warnings += await approvals.outlook(bus.store, chosen, left_out)
        return f"{'Approved' if approved else 'Denied'} {counted(len(chosen) - len(left_out), 'write')}."

    action = Action(
        title=f"{'Approve' if approved else 'Deny'} {counted(len(chosen), 'write')}",
        consequence=_consequence([each.entry for each in chosen], approved=approved),
        is_dangerous=approved,
        facts=facts,
        tables=[_totals(chosen)] * (len(chosen) > EXAMPLES),
        writes=[each.entry for each in await bus.plans.whole(chosen[:EXAMPLES])],
        size=len(chosen),
        back=query.back(url("/plan", **filters)),
        work=work,
    )
    return ask_first(bus, action)


async def _of_row(bus: BusView, query: Query, *, approved: bool) -> Chosen:
    """`seen` is the state that the row showed, which a page that is a moment old may have wrong."""
    writes = (await bus.plans.find(PlanFilter(destructive=True))).writes
    if not (found := next((each for each in writes if each.entry.id == query.get("id")), None)):
        advice = "It has been made, or its reactor no longer wants it. The page of its object says which."
        raise Trouble(HTTPStatus.GONE, "Too late: this write no longer waits", advice)
    entry = found.entry
    if approved and entry.answered_by and entry.state != query.get("seen"):
        advice = "Nothing was changed. The plan now shows that answer, and lets you change it."
        raise Trouble(
            HTTPStatus.CONFLICT, f"{entry.answered_by} has {entry.state} this write meanwhile", advice
        )
    return found


def _consequence(entries: list[PlanEntry], *, approved: bool) -> str:
    if not approved:
        return "A denied write is not made until someone approves it, even once its reactor is armed."
    text = "Each is made once, and only if its reactor still wants it. An approval lasts a day."
    if entries[0].state == WriteState.DENIED:
        text = f"This overrules {entries[0].answered_by}, who denied it. {text}"
    if ahead := sum(each.dry_run for each in entries):
        text += f" Those of a dry run ({ahead:,}) are made once it runs with `--require-approval`."
    return text


def _totals(chosen: list[Chosen]) -> Listing:
    totals = PlanTotals()
    for each in chosen:
        totals.add(each.entry)
    rows = [(*group[:4], count) for group, count in sorted(totals.writes.items())]
    return Listing("In all", ("Reactor", "State", "Verb", "Kind", "Writes"), rows)


def _by_cause(left_out: list[LeftOut], verdict: str) -> Iterator[str]:
    titles: dict[str, list[str]] = {}
    for entry, cause in left_out:
        titles.setdefault(cause, []).append(entry.title)
    for cause, each in titles.items():
        more = f" and {len(each) - EXAMPLES:,} more" * (len(each) > EXAMPLES)
        yield f"Not {verdict}: {', '.join(each[:EXAMPLES])}{more}: {cause}"
