"""Builds the command from its modules, and turns a user's mistake into one line."""

import importlib
import pkgutil
import sys
from importlib import metadata

import typer

from bus.cli import commands
from bus.model.errors import UserError
from bus.model.text import one_line

ENTRY_POINT_GROUP = "kubereactor.commands"


def main() -> None:
    app = typer.Typer(
        help="Event reactors for Kubernetes, over NATS.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)
    for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
        importlib.import_module(module.name).register(app)
    for entry in metadata.entry_points(group=ENTRY_POINT_GROUP):
        app.command(entry.name)(entry.load())
    try:
        app(prog_name="kubereactor")
    except UserError as error:
        print(f"kubereactor: {one_line(str(error))}", file=sys.stderr)
        sys.exit(2)
