"""`kubereactor why`: what happened to one object or event."""

import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from bus.cli.options import ObjectName, ObjectNamespace
from bus.cli.output import Format, Output, say, say_json, say_writes
from bus.model.text import one_line, title

if TYPE_CHECKING:
    from bus.admin.journal.history import JournalRow, LatestOutcome


def why(
    kind: Annotated[
        str, typer.Argument(metavar="KIND", help="As for kubectl, KIND/NAME, or the type of an event.")
    ],
    path: ObjectName = None,
    namespace: ObjectNamespace = None,
    output: Output = Format.text,
) -> None:
    """Show what each reactor decided about an object and did to it. Exits 1 if none has seen it."""
    from bus.admin.journal import history
    from bus.admin.lookup import on_the_bus
    from bus.store.journal import ENTRIES_KEPT

    past = on_the_bus(lambda store: history.object_history(store, kind, path, namespace))
    if output is Format.json:
        say_json(past)
    elif past.answer:
        say(one_line(f"{past.object}: {past.answer}"))
        if past.decisions:
            say()
        for decision in past.decisions:
            _say_decision(decision)
        if past.journal:
            say("\njournal:")
        if past.is_cut_short:
            say(f"(older entries may be gone: the journal keeps each reactor's last {ENTRIES_KEPT})")
        for position, entry in enumerate(past.journal, 1):
            say_journal_row(entry)
            if position == past.before_creation:
                say(one_line(f"{past.created} created, with the uid {past.uid}"))
    if not past.answer:
        say(one_line(f"no reactor has seen or written {past.object}"), err=True)
        raise typer.Exit(1)


def _say_decision(decision: "LatestOutcome") -> None:
    last = f"{decision.outcome} at {decision.at}" if decision.outcome else "no decision yet"
    uid = f", uid {decision.uid}" if decision.uid else ""
    uid += " (gone)" * decision.gone
    say(one_line(f"{title(decision.reactor, decision.dry_run)}, {decision.handler}{uid}: {last}"))
    _say_details(
        decision.explanation,
        decision.cause and f"ran because: {decision.cause}",
        decision.pending and f"pending: {decision.pending}",
        decision.dead_letter and f"dead letter: kubereactor dead show {decision.dead_letter}",
        decision.trace_id and f"trace: {decision.trace_url or decision.trace_id}",
    )


def say_journal_row(entry: "JournalRow") -> None:
    is_intent = entry.outcome == "intent"
    say(one_line(f"{entry.at} {title(entry.reactor, entry.dry_run)} on {entry.object}: {entry.outcome}"))
    _say_details(
        "" if is_intent else entry.explanation,
        entry.cause and f"ran because: {entry.cause}",
        entry.approved_by and f"approved by: {entry.approved_by}",
    )
    say_writes(entry.writes, "would " if entry.dry_run else "about to " * is_intent)
    _say_details(entry.trace_id and f"trace: {entry.trace_url or entry.trace_id}")


def _say_details(*texts: str | None) -> None:
    for text in filter(None, texts):
        say(textwrap.indent(text, "  "))
