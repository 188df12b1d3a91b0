"""`kubereactor bridge` and `kubereactor run`: the long-lived processes."""

import gc
from typing import Annotated

import typer


def register(app: typer.Typer) -> None:
    app.command()(bridge)
    app.command()(run)


def bridge() -> None:
    """Publish the objects that reactors have asked for."""
    # Imports leave no garbage, so collection is off until they are done.
    gc.disable()
    from bus.bridge import main

    main.run()


def run(
    reactor: Annotated[str, typer.Argument(help="An installed name, module:attr or file.py.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Change nothing; record what would be done.")
    ] = False,
) -> None:
    """Run one replica of a reactor."""
    gc.disable()
    from bus.handler import loader
    from bus.replica import service

    service.run(loader.load(reactor), dry_run=dry_run)
