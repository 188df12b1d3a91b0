"""Planned and waiting writes, and answering them."""

import itertools

from bus.admin import instances
from bus.admin.lookup import declarations, object_title
from bus.admin.plans import approvals
from bus.admin.plans.plan import Chosen, PlanFilter, PlanTotals, WriteState
from bus.console.actions import EXAMPLES, Action, Listing
from bus.console.addresses import Paging, Query, url
from bus.console.bus_view import BusView
from bus.console.pages.actions import ask_first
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


async def approve(bus: BusView, query: Query) -> str:
    return await _ask(bus, query, approved=True)


async def deny(bus: BusView, query: Query) -> str:
    return await _ask(bus, query, approved=False)


async def _ask(bus: BusView, query: Query, *, approved: bool) -> str:
    """As `approvals.choose`: a filter takes the writes that have no answer, and an id can change one."""
    if write_id := query.get("id"):
        writes = (await bus.plans.find(PlanFilter(destructive=True))).writes
        chosen = [each for each in writes if each.entry.id == write_id]
    else:
        chosen = list(filter(_needs_an_answer, (await bus.plans.find(_filter_of(query))).writes))
    if not chosen:
        raise UserError("no such write needs an answer: it was answered, made, changed or given up meanwhile")

    if approved and not write_id:
        instances.require_one_owner_each([each.entry for each in chosen], "the state filter")

    async def work(action: Action) -> str:
        return await _answer(bus, chosen, action, approved=approved)

    if approved:
        consequence = "Each is made once, and only if its reactor still wants it. An approval lasts a day."
        if ahead := sum(each.entry.dry_run for each in chosen):
            consequence += f" Those of a dry run ({ahead:,}) are made once it runs with `--require-approval`."
    else:
        consequence = "A denied write is not made until someone approves it, even once its reactor is armed."
    action = Action(
        title=f"{'Approve' if approved else 'Deny'} {counted(len(chosen), 'write')}",
        consequence=consequence,
        is_dangerous=approved,
        tables=_tables(chosen, await bus.plans.whole(chosen[:EXAMPLES])),
        size=len(chosen),
        back=url("/plan", **query.only(*_FILTERS)),
        work=work,
    )
    return ask_first(bus, action)


def _tables(chosen: list[Chosen], examples: list[Chosen]) -> list[Listing]:
    totals = PlanTotals()
    for each in chosen:
        totals.add(each.entry)
    listed = Listing(
        "Writes" if len(chosen) <= EXAMPLES else f"The first {len(examples)}",
        ("Reactor", "Write", "Reason"),
        [
            (its.reactor, f"{its.verb} {object_title(its.kind, its.namespace, its.name)}", its.reason)
            for _, its, _ in examples
        ],
    )
    rows = [(*group[:4], count) for group, count in sorted(totals.writes.items())]
    summed = Listing("In all", ("Reactor", "State", "Verb", "Kind", "Writes"), rows)
    return [listed] if len(chosen) == len(examples) else [summed, listed]


async def _answer(bus: BusView, chosen: list[Chosen], action: Action, *, approved: bool) -> str:
    # Somebody else's answer that came after the confirmation stands.
    answered = {
        its.id: (its.state, its.answered_by)
        for _, its, _ in (await bus.plans.find(PlanFilter())).writes
        if its.answered_by is not None
    }
    unchanged = [
        each
        for each in chosen
        if answered.get(each.entry.id) in (None, (each.entry.state, each.entry.answered_by))
    ]
    by = f"{approvals.giver()} in the console"
    gone = await approvals.answer(bus.store, unchanged, approved=approved, by=by, on_progress=action.report)
    result = f"{'Approved' if approved else 'Denied'} {counted(len(unchanged) - len(gone), 'write')}."
    if gone:
        result += f" Left out {len(gone):,} that the reactor no longer wants."
    if others := len(chosen) - len(unchanged):
        result += f" Left out {others:,} that got another answer meanwhile."
    return result
