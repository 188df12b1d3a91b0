"""`kubereactor state`: what a reactor keeps in `ctx.state`."""

from typing import TYPE_CHECKING, Annotated

import typer

from bus.cli.options import ReactorName
from bus.cli.output import Format, Output, confirm, say, say_json, say_table
from bus.cli.progress import progress
from bus.model.errors import UserError
from bus.model.keys import instance_name
from bus.model.text import counted, one_line, title

if TYPE_CHECKING:
    from bus.admin.steering.state import StatePage
    from bus.ctx.state import Entry
    from bus.store.streams import Store

Prefix = Annotated[str, typer.Option(help="Only keys that start with this.")]
OfDryRun = Annotated[bool, typer.Option("--of-dry-run", help="The state of its dry run, which is separate.")]
Raw = Annotated[bool, typer.Option("--raw", help="Do not mask what looks secret.")]


group = typer.Typer(help="List, show or clear a reactor's ctx.state.", no_args_is_help=True)


@group.command("list")
def list_keys(
    reactor: ReactorName,
    prefix: Prefix = "",
    after: Annotated[str, typer.Option(metavar="KEY", help="Go on after this key.")] = "",
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="Show at most this many.")] = 100,
    of_dry_run: OfDryRun = False,
    raw: Raw = False,
    output: Output = Format.text,
) -> None:
    """List keys in order, each with a little of its value."""
    page = _page(reactor, of_dry_run, prefix, after, limit, raw)
    if output is Format.json:
        say_json(page)
    elif page.entries:
        rows = ((each.key, each.expires or "never", each.preview) for each in page.entries)
        say_table(("KEY", "EXPIRES", "VALUE"), rows)
        if page.next:
            say(one_line(f"{page.total} in all; for more, add --after {page.next!r}"), err=True)
    else:
        say("no keys")


@group.command()
def show(
    reactor: ReactorName,
    key: Annotated[str, typer.Argument(metavar="KEY")],
    of_dry_run: OfDryRun = False,
    raw: Raw = False,
    output: Output = Format.text,
) -> None:
    """Show one value, as JSON."""
    from bus.admin.steering import state
    from bus.ctx.state import Entry

    [entry] = _entries(reactor, of_dry_run, [key])
    value = entry.value if raw else state.masked(key, entry.value)
    say_json(Entry(key, value, entry.revision) if output is Format.json else value)
    if value != entry.value:
        say("what looks secret is masked; --raw shows it", err=True)


@group.command()
def clear(
    reactor: ReactorName,
    keys: Annotated[list[str] | None, typer.Argument(metavar="[KEY]...")] = None,
    prefix: Prefix = "",
    every: Annotated[bool, typer.Option("--all", help="Every key.")] = False,
    of_dry_run: OfDryRun = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Remove keys, after a confirmation. One that the reactor changes meanwhile stays."""
    from bus.admin.lookup import on_the_bus
    from bus.admin.steering import state

    if bool(keys) + bool(prefix) + every != 1:
        raise UserError("say which keys, in one way: by name, --prefix or --all")
    instance = instance_name(reactor, of_dry_run)
    named = _entries(reactor, of_dry_run, list(dict.fromkeys(keys or ()))) if keys else []
    page = None if keys else _page(reactor, of_dry_run, prefix, "", 1)
    total = page.total if page else len(named)
    if total and not yes:
        confirm(f"Remove {counted(total, 'key')} from the state of {title(reactor, of_dry_run)}?")
    with progress("clearing") as report:
        removed = on_the_bus(
            lambda store: (
                state.clear(store, instance, prefix, page.revision, report)
                if page
                else state.remove(store, instance, named)
            )
        )
    say(f"cleared {removed}" + f"; {total - removed} had changed meanwhile" * (removed < total))


def _page(
    reactor: str, of_dry_run: bool, prefix: str, after: str, limit: int, raw: bool = False
) -> "StatePage":
    from bus.admin.lookup import on_the_bus
    from bus.admin.steering import state

    async def read(store: "Store") -> "StatePage":
        instance = await state.owner(store, reactor, of_dry_run)
        with progress("reading the state") as report:
            return await state.page(
                store, instance, prefix, after=after, limit=limit, raw=raw, on_progress=report
            )

    return on_the_bus(read)


def _entries(reactor: str, of_dry_run: bool, keys: list[str]) -> "list[Entry]":
    from bus.admin.lookup import on_the_bus
    from bus.admin.steering import state

    async def read(store: "Store") -> "list[Entry]":
        instance, found = await state.owner(store, reactor, of_dry_run), []
        for key in keys:
            if not (entry := await state.entry(store, instance, key)):
                raise UserError(f"the state of {reactor} has no key {key!r}")
            found.append(entry)
        return found

    return on_the_bus(read)
