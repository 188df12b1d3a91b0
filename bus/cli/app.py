"""Builds the command from its modules, and turns a user's mistake into one line."""

import contextlib
import copy
import gc
import importlib
import os
import pkgutil
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from bus.cli import commands
from bus.cli.commands import serve
from bus.model.errors import UserError
from bus.model.text import one_line
from bus.remote import context

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "kubereactor.commands"
_HELP_OPTIONS = ["-h", "--help"]
_CONTEXT = "--context"


class _LazyGroup(TyperGroup):
    """Starts with `run` and `bridge`, whose start-up time matters, and imports others when asked for them."""

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in self.commands:
            self._add_built_in(only=cmd_name)
        if cmd_name not in self.commands:
            self._add_built_in()
            entries = _entry_points()
            # With no match, all are added so that a misspelling gets its suggestion.
            for entry in [each for each in entries if each.name == cmd_name] or entries:
                self._add_installed(entry)
        if command := self.commands.get(cmd_name):
            self._add_context_option(command)
        return command

    def _add_context_option(self, command: Any) -> None:
        """kubectl takes it after the command too. Another package's command keeps an option of that name."""
        if not command.ignore_unknown_options and not any(_CONTEXT in each.opts for each in command.params):
            option = copy.copy(next(each for each in self.params if _CONTEXT in each.opts))
            # The name of a command's own parameter cannot clash with this one.
            option.name, option.hidden, option.expose_value = "context flag", True, False  # type: ignore[attr-defined]
            command.params.append(option)
        for subcommand in getattr(command, "commands", {}).values():
            self._add_context_option(subcommand)

    def list_commands(self, ctx: Any) -> list[str]:
        self._add_built_in()
        for entry in _entry_points():
            self._add_installed(entry)
        return sorted(self.commands)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if any(each in _HELP_OPTIONS for each in args):
            # This gives `run` and `bridge` their examples.
            self._add_built_in()
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        from bus.cli import help

        found = {name: self.commands[name] for name in self.list_commands(ctx)}
        for heading, rows in help.sections(found, formatter.width):
            with formatter.section(heading):
                formatter.write_dl(rows)
        formatter.write_paragraph()
        formatter.write_text("`kubereactor COMMAND -h` shows a command's options and examples.")

    def shell_complete(self, ctx: Any, incomplete: str) -> Any:
        """Completes the names of other packages' commands without running their code."""
        self._add_built_in()
        for entry in _entry_points():
            if entry.name not in self.commands:
                app = _new_app()
                app.command(entry.name)(lambda: None)
                self._add(app)
        return super().shell_complete(ctx, incomplete)

    def _add_built_in(self, only: str | None = None) -> None:
        from bus.cli import help

        app = _new_app()
        for module in pkgutil.iter_modules(commands.__path__):
            for name in commands.NAMES.get(module.name, (module.name,)):
                # Typer takes a millisecond or two to build each command from its signature.
                if only in (None, name):
                    _register(app, name, importlib.import_module(f"{commands.__name__}.{module.name}"))
        for name, command in typer.main.get_group(app).commands.items():
            help.add_examples(name, command)
            self.commands[name] = command

    def _add_installed(self, entry: "EntryPoint") -> None:
        from bus.api import loader

        if entry.name in self.commands:
            return
        try:
            loader.import_module(entry.module)
            app = _new_app()
            app.command(entry.name)(entry.load())
            self._add(app)
        except (Exception, SystemExit) as error:
            self._add(_broken(entry, error))

    def _add(self, app: typer.Typer) -> None:
        self.commands.update(typer.main.get_group(app).commands)


def _register(app: typer.Typer, name: str, module: ModuleType) -> None:
    if hasattr(module, "group"):
        app.add_typer(module.group, name=name)
    else:
        app.command(name)(getattr(module, name.replace("-", "_")))


def _entry_points() -> "list[EntryPoint]":
    from importlib import metadata

    return list(metadata.entry_points(group=ENTRY_POINT_GROUP))


def _broken(entry: "EntryPoint", error: BaseException) -> typer.Typer:
    """A stand-in that fails with the cause, whatever its arguments."""
    app = _new_app()
    any_arguments = {"allow_extra_args": True, "ignore_unknown_options": True}

    @app.command(entry.name, add_help_option=False, context_settings=any_arguments)
    def fail() -> None:
        """Cannot be loaded; run it to see why."""
        cause = f"{type(error).__name__}: {error}"
        raise UserError(f"the command {entry.name} cannot be loaded from {entry.value}: {cause}") from error

    return app


def _new_app(**options: Any) -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None, **options)


def _say_version(is_asked: bool, ctx: typer.Context) -> None:
    if is_asked and not ctx.resilient_parsing:
        from importlib import metadata

        typer.echo(f"kubereactor {metadata.version('kubereactor')}")
        raise typer.Exit


def _choose_context(name: str | None, ctx: typer.Context) -> None:
    if name is not None and not ctx.resilient_parsing:
        context.choose(name)


def _context_names(incomplete: str) -> list[str]:
    from bus.kube import kubeconfig

    with contextlib.suppress(UserError):
        return [
            each
            for each in kubeconfig.context_names(context.kubeconfig_files())
            if each.startswith(incomplete)
        ]
    return []


def _root(
    _context: Annotated[
        str | None,
        typer.Option(
            _CONTEXT,
            metavar="NAME",
            help="Work on the install in this context of the kubeconfig.",
            callback=_choose_context,
            autocompletion=_context_names,
        ),
    ] = None,
    _: Annotated[
        bool,
        typer.Option("--version", help="Show the version and exit.", callback=_say_version, is_eager=True),
    ] = False,
) -> None:
    """Event reactors for Kubernetes, over NATS."""


def build() -> typer.Typer:
    settings = {"help_option_names": _HELP_OPTIONS}
    app = _new_app(cls=_LazyGroup, callback=_root, no_args_is_help=True, context_settings=settings)
    for name in commands.NAMES["serve"]:
        _register(app, name, serve)
    return app


def main() -> None:
    # Imports and decoded JSON make many containers and few cycles, so frequent collections find nothing.
    gc.set_threshold(20_000)
    if os.environ.get(commands.COMPLETING):
        from bus.cli.commands.completion import register_shells

        register_shells()
    try:
        build()(prog_name="kubereactor", complete_var=commands.COMPLETING)
    except UserError as error:
        print(f"kubereactor: {one_line(str(error))}", file=sys.stderr)
        sys.exit(2)
