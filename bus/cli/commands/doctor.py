"""`kubereactor doctor`: what is missing, and how to fix it."""

from typing import Annotated

import typer

from bus.cli.output import say
from bus.model.text import one_line
from bus.remote import context


def doctor(
    subject: Annotated[
        str | None,
        typer.Argument(metavar="[REACTOR|bridge]", help="Also check that these credentials suffice for it."),
    ] = None,
) -> None:
    """Name the missing verb, CRD, credential or JetStream setting. Exits 1 if there is a problem."""
    import asyncio

    from bus.admin.health.doctor import Doctor

    context.enter("operator")
    findings = asyncio.run(Doctor(subject).findings())
    for finding in findings:
        say(one_line(f"{finding.level:8}{finding.message}"))
        if finding.fix:
            say(one_line(f"{'':8}fix: {finding.fix}"))
    raise typer.Exit(int(any(finding.level == "problem" for finding in findings)))
