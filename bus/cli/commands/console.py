"""`kubereactor console`."""

from typing import Annotated

import typer

from bus.cli.output import say
from bus.remote import context


def console(
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="Where to serve it; :PORT is every address. Default: 127.0.0.1:8484, or else a free port.",
        ),
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse every change.")] = False,
) -> None:
    """Serve the web console until Ctrl-C, and print the link that opens it."""
    from bus.console import main

    context.enter("operator")
    main.run(listen, read_only=read_only, announce=lambda link: say(f"The console is at {link}"))
