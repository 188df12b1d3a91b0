"""`kubereactor rewind`."""

import collections
from typing import Annotated

import typer

from bus.cli.options import ReactorName
from bus.cli.output import confirm, say
from bus.cli.progress import progress
from bus.model.text import counted, one_line, title


def rewind(
    reactor: ReactorName,
    since: Annotated[
        str, typer.Option(metavar="WHEN", help="How far back: a duration such as 2h, or a time.")
    ],
    handler: Annotated[str | None, typer.Option(metavar="NAME", help="Only this handler.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--of-dry-run", help="Rewind the reactor's dry run, and not the armed one.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Have a reactor handle past webhooks and emitted events again, for real. It first says how many."""
    from bus.admin.journal.activity import moment
    from bus.admin.lookup import on_the_bus
    from bus.admin.steering import rewind as rewinding

    start, name = moment(since, "--since"), title(reactor, dry_run)
    chosen = on_the_bus(
        lambda store: rewinding.choose(store, reactor, start, handler=handler, dry_run=dry_run)
    )
    if not chosen:
        say(f"{name} has dealt with no event since then that the log still holds")
        return
    for route, count in collections.Counter(each.route for each in chosen).items():
        say(one_line(f"{route.handler}: {counted(count, 'event')} of {route.source.description}"))
    if not yes:
        confirm(f"Have {name} run {counted(len(chosen), 'event')} again?")
    with progress("rewinding") as report:
        due = on_the_bus(lambda store: rewinding.run_again(store, chosen, report))
    say(f"{name} will run {counted(due, 'event')} again")
