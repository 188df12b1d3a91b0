"""`kubereactor status`: whether it all works."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from bus.cli.output import Format, Output, say, say_json, say_table
from bus.model.errors import Unavailable
from bus.model.text import one_line, span_of_time

if TYPE_CHECKING:
    from bus.admin.status import Planned, Status
    from bus.store.streams import Store


def register(app: typer.Typer) -> None:
    app.command()(status)


def status(
    watch: Annotated[bool, typer.Option("--watch", help="Keep showing it until Ctrl-C.")] = False,
    plan: Annotated[bool, typer.Option("--plan", help="Total what the dry runs would do.")] = False,
    output: Output = Format.text,
) -> None:
    """Show each watch and reactor. Exits 1 if something is unhealthy."""
    import asyncio

    from bus.admin import status as queries
    from bus.admin.lookup import on_the_bus

    async def show(store: "Store", reader: queries.StatusReader) -> bool:
        found = await queries.plan(store) if plan else await reader.status()
        if watch and output is Format.text:
            typer.echo("\x1b[H\x1b[2J" if sys.stdout.isatty() else "\n", nl=False)
        if output is Format.json:
            say_json(found)
        elif isinstance(found, list):
            _say_plan(found)
        else:
            _say_status(found)
        return isinstance(found, list) or found.healthy

    async def show_as_asked(store: "Store") -> bool:
        reader = queries.StatusReader(store)
        healthy = await show(store, reader)
        while watch:
            await asyncio.sleep(1)
            try:
                await show(store, reader)
            except Unavailable as error:
                say(one_line(str(error)), err=True)
                reader = queries.StatusReader(store)
        return healthy

    raise typer.Exit(0 if on_the_bus(show_as_asked) else 1)


def _say_plan(planned: "list[Planned]") -> None:
    if planned:
        rows = ((each.reactor, each.verb, each.namespace or "-", each.count) for each in planned)
        say_table(("REACTOR", "VERB", "NAMESPACE", "COUNT"), rows)
    else:
        say("no dry run would write anything")


def _say_status(found: "Status") -> None:
    from bus.admin.lookup import title

    say(one_line(f"bridges: {found.bridges}, leading: {found.leader or 'none'}") + "\n")
    say_table(
        ("WATCH", "NAMESPACE", "SELECTOR", "STATE", "HEARD", "RELISTS", "REASON"),
        (
            (
                f"{each.kind} {each.api_version}",
                each.namespace or "*",
                ",".join(filter(None, (each.labels, each.fields))) or "-",
                each.state,
                "-" if each.age is None else f"{span_of_time(each.age)} ago",
                each.relists,
                each.reason[:80],
            )
            for each in found.watches
        ),
    )
    say()
    say_table(
        ("REACTOR", "STATE", "REPLICAS", "BACKLOG", "OLDEST", "TIMERS", "BLOCKED", "DEAD"),
        (
            (
                title(each.name, each.dry_run),
                each.state,
                each.replicas,
                each.backlog,
                span_of_time(each.oldest_waiting) if each.backlog else "-",
                each.timers,
                each.blocked,
                each.dead_letters,
            )
            for each in found.reactors
        ),
    )
    for each in found.reactors:
        if each.finalizing:
            say(f"{each.name}: {each.finalizing} deleted objects wait for its finalizer")
    say("\nhealthy" if found.healthy else "\nunhealthy:")
    for problem in found.problems:
        say(one_line(f"  {problem}"))
