"""`kubereactor gateway`."""

from typing import Annotated

import typer

from bus.remote import context


def gateway(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to take webhooks; :PORT is every address.")
    ],
) -> None:
    """Receive webhooks and store them on the bus.

    KUBEREACTOR_GATEWAY_SECRETS is a folder with a file <reactor>.<hook> for each, which holds its secret.
    """
    from bus.gateway import main

    context.enter("gateway")
    main.run(listen)
