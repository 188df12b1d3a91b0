"""`kubereactor move-cluster`."""

from typing import Annotated

import typer

from bus.cli.output import say


def move_cluster(
    keep_work: Annotated[
        bool, typer.Option("--keep-work", help="Handle objects that the new cluster lacks as deletions.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do it, instead of saying what would happen.")] = False,
) -> None:
    """Give this prefix on the bus to the cluster of KUBECONFIG."""
    from bus.admin.lookup import on_the_bus
    from bus.admin.steering import move

    say(
        on_the_bus(
            lambda store: move.move_cluster(store, keep_work=keep_work, confirmed=yes), of_any_cluster=True
        )
    )
