"""`kubereactor dead`: events that a reactor gave up on."""

import json
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import msgspec
import typer

from bus.cli.options import WhichInstance, seconds_in
from bus.cli.output import Format, Output, json_array, say, say_json, say_table
from bus.cli.progress import progress
from bus.model.errors import Unavailable, UserError
from bus.model.stored import DeadLetter
from bus.model.text import counted, object_title, one_line, title

if TYPE_CHECKING:
    from bus.admin.failures.dead_letters import Letter
    from bus.store.streams import Store

Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="As `dead list --each` shows them.")]
OfReactor = Annotated[str | None, typer.Option("--reactor", help="Only those of this reactor.")]
OfObject = Annotated[
    str | None, typer.Option("--object", metavar="[NAMESPACE/]NAME", help="Only those of this object.")
]
OfCause = Annotated[
    str | None,
    typer.Option("--cause", metavar="ID", help="Only those of this cause, as `dead list` shows it."),
]
Every = Annotated[bool, typer.Option("--all", help="Every dead letter.")]


group = typer.Typer(help="List, show, replay or purge dead letters.", no_args_is_help=True)


class _Choice(NamedTuple):
    ids: list[str]
    reactor: str | None
    path: str | None
    cause: str | None
    of_dry_run: bool | None

    def explicit(self, every: bool) -> "_Choice":
        if not (any(self[:4]) or every):
            raise UserError("say which dead letters: ids, --cause, --reactor, --object or --all")
        return self

    async def letters(self, store: "Store") -> "list[Letter]":
        from bus.admin.failures.dead_letters import LetterReader

        with progress("reading dead letters") as report:
            found = await LetterReader(store).find(self.ids, self.reactor, self.path, self.cause, report)
        return [each for each in found if self.of_dry_run in (None, each.summary.dry_run)]

    async def letters_to_act_on(self, store: "Store") -> "list[Letter]":
        from bus.admin import instances

        found = await self.letters(store)
        if (self.reactor or self.path) and not self.ids:
            instances.require_one_each({(each.summary.reactor, each.summary.dry_run) for each in found})
        return found


@group.command("list")
def list_letters(
    reactor: OfReactor = None,
    path: OfObject = None,
    cause: OfCause = None,
    of_dry_run: WhichInstance = None,
    grouped: Annotated[
        bool | None,
        typer.Option(
            "--by-cause/--each",
            help="A row for each cause, or for each letter, as with --cause, --object, JSON and YAML.",
        ),
    ] = None,
    output: Output = Format.text,
) -> None:
    """List the causes of dead letters, or the letters, oldest first."""
    from bus.admin.failures import dead_letters
    from bus.admin.lookup import on_the_bus

    choice = _Choice([], reactor, path, cause, of_dry_run)
    if output is Format.json and not grouped:
        return _say_whole(choice, output)
    letters = on_the_bus(choice.letters)
    if output is Format.json:
        say_json(dead_letters.by_cause(letters))
    elif not letters:
        say("no dead letters")
    elif grouped or (grouped is None and not (path or cause)):
        groups = dead_letters.by_cause(letters)
        rows = ((each.id, each.count, title(each.reactor, each.dry_run), each.cause) for each in groups)
        say_table(("CAUSE ID", "LETTERS", "REACTOR", "LATEST CAUSE"), rows, wrap=True)
        say(f"\nThe letters of the first: kubereactor dead list --cause {groups[0].id}", err=True)
    else:
        say_table(
            ("ID", "REACTOR", "OBJECT", "CAUSE"),
            (
                (
                    each.id,
                    title(its.reactor, its.dry_run),
                    object_title(its.kind, its.namespace, its.name),
                    its.cause,
                )
                for each in letters
                for its in [each.summary]
            ),
        )
    return None


@group.command()
def show(
    ids: Ids = None,
    reactor: OfReactor = None,
    path: OfObject = None,
    cause: OfCause = None,
    of_dry_run: WhichInstance = None,
    output: Output = Format.text,
) -> None:
    """Show dead letters in full: cause, traceback and event."""
    _say_whole(_Choice(ids or [], reactor, path, cause, of_dry_run), output)


@group.command()
def replay(
    ids: Ids = None,
    reactor: OfReactor = None,
    path: OfObject = None,
    cause: OfCause = None,
    of_dry_run: WhichInstance = None,
    every: Every = False,
    wait: Annotated[
        str, typer.Option(metavar="DURATION", help="Stop waiting once no result has come for this long.")
    ] = "10s",
) -> None:
    """Have the reactor try again, on the object's current state. A success clears the letter."""
    from bus.admin.failures.replay import Replay
    from bus.admin.lookup import on_the_bus

    choice = _Choice(ids or [], reactor, path, cause, of_dry_run).explicit(every)
    patience = seconds_in("--wait", wait)

    async def replayed(store: "Store") -> bool:
        job = Replay(store, await choice.letters_to_act_on(store))
        with progress("sending") as report:
            sent = await job.send(report)
        for each in job.orphans:
            owner = title(each.summary.reactor, each.summary.dry_run)
            say(one_line(f"{each.id}: {owner} no longer has this handler and watch; purge it"), err=True)
        say(f"replayed {sent}")
        try:
            for line in await job.delays():
                say(line, err=True)
            if sent and patience:
                with progress("tried again") as report:
                    result = await job.wait(patience, report)
                say(
                    f"{result.succeeded} succeeded, {result.failed} failed again, "
                    + counted(result.waiting, "still waits", "still wait")
                )
        except Unavailable as error:
            say(one_line(f"the result is not known: {error}"), err=True)
        return not job.orphans

    raise typer.Exit(0 if on_the_bus(replayed) else 1)


@group.command()
def purge(
    ids: Ids = None,
    reactor: OfReactor = None,
    path: OfObject = None,
    cause: OfCause = None,
    of_dry_run: WhichInstance = None,
    every: Every = False,
) -> None:
    """Remove dead letters without handling them."""
    from bus.admin.failures import dead_letters
    from bus.admin.lookup import on_the_bus

    choice = _Choice(ids or [], reactor, path, cause, of_dry_run).explicit(every)

    async def purged(store: "Store") -> tuple[int, int]:
        chosen = await choice.letters_to_act_on(store)
        with progress("purging") as report:
            return len(chosen), await dead_letters.LetterReader(store).purge(chosen, report)

    count, running = on_the_bus(purged)
    say(f"purged {count}")
    if running:
        say(dead_letters.of_running(running), err=True)


def _say_whole(choice: _Choice, output: Format) -> None:
    from bus.admin.failures import dead_letters
    from bus.admin.lookup import on_the_bus, trace_url

    async def print_each(store: "Store") -> None:
        if choice.ids and not any(choice[1:]) and choice.of_dry_run is None:
            keys = await dead_letters.keys_of(store, choice.ids)
        else:
            keys = [each.key for each in await choice.letters(store)]
        if output is Format.json:
            with json_array() as add:
                async for letter in dead_letters.whole(store, keys):
                    add(_shown(letter))
            return
        async for letter in dead_letters.whole(store, keys):
            _say_letter(letter, trace_url(store.settings, letter.trace_id))
        if not keys:
            say("no dead letters")

    on_the_bus(print_each)


def _say_letter(letter: DeadLetter, trace_url: str | None) -> None:
    owner, times = title(letter.reactor, letter.dry_run), f"{letter.first_failure} to {letter.last_failure}"
    about = object_title(letter.kind, letter.namespace, letter.name)
    say(one_line(f"{letter.id}: {about}, in {letter.handler} of {owner}"))
    say(f"attempts: {letter.attempts}, deaths: {letter.deaths}, {times}")
    say(f"trace: {trace_url or letter.trace_id}\ncause: {letter.cause}\n{letter.traceback}")
    say(f"event: {json.dumps(letter.event, indent=2)}\n")


def _shown(letter: DeadLetter) -> dict[str, Any]:
    fields = msgspec.structs.asdict(letter)
    return {"object": object_title(letter.kind, letter.namespace, letter.name)} | {
        key: fields[key] for key in fields if key not in ("format", "sequence")
    }
