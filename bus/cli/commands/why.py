"""`kubereactor why`: what happened to one object."""

import textwrap
from typing import Annotated

import typer

from bus.cli.output import Format, Output, say, say_json, say_writes
from bus.model.text import one_line


def register(app: typer.Typer) -> None:
    app.command()(why)


def why(
    kind: Annotated[str, typer.Argument(metavar="KIND")],
    path: Annotated[str, typer.Argument(metavar="NAMESPACE/NAME")],
    output: Output = Format.text,
) -> None:
    """Show what each reactor decided about an object and did to it. Exits 1 if none has seen it."""
    from bus.admin import history
    from bus.admin.lookup import on_the_bus, title

    story = on_the_bus(lambda store: history.story(store, kind, path))
    if output is Format.json:
        say_json(story)
    else:
        for each in story.decisions:
            last = (
                f"{each.outcome} at {each.at}  (trace {each.trace_id})" if each.outcome else "no decision yet"
            )
            say(one_line(f"{title(each.reactor, each.dry_run)}, {each.handler}, uid {each.uid}: {last}"))
            for text in filter(None, (each.explanation, each.pending and f"pending: {each.pending}")):
                say(textwrap.indent(text, "  "))
        if story.journal:
            say("\njournal:" if story.decisions else "journal:")
        for entry in story.journal:
            who = f"{title(entry.reactor, entry.dry_run)} on {entry.object}"
            say(one_line(f"{entry.at} {who}: {entry.outcome}  (trace {entry.trace_id})"))
            if entry.explanation and entry.outcome != "intent":
                say(textwrap.indent(entry.explanation, "  "))
            say_writes(entry.writes, "would " if entry.dry_run else "about to " * (entry.outcome == "intent"))
    if not story.decisions and not story.journal:
        say(one_line(f"no reactor has seen or written {story.object}"), err=True)
        raise typer.Exit(1)
