"""`kubereactor publish`: test events, which change nothing."""

import textwrap
from typing import Annotated

import typer

from bus.cli.options import seconds_in
from bus.cli.output import Format, Output, say, say_json, say_writes
from bus.model.errors import UserError
from bus.model.messages import TestOutcome
from bus.model.text import counted, one_line
from bus.remote import context


def publish(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE...", help="Manifests, CloudEvents or captures; - for stdin."),
    ] = None,
    to: Annotated[str | None, typer.Option(metavar="REACTOR", help="Send only to this reactor.")] = None,
    deleted: Annotated[bool, typer.Option("--deleted", help="Send each object as a deletion.")] = False,
    webhook: Annotated[
        str | None, typer.Option(metavar="REACTOR/HOOK", help="Send each document as a request's body.")
    ] = None,
    schedule: Annotated[
        str | None, typer.Option(metavar="HANDLER", help="Send a tick; the files are what it finds.")
    ] = None,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait for each answer.")
    ] = "30s",
    output: Output = Format.text,
) -> None:
    """Send test events to running reactors and print what they would do.

    Exits 1 if a handler fails or times out, nobody listens, or a capture gives another decision.
    Exits 2 if some input is unreadable.
    """
    from bus.admin.lookup import on_the_bus
    from bus.admin.trials import publish as publishing

    seconds = seconds_in("--timeout", timeout)
    if not paths and not schedule:
        raise UserError("name a FILE to publish, or - for stdin")
    if bool(webhook) + bool(schedule) + deleted > 1:
        raise UserError("give only one of --webhook, --schedule and --deleted")
    given = publishing.read_bodies(paths or [], webhook) if webhook else publishing.read(paths or [])
    if given.captures and (schedule or deleted):
        raise UserError("a capture is replayed as it is: leave out --schedule and --deleted")
    if other := next((each for each in given.captures if to not in (None, each.reactor)), None):
        raise UserError(f"the capture of {other.object} is of {other.reactor}, not of {to}")
    if schedule:
        given.events.insert(0, publishing.tick_for(schedule))
    elif webhook and given.events and not any(event.kubereactorfor for event in given.events):
        raise UserError("the input has no body, only objects: give such a body as the data of a CloudEvent")
    for problem in given.problems:
        say(one_line(str(problem)), err=True)
    if given.skipped:
        one = "document that is neither an object nor a CloudEvent"
        several = "documents that are neither objects nor CloudEvents"
        say(f"skipped {counted(given.skipped, one, several)}", err=True)
    answers = publishing.Answers()
    if given.events or given.captures:
        context.enter("operator", "tester")
    if given.events:
        answers = on_the_bus(lambda store: publishing.send(store, given.events, to, deleted, seconds))
    if given.captures:
        on_the_bus(lambda store: publishing.replay(store, given.captures, seconds, answers))
    if output is Format.json:
        say_json(answers.outcomes)
    else:
        for outcome in answers.outcomes:
            _say_outcome(outcome)
    for name in sorted(answers.not_running):
        say(f"{name} would get an event, but no replica of it is running", err=True)
    if answers.untaken and answers.outcomes:
        say(f"no event was sent for {_some(answers.untaken)}; handlers could only read them", err=True)
    elif answers.untaken:
        nobody = f"{to} does not watch" if to else "no reactor watches"
        say(
            f"{nobody} {_some(answers.untaken)}. Watched: {_some(answers.watched, 20) or 'nothing'}", err=True
        )
    elif not answers.outcomes and not given.problems and not answers.not_running:
        say("no reactor got an event" if given.events else "the input holds no objects", err=True)
    failed = not answers.outcomes or any(each.error or each.as_captured is False for each in answers.outcomes)
    raise typer.Exit(2 if given.problems else 1 if failed else 0)


def _some(names: list[str], most: int = 3) -> str:
    return one_line(", ".join(names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")


def _say_outcome(outcome: TestOutcome) -> None:
    timer = (
        f" in {round(outcome.after, 1):g}s"
        if outcome.outcome == "again" and outcome.after is not None
        else ""
    )
    trace = f"  (trace {outcome.trace_id})" if outcome.trace_id else ""
    say(one_line(f"{outcome.reactor}: {outcome.object}: {outcome.outcome}{timer}{trace}"))
    for text in filter(None, (outcome.explanation, outcome.error)):
        say(textwrap.indent(text, "  "))
    say_writes(outcome.writes, "would ")
    if not outcome.writes and not outcome.error:
        say("  no writes")
    if isinstance(outcome.as_captured, bool):
        say(f"  this is {'' if outcome.as_captured else 'NOT '}the captured decision")
    for read in outcome.uncaptured if isinstance(outcome.uncaptured, list) else ():
        say(one_line(f"  not in the capture: {read}"))
