"""`kubereactor init`: a first reactor."""

from pathlib import Path
from typing import Annotated

import typer

from bus.cli.output import say


def register(app: typer.Typer) -> None:
    app.command()(init)


def init(
    name: Annotated[str, typer.Argument(help="Up to 40 lower-case letters, digits and dashes.")],
) -> None:
    """Write a working reactor, its test and a sample object into the current folder."""
    from bus.dev import scaffold

    files = scaffold.write(name, Path())
    say(f"Wrote {files.reactor}, {files.test} and {files.sample}. Next:")
    say(f"  pytest {files.test}")
    say(f"  kubereactor verify {files.reactor} {files.sample}")
    say(f"  kubereactor dev {files.reactor} --apply {files.sample}")
