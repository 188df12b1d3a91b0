"""`kubereactor runs`: the runs that the reporting reactor keeps."""

import contextlib
import datetime
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from bus import Entry
from bus.cli.plugin import (
    Format,
    Output,
    UserError,
    json_array,
    masked,
    progress,
    say,
    say_table,
    scan_state,
    span_of_time,
)

if TYPE_CHECKING:
    from reactors.reporting.reports import Run

_HEADER = ("QUEUE", "JOB SET", "JOB", "RUN", "STATE", "CAUSE", "EXITS", "NODE", "UPDATED")
_HELD_AT_ONCE = 1000
"""The bus can hold a million runs, and gives them in the order of their last change."""


def runs(
    queue: Annotated[str | None, typer.Option(help="Only this queue.")] = None,
    job_set: Annotated[str | None, typer.Option(help="Only this job set.")] = None,
    job: Annotated[str | None, typer.Option(help="Only this job id.")] = None,
    state: Annotated[str | None, typer.Option(help="Only this state, such as FAILED.")] = None,
    output: Output = Format.text,
) -> None:
    """List the latest state of each Armada run, oldest change first."""
    from typing import get_args

    from reactors.reporting.reports import State

    if state is not None and state.upper() not in get_args(State):
        raise UserError(f"--state {state}: expected one of {', '.join(get_args(State))}")
    wanted = {"queue": queue, "job_set": job_set, "job_id": job, "state": state and state.upper()}
    if output is Format.json:
        with json_array() as add:
            _in_parts(wanted, lambda part, _: [add(run.model_dump(mode="json")) for run in part])
    elif not _in_parts(wanted, _say_rows):
        say("No runs.", err=True)


def _in_parts(wanted: dict[str, str | None], show: "Callable[[list[Run], bool], object]") -> int:
    """Tells `show` each part, and whether it is the first. Returns the number of runs."""
    from pydantic import ValidationError

    from reactors.reporting.reports import KEY_PREFIX, Run

    held, shown, on_terminal = dict[str, Run](), 0, sys.stdout.isatty()

    def flush() -> None:
        nonlocal shown
        if on_terminal:
            # The rows would run into the line of progress.
            showing_progress.close()
        show(sorted(held.values(), key=lambda run: (run.updated_at, run.run_id)), not shown)
        shown += len(held)
        held.clear()

    def take(entry: Entry) -> None:
        try:
            run = Run.model_validate(entry.value)
        except ValidationError:
            say(f"warning: the entry {entry.key} is not a run that this release can read", err=True)
            return
        if all(value in (None, getattr(run, field)) for field, value in wanted.items()):
            if len(held) >= _HELD_AT_ONCE:
                flush()
            held[entry.key] = run.model_copy(update=masked({"cause": run.cause, "message": run.message}))

    def on_progress(done: int, total: int) -> None:
        if not (shown and on_terminal):
            report(done, total)

    with contextlib.ExitStack() as showing_progress:
        report = showing_progress.enter_context(progress("reading runs"))
        scan_state("reporting", KEY_PREFIX, take, on_progress)
    if held:
        flush()
    return shown


def _say_rows(part: "list[Run]", is_first: bool) -> None:
    now, rows = datetime.datetime.now(datetime.UTC), []
    for run in part:
        exits = ",".join(f"{each.container}={each.code}" for each in run.exit_codes)
        age = f"{span_of_time((now - run.updated_at).total_seconds())} ago"
        cells = (run.queue, run.job_set, run.job_id, run.run_id, run.state, run.cause, exits, run.node, age)
        rows.append([cell or "-" for cell in cells])
    say_table(_HEADER, rows, optional=("NODE", "EXITS", "JOB SET"), headed=is_first)
