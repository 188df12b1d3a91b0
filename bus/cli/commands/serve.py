"""`kubereactor bridge` and `kubereactor run`: the long-lived processes."""

from typing import Annotated

import typer

from bus.cli import processes


def register(app: typer.Typer) -> None:
    app.command()(bridge)
    app.command()(run)


def bridge() -> None:
    """Publish the objects that reactors have asked for."""
    processes.bridge()


def run(
    reactor: Annotated[str, typer.Argument(help="An installed name, module:attr or file.py.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Change nothing; record what would be done.")
    ] = False,
) -> None:
    """Run one replica of a reactor."""
    processes.reactor(reactor, dry_run=dry_run)
