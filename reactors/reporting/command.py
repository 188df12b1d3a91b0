"""`kubereactor runs`: the runs that the reporting reactor keeps."""

import datetime
from typing import Annotated

import typer

from bus.cli.plugin import Format, Output, UserError, read_state, say, say_json, say_table, span_of_time

_HEADER = ("QUEUE", "JOB SET", "JOB", "RUN", "STATE", "CAUSE", "EXITS", "NODE", "UPDATED")


def runs(
    queue: Annotated[str | None, typer.Option(help="Only this queue.")] = None,
    job_set: Annotated[str | None, typer.Option(help="Only this job set.")] = None,
    job: Annotated[str | None, typer.Option(help="Only this job id.")] = None,
    state: Annotated[str | None, typer.Option(help="Only this state, such as FAILED.")] = None,
    output: Output = Format.text,
) -> None:
    """List the latest state of each Armada run, oldest change first."""
    from typing import get_args

    from pydantic import ValidationError

    from reactors.reporting.reports import KEY_PREFIX, Run, State

    if state is not None and state.upper() not in get_args(State):
        raise UserError(f"--state {state}: expected one of {', '.join(get_args(State))}")
    wanted = {"queue": queue, "job_set": job_set, "job_id": job, "state": state and state.upper()}
    found = []
    for entry in read_state("reporting", KEY_PREFIX):
        try:
            run = Run.model_validate(entry.value)
        except ValidationError:
            say(f"warning: the entry {entry.key} is not a run that this release can read", err=True)
            continue
        if all(value in (None, getattr(run, field)) for field, value in wanted.items()):
            found.append(run)
    found.sort(key=lambda run: (run.updated_at, run.run_id))

    if output is Format.json:
        say_json([run.model_dump(mode="json") for run in found])
    elif not found:
        say("No runs.", err=True)
    else:
        now, rows = datetime.datetime.now(datetime.UTC), []
        for run in found:
            exits = ",".join(f"{each.container}={each.code}" for each in run.exit_codes)
            age = f"{span_of_time((now - run.updated_at).total_seconds())} ago"
            cells = (
                run.queue,
                run.job_set,
                run.job_id,
                run.run_id,
                run.state,
                run.cause,
                exits,
                run.node,
                age,
            )
            rows.append([cell or "-" for cell in cells])
        say_table(_HEADER, rows)
