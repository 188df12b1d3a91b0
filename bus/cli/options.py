"""The arguments and options that several commands take."""

from typing import Annotated

import typer

from bus.model.errors import UserError
from bus.model.settings import parse_duration

ReactorName = Annotated[str, typer.Argument(metavar="REACTOR", help="The reactor's name.")]
WhichInstance = Annotated[
    bool | None,
    typer.Option("--of-dry-run/--of-armed", help="Only the dry run, or only the armed instance."),
]
ObjectName = Annotated[str | None, typer.Argument(metavar="[NAMESPACE/]NAME", help="For an event, its id.")]
ObjectNamespace = Annotated[str | None, typer.Option("--namespace", "-n", help="The object's namespace.")]
OnlyNamespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Only in this namespace.")]
Controllers = Annotated[
    bool,
    typer.Option("--controllers", help="Also run kube-controller-manager, which collects owned objects."),
]


def seconds_in(option: str, duration: str) -> float:
    try:
        return parse_duration(duration)
    except ValueError as error:
        raise UserError(f"{option} {duration}: {error}") from error
