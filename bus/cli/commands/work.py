"""`kubereactor work`: what is running, blocked, due or asleep."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from bus.cli.options import OnlyNamespace
from bus.cli.output import Format, Output, say, say_json, say_table
from bus.model.errors import UserError
from bus.model.text import clip, object_title, seconds_of, span_of_time, title

if TYPE_CHECKING:
    from bus.admin.health.work import WorkPage, WorkRow

_STATES = "running, blocked, approval, due, sleeping or denied"


def work(
    reactor: Annotated[str | None, typer.Option(help="Only that of this reactor.")] = None,
    states: Annotated[
        list[str] | None, typer.Option("--state", help=f"One of {_STATES}. May be repeated.")
    ] = None,
    namespace: OnlyNamespace = None,
    limit: Annotated[int, typer.Option(min=1, max=2000, help="Show at most this many.")] = 50,
    offset: Annotated[int, typer.Option(min=0, help="Leave out this many at the start.")] = 0,
    output: Output = Format.text,
) -> None:
    """List the work that is running, blocked, due or asleep."""
    from bus.admin.health.work import WorkReader
    from bus.admin.lookup import on_the_bus
    from bus.store.backlog import WorkState

    try:
        wanted = [WorkState(each) for each in states or ()]
    except ValueError as error:
        raise UserError(f"--state takes {_STATES}") from error
    page = on_the_bus(
        lambda store: WorkReader(store).page(
            reactor=reactor, states=wanted, namespace=namespace, offset=offset, limit=limit
        )
    )
    if output is Format.json:
        say_json(page)
    else:
        say_work(page, f"--offset {offset + limit}", offset)


def say_work(page: "WorkPage", way_to_more: str, offset: int = 0) -> None:
    say("work: " + (", ".join(f"{count} {state}" for state, count in page.counts.items() if count) or "none"))
    if page.work:
        rows = (
            (
                each.state,
                _time(each),
                title(each.reactor, each.dry_run),
                object_title(each.kind, each.namespace, each.name),
                f"on {each.holder}" if each.holder else clip(each.explanation, 300) or "-",
            )
            for each in page.work
        )
        say_table(("STATE", "TIME", "REACTOR", "OBJECT", "DETAIL"), rows, wrap=True)
    if (more := page.total - offset - len(page.work)) > 0:
        say(f"{more} more: {way_to_more}")


def _time(work: "WorkRow") -> str:
    if work.state == "sleeping" and work.due:
        return f"in {span_of_time(seconds_of(work.due) - time.time())}"
    return span_of_time(work.age)
