"""`kubereactor dev`: servers, bridge and reactor in one terminal."""

from typing import Annotated

import typer

from bus.cli.options import Controllers
from bus.cli.output import say, say_writes
from bus.model.errors import UserError
from bus.remote import context


def dev(
    file: Annotated[
        str, typer.Argument(metavar="FILE.py", help="Or file.py:attr, module:attr or an installed name.")
    ],
    apply: Annotated[
        list[str] | None,
        typer.Option("--apply", "-f", metavar="PATH", help="Manifests to apply, and again when they change."),
    ] = None,
    cluster: Annotated[
        bool, typer.Option("--cluster", help="Use the cluster of KUBECONFIG in place of a sandbox.")
    ] = False,
    dry_run: Annotated[
        bool | None,
        typer.Option(
            "--dry-run/--no-dry-run", help="Only show what it would do. On by default with --cluster."
        ),
    ] = None,
    controllers: Controllers = False,
) -> None:
    """Run a reactor on local servers, show each attempt, and reload it on every save."""
    from bus.dev import session
    from bus.dev.screen import Screen
    from bus.sandbox import interrupt_on_termination

    if cluster and context.chosen:
        raise UserError(
            "`dev` never uses the cluster of --context: leave that out and set KUBECONFIG and "
            f"KUBEREACTOR_CONTEXT, or use `{context.command('run', file, '--dry-run')}`"
        )
    if cluster and controllers:
        raise UserError("--controllers is for the sandbox: a real cluster has its own")
    options = session.Options(
        file, apply or (), cluster, cluster if dry_run is None else dry_run, controllers
    )
    interrupt_on_termination()
    try:
        session.run(options, Screen(say, say_writes, dry_run=options.dry_run))
    except KeyboardInterrupt:
        say("# Stopped.", err=True)
