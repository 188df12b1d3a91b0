"""`kubereactor bridge` and `kubereactor run`: the long-lived processes."""

import gc
from typing import Annotated

import typer

from bus.model.errors import UserError
from bus.remote import context


def bridge() -> None:
    """Publish the objects that reactors have asked for."""
    if context.chosen:
        raise UserError(
            "a bridge under --context could take the lead, and would publish whatever you may read: "
            "it runs only in the install"
        )
    # Imports leave no garbage, so collection is off until they are done.
    gc.disable()
    from bus.bridge import main

    main.run()


def run(
    reactor: Annotated[str, typer.Argument(help="An installed name, module:attr or file.py.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Change nothing; record what would be done.")
    ] = False,
    require_approval: Annotated[
        bool, typer.Option("--require-approval", help="Destructive writes wait for `kubereactor approve`.")
    ] = False,
    standalone: Annotated[
        bool, typer.Option("--standalone", help="Also run the bridge, and the gateway if it has webhooks.")
    ] = False,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="Where --standalone takes webhooks.", show_default="127.0.0.1:8080"
        ),
    ] = None,
) -> None:
    """Run one replica of a reactor."""
    if listen is not None and not standalone:
        raise UserError("--listen goes with --standalone: otherwise `kubereactor gateway` takes the webhooks")
    if context.chosen and standalone:
        raise UserError("--standalone cannot run under --context: its bridge could take the install's lead")
    if dry_run and require_approval:
        raise UserError("give --dry-run or --require-approval, not both: a dry run makes no write to approve")
    if context.chosen and not dry_run:
        raise UserError(
            "`run` needs --dry-run under --context: it would take over from the deployed reactor, and write "
            "with your rights and without its settings, cap and ceiling. To arm a reactor, deploy it"
        )
    gc.disable()
    from bus.api import loader
    from bus.replica import service

    if context.chosen:
        from bus.cli import guest

        bound = guest.load(reactor)
    else:
        bound = loader.load(reactor)
    if require_approval:
        bound = bound.requiring_approval()
    if standalone:
        from bus.standalone import run as run_standalone

        run_standalone(bound, dry_run=dry_run, listen=listen)
    else:
        service.run(bound, dry_run=dry_run)
