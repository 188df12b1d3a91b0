"""`kubereactor dead`: events that a reactor gave up on."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from bus.cli.output import Format, Output, say, say_json, say_table
from bus.model.errors import UserError
from bus.model.stored import DeadLetter
from bus.model.text import clip, one_line

if TYPE_CHECKING:
    from bus.store.dead_letters import StoredLetter

Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="As `dead list` shows them.")]
OfReactor = Annotated[str | None, typer.Option("--reactor", help="Only those of this reactor.")]
OfObject = Annotated[
    str | None, typer.Option("--object", metavar="[NAMESPACE/]NAME", help="Only those of this object.")
]
Every = Annotated[bool, typer.Option("--all", help="Every dead letter.")]


def register(app: typer.Typer) -> None:
    dead = typer.Typer(help="List, show, replay or purge dead letters.", no_args_is_help=True)
    dead.command("list")(list_letters)
    for command in (show, replay, purge):
        dead.command()(command)
    app.add_typer(dead, name="dead")


def list_letters(reactor: OfReactor = None, path: OfObject = None, output: Output = Format.text) -> None:
    """List dead letters, oldest first."""
    letters = [each.letter for each in _find(None, reactor, path)]
    if output is Format.json:
        say_json([_shown(letter) for letter in letters])
    elif not letters:
        say("no dead letters")
    else:
        rows = (
            (each.id, _owner(each), _object(each), each.attempts, each.last_failure, clip(each.cause, 120))
            for each in letters
        )
        say_table(("ID", "REACTOR", "OBJECT", "ATTEMPTS", "LAST FAILURE", "CAUSE"), rows)


def show(
    ids: Ids = None, reactor: OfReactor = None, path: OfObject = None, output: Output = Format.text
) -> None:
    """Show dead letters in full: cause, traceback and event."""
    letters = [each.letter for each in _find(ids, reactor, path)]
    if output is Format.json:
        say_json([_shown(letter) for letter in letters])
        return
    for each in letters:
        say(one_line(f"{each.id}: {_object(each)}, in {each.handler} of {_owner(each)}"))
        say(f"attempts: {each.attempts}, deaths: {each.deaths}, {each.first_failure} to {each.last_failure}")
        say(f"trace: {each.trace_id}\ncause: {each.cause}\n{each.traceback}")
        say(f"event: {json.dumps(each.event, indent=2)}\n")
    if not letters:
        say("no dead letters")


def replay(ids: Ids = None, reactor: OfReactor = None, path: OfObject = None, every: Every = False) -> None:
    """Have the reactor try again, on the object's current state. A success clears the letter."""
    from bus.admin import dead_letters
    from bus.admin.lookup import on_the_bus

    chosen = _choose(ids, reactor, path, every)
    orphans = on_the_bus(lambda store: dead_letters.replay(store, chosen))
    for each in orphans:
        say(one_line(f"{each.id}: {_owner(each)} no longer has this handler and watch; purge it"), err=True)
    say(f"replayed {len(chosen) - len(orphans)}")
    raise typer.Exit(1 if orphans else 0)


def purge(ids: Ids = None, reactor: OfReactor = None, path: OfObject = None, every: Every = False) -> None:
    """Remove dead letters without handling them."""
    from bus.admin import dead_letters
    from bus.admin.lookup import on_the_bus

    chosen = _choose(ids, reactor, path, every)
    on_the_bus(lambda store: dead_letters.purge(store, chosen))
    say(f"purged {len(chosen)}")


def _choose(
    ids: list[str] | None, reactor: str | None, path: str | None, every: bool
) -> "list[StoredLetter]":
    if not (ids or reactor or path or every):
        raise UserError("say which dead letters: ids, --reactor, --object or --all")
    return _find(ids, reactor, path)


def _find(ids: list[str] | None, reactor: str | None, path: str | None) -> "list[StoredLetter]":
    from bus.admin import dead_letters
    from bus.admin.lookup import on_the_bus

    return on_the_bus(lambda store: dead_letters.find(store, ids or [], reactor, path))


def _owner(letter: DeadLetter) -> str:
    from bus.admin.lookup import title

    return title(letter.reactor, letter.dry_run)


def _object(letter: DeadLetter) -> str:
    return f"{letter.kind} {'/'.join(filter(None, (letter.namespace, letter.name)))}"


def _shown(letter: DeadLetter) -> dict[str, Any]:
    fields = msgspec.structs.asdict(letter)
    return {"object": _object(letter)} | {
        key: fields[key] for key in fields if key not in ("format", "sequence")
    }
