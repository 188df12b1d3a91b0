"""Dead letters by cause, the letters of a cause, one letter, and replaying or purging them."""

import json
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from bus.admin import instances
from bus.admin.failures import dead_letters
from bus.admin.failures.dead_letters import Letter
from bus.admin.failures.replay import Replay
from bus.admin.lookup import declarations, trace_url
from bus.admin.trials import capture
from bus.console.actions import EXAMPLES, Action, Figure, Listing
from bus.console.addresses import Paging, Query, url
from bus.console.bus_view import BusView
from bus.console.pages.actions import ask_first, reach
from bus.console.trouble import Trouble
from bus.console.views import Download, View
from bus.model.errors import UserError
from bus.model.text import counted, object_title, title

_FILTERS = ("reactor", "of", "object", "cause")
_PATIENCE = 10.0


async def _letters(bus: BusView, query: Query) -> list[Letter]:
    """A cause or id that has gone is no error here: that is how a replay ends."""
    found = await bus.letters.find(reactor=query.get("reactor"), path=query.get("object"))
    found = [each for each in found if query.of_dry_run in (None, each.summary.dry_run)]
    cause, letter_id = query.get("cause"), query.get("id")
    return [each for each in found if cause in (None, each.cause_id) and letter_id in (None, each.id)]


async def show_all(bus: BusView, query: Query) -> View:
    letters = await _letters(bus, query)
    groups, lists_letters = dead_letters.by_cause(letters), bool(query.only("cause", "object"))
    rows = letters[::-1] if lists_letters else groups
    paging = Paging.of(query, len(rows))
    declared = {each.name for each in await declarations(bus.store)}
    return View(
        "dead_letters.html",
        count=len(letters),
        lists_letters=lists_letters,
        cause=groups[0] if groups and query.get("cause") else None,
        rows=rows[paging.start : paging.end],
        paging=paging,
        filters=query.only(*_FILTERS),
        reactors=sorted(declared | {each.reactor for each in groups}),
    )


async def show(bus: BusView, query: Query) -> View:
    found = await _letters(bus, query)
    if not (whole := [each async for each in dead_letters.whole(bus.store, [each.key for each in found])]):
        advice = "Its handler has succeeded since, or it was purged."
        raise Trouble(HTTPStatus.OK, "This dead letter is gone", advice)
    letter = whole[0]
    return View(
        "dead_letter.html",
        letter=letter,
        id=found[0].id,
        cause_id=found[0].cause_id,
        event=letter.event
        if isinstance(letter.event, str)
        else json.dumps(letter.event, indent=2, ensure_ascii=False),
        trace_url=trace_url(bus.store.settings, letter.trace_id),
    )


async def download(bus: BusView, query: Query) -> Download:
    found = await capture.of_letter(bus.store, letter_id := query.required("id"))
    return Download.of_capture(f"letter-{letter_id}", await capture.as_file(found))


async def replay(bus: BusView, query: Query) -> str:
    async def work(letters: list[Letter], action: Action) -> str:
        job = Replay(bus.store, letters)

        async def figures() -> list[Figure]:
            result = await job.result()
            return [
                Figure("Succeeded", result.succeeded, "good"),
                Figure("Failed again", result.failed, "bad"),
                Figure("Still waiting", result.waiting),
            ]

        sent = await job.send(action.report)
        action.figures = figures
        if job.orphans:
            action.warnings.append(f"Left out {len(job.orphans):,} whose handler is gone: purge those")
        action.warnings += await job.delays()
        await job.wait(_PATIENCE, action.report)
        return f"Asked for the replay of {counted(sent, 'dead letter')}."

    consequence = "Each handler tries again, on its object's current state. A success clears the letter."
    return await _ask(bus, query, "Replay", consequence, work)


async def purge(bus: BusView, query: Query) -> str:
    async def work(letters: list[Letter], action: Action) -> str:
        if running := await bus.letters.purge(letters, action.report):
            action.warnings.append(dead_letters.of_running(running))
        return f"Purged {counted(len(letters), 'dead letter')}."

    consequence = "They are removed without being handled. This cannot be undone."
    return await _ask(bus, query, "Purge", consequence, work)


async def _ask(
    bus: BusView,
    query: Query,
    verb: str,
    consequence: str,
    deed: Callable[[list[Letter], Action], Awaitable[str]],
) -> str:
    if not (chosen := await _letters(bus, query)):
        raise UserError("no dead letters that pass this filter are left")
    if query.only("reactor", "object"):
        owners = {(each.summary.reactor, each.summary.dry_run) for each in chosen}
        instances.require_one_each(owners, "the filter Instance")

    async def work(action: Action) -> str:
        # A later failure on the same object has the same key, but is not the letter that was shown.
        shown = {(each.key, each.sequence) for each in chosen}
        same = [each for each in await bus.letters.find() if (each.key, each.sequence) in shown]
        if others := len(chosen) - len(same):
            action.warnings.append(f"Left out {others:,} that went or failed anew meanwhile")
        return await deed(same, action)

    action = Action(
        title=f"{verb} {counted(len(chosen), 'dead letter')}",
        consequence=consequence,
        is_dangerous=verb == "Purge",
        facts={}
        if query.get("id")
        else reach(query.only(*_FILTERS), (each.summary.namespace for each in chosen)),
        tables=[_table(chosen)],
        size=len(chosen),
        back=query.back(url("/dead", **query.only(*_FILTERS))),
        work=work,
    )
    return ask_first(bus, action)


def _table(chosen: list[Letter]) -> Listing:
    if len(chosen) <= EXAMPLES:
        letters = [
            (title(its.reactor, its.dry_run), object_title(its.kind, its.namespace, its.name), its.cause)
            for its in (each.summary for each in chosen)
        ]
        return Listing("Letters", ("Reactor", "Object", "Cause"), letters)
    groups = dead_letters.by_cause(chosen)
    return Listing(
        "By cause" if len(groups) <= EXAMPLES else f"The {EXAMPLES} largest of {len(groups):,} causes",
        ("Reactor", "Latest cause", "Letters"),
        [(title(each.reactor, each.dry_run), each.cause, each.count) for each in groups[:EXAMPLES]],
    )
