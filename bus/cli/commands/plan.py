"""`kubereactor plan`, `approve` and `deny`."""

import contextlib
import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from bus.cli.options import WhichInstance, seconds_in
from bus.cli.output import Format, Output, confirm, json_array, say, say_table
from bus.cli.progress import progress
from bus.model.errors import UserError
from bus.model.text import counted, one_line, title

if TYPE_CHECKING:
    from bus.admin.plans.plan import PlanEntry, PlanFilter, PlanTotals
    from bus.store.streams import Store

Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="As `plan` shows them.")]
OfReactor = Annotated[str | None, typer.Option("--reactor", help="Only writes of this reactor.")]
InNamespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Only writes in this namespace.")]
OfKind = Annotated[str | None, typer.Option("--kind", help="Only writes to this kind.")]
OfName = Annotated[str | None, typer.Option("--name", help="Only writes to objects of this name.")]
OfVerb = Annotated[str | None, typer.Option("--verb", help="Only this verb, such as delete.")]
Every = Annotated[bool, typer.Option("--all", help="Every write that has no answer.")]
Yes = Annotated[
    bool, typer.Option("--yes", "-y", help="Do not ask about a filter, or about lifting a denial.")
]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who answers. The default is user@host.")]


def plan(
    reactor: Annotated[
        str | None,
        typer.Argument(metavar="[REACTOR|FILE.py]", help="A name, or a candidate: file.py or module:attr."),
    ] = None,
    namespace: InNamespace = None,
    kind: OfKind = None,
    name: OfName = None,
    verb: OfVerb = None,
    state: Annotated[str | None, typer.Option(help="Only planned, waiting, approved or denied ones.")] = None,
    destructive: Annotated[bool, typer.Option("--destructive", help="Only destructive writes.")] = False,
    summary: Annotated[bool, typer.Option("--summary", help="Only the totals.")] = False,
    output: Output = Format.text,
) -> None:
    """List what dry runs would write, and what waits for approval.

    Given a candidate, run it once over the cluster and show where it differs from the running version.
    """
    from bus.admin.lookup import on_the_bus
    from bus.admin.plans import plan as plans

    if state and state not in tuple(plans.WriteState):
        raise UserError(f"--state {state}: expected one of {', '.join(plans.WriteState)}")
    if summary and output is Format.json:
        raise UserError("--summary is for people; for a program, count the entries")
    if reactor and (reactor.endswith(".py") or ":" in reactor):
        from bus.cli import candidate

        if state:
            raise UserError("--state is for stored plans: a candidate's writes have none")
        only = plans.PlanFilter(None, namespace, kind, name, verb, destructive)
        raise typer.Exit(
            1 if candidate.compare(reactor, only, summary=summary, output=output).uncompared else 0
        )
    states = frozenset([plans.WriteState(state)] if state else ())
    wanted = plans.PlanFilter(reactor, namespace, kind, name, verb, destructive, states)
    totals = plans.PlanTotals()

    async def show(store: "Store") -> None:
        with json_array() if output is Format.json else contextlib.nullcontext() as add:
            last = None
            async for key, entry, _ in plans.entries(store, wanted, totals):
                if add:
                    add(entry)
                elif not summary:
                    _say_entry(entry, is_first=key != last)
                last = key

    on_the_bus(show)
    if output is Format.text and totals.writes:
        if not summary:
            say()
        _say_totals(totals)
    elif output is Format.text:
        say("nothing is planned or waiting" + (" that passes the filter" if wanted.narrows else ""))
    if totals.left_out:
        more = counted(totals.left_out, "more is", "more are")
        say(f"{more} not listed, since one run's plan must fit a message", err=True)


def _say_entry(entry: "PlanEntry", *, is_first: bool) -> None:
    if is_first:
        stale = " (it is not running, so this may be out of date)" * entry.stopped
        say(one_line(f"{title(entry.reactor, entry.dry_run)}: {entry.object}{stale}"))
        if entry.dry_run and entry.explanation:
            say(textwrap.indent(entry.explanation, "  "))
    reason = f": {entry.reason}" if entry.reason else ""
    giver = f" (by {entry.answered_by})" if entry.answered_by else ""
    mark = "!" if entry.destructive else " "
    say(one_line(f"  {entry.id}  {entry.state:8}  {mark} {entry.title}{reason}{giver}"))
    for line in entry.diff.splitlines():
        say(f"      {line}")
    if entry.caveat:
        say(one_line(f"      {entry.caveat}"))


def _say_totals(totals: "PlanTotals") -> None:
    rows = sorted(totals.writes.items())
    say_table(
        ("REACTOR", "STATE", "VERB", "KIND", "COUNT"),
        (
            (reactor, state, f"! {verb}" if destructive else verb, kind, count)
            for (reactor, state, verb, kind, destructive), count in rows
        ),
    )
    destructive = sum(count for (*_, is_destructive), count in rows if is_destructive)
    say(f"{_writes(totals.writes.total())}, {destructive} destructive (!)")


def approve(
    ids: Ids = None,
    reactor: OfReactor = None,
    namespace: InNamespace = None,
    kind: OfKind = None,
    name: OfName = None,
    verb: OfVerb = None,
    every: Every = False,
    yes: Yes = False,
    by: By = None,
    of_dry_run: WhichInstance = None,
    lasts: Annotated[str, typer.Option("--for", metavar="DURATION", help="When it expires.")] = "24h",
) -> None:
    """Let destructive writes go ahead: each once, and only if the reactor still wants it."""
    from bus.admin.plans.plan import PlanFilter

    wanted = PlanFilter(reactor, namespace, kind, name, verb, of_dry_run=of_dry_run)
    _answer(ids or [], wanted, every, yes, by, seconds_in("--for", lasts))


def deny(
    ids: Ids = None,
    reactor: OfReactor = None,
    namespace: InNamespace = None,
    kind: OfKind = None,
    name: OfName = None,
    verb: OfVerb = None,
    every: Every = False,
    yes: Yes = False,
    by: By = None,
    of_dry_run: WhichInstance = None,
) -> None:
    """Keep destructive writes from being made, also once the reactor is armed."""
    from bus.admin.plans.plan import PlanFilter

    wanted = PlanFilter(reactor, namespace, kind, name, verb, of_dry_run=of_dry_run)
    _answer(ids or [], wanted, every, yes, by, None)


def _answer(
    ids: list[str], wanted: "PlanFilter", every: bool, yes: bool, by: str | None, lasts: float | None
) -> None:
    """`lasts` is None for a denial."""
    from bus.admin import instances
    from bus.admin.lookup import on_the_bus
    from bus.admin.plans import approvals
    from bus.admin.plans.plan import PlanTotals, WriteState

    if not (ids or every or wanted.narrows):
        raise UserError("say which writes: ids, a filter such as --reactor, or --all")
    if lasts is not None:
        approvals.require_duration(lasts)
    chosen = on_the_bus(lambda store: approvals.choose(store, ids, wanted))
    if not chosen:
        say("no write that passes the filter is without an answer", err=True)
        raise typer.Exit(1)
    if not ids and lasts is not None:
        # Someone who has read a dry run's plan must not release the writes that wait in the armed reactor.
        instances.require_one_each({(entry.reactor, entry.dry_run) for _, entry, _ in chosen})
    if not ids and not yes:
        totals = PlanTotals()
        for each in chosen:
            totals.add(each.entry)
        _say_totals(totals)
        confirm(f"{'Deny' if lasts is None else 'Approve'} {_writes(len(chosen))}?")
    for _, entry, _ in chosen if lasts is not None and not yes else ():
        # The denial may have come after the plan was printed.
        if entry.state == WriteState.DENIED:
            confirm(f"{entry.answered_by} has denied write {entry.id}. Approve it all the same?")

    async def give(store: "Store") -> list[approvals.LeftOut]:
        with progress("answering") as report:
            left_out = await approvals.answer(
                store,
                chosen,
                approved=lasts is not None,
                by=approvals.giver(by),
                lasts=lasts or approvals.LASTS,
                on_progress=report,
            )
        for entry, cause in left_out:
            say(one_line(f"{entry.id}, {entry.title}: {cause}"), err=True)
        say(f"{'denied' if lasts is None else 'approved'} {_writes(len(chosen) - len(left_out))}")
        for line in await approvals.outlook(store, chosen, left_out) if lasts is not None else ():
            say(line)
        return left_out

    raise typer.Exit(1 if on_the_bus(give) else 0)


def _writes(count: int) -> str:
    return counted(count, "write")
