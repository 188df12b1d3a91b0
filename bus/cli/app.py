"""Builds the command from its modules, and turns a user's mistake into one line."""

import importlib
import pkgutil
import sys
from types import ModuleType

import typer

from bus.cli import commands
from bus.model.errors import UserError
from bus.model.text import one_line


def main(*more_commands: ModuleType) -> None:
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
    try:
        app(prog_name="kubereactor")
    except UserError as error:
        print(f"kubereactor: {one_line(str(error))}", file=sys.stderr)
        sys.exit(2)
