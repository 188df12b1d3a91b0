"""Builds the command from its modules, and turns a user's mistake into one line."""

import importlib
import sys
from types import ModuleType

from bus.cli import processes
from bus.model.errors import UserError
from bus.model.text import one_line


def main(*more_commands: ModuleType) -> None:
    try:
        if not _started_directly(sys.argv[1:]):
            _parse_and_run(more_commands)
    except UserError as error:
        print(f"kubereactor: {one_line(str(error))}", file=sys.stderr)
        sys.exit(2)


def _started_directly(arguments: list[str]) -> bool:
    """Loading the parser is a third of a reactor's start-up, and the plain forms need none."""
    match arguments:
        case ["bridge"]:
            processes.bridge()
        case ["run", reactor, *flags] if not reactor.startswith("-") and flags in ([], ["--dry-run"]):
            processes.reactor(reactor, dry_run=bool(flags))
        case _:
            return False
    return True


def _parse_and_run(more_commands: tuple[ModuleType, ...]) -> None:
    import pkgutil

    import typer

    from bus.cli import commands

    app = typer.Typer(
        help="Event reactors for Kubernetes, over NATS.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)
    for package in (commands, *more_commands):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name).register(app)
    app(prog_name="kubereactor")
