"""The option by which a command is told which instance of a reactor is meant."""

from typing import Annotated

import typer

WhichInstance = Annotated[
    bool | None,
    typer.Option("--of-dry-run/--of-armed", help="Only the dry run, or only the armed instance."),
]
