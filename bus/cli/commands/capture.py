"""`kubereactor capture`: one decision as a file."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from bus.cli.options import ObjectName, ObjectNamespace
from bus.cli.output import say
from bus.model.errors import UserError
from bus.model.text import counted, one_line

if TYPE_CHECKING:
    from bus.model.captures import Capture
    from bus.store.streams import Store


def capture(
    kind: Annotated[
        str | None, typer.Argument(metavar="KIND", help="As for kubectl, KIND/NAME, or the type of an event.")
    ] = None,
    path: ObjectName = None,
    namespace: ObjectNamespace = None,
    reactor: Annotated[str | None, typer.Option(help="Which reactor, if several get it.")] = None,
    handler: Annotated[str | None, typer.Option(help="Which handler, if several get it.")] = None,
    dead: Annotated[str | None, typer.Option(metavar="ID", help="The event of this dead letter.")] = None,
) -> None:
    """Print what a running reactor decides about an object, as a file that replays it. Changes nothing."""
    from bus.admin.lookup import find_target, on_the_bus
    from bus.admin.trials import capture as capturing

    if dead and (kind or namespace or reactor or handler):
        raise UserError("a dead letter names its object, reactor and handler: give only --dead ID")
    if not (dead or kind):
        raise UserError("say what to capture: KIND NAMESPACE/NAME, or --dead ID")

    async def ask(store: "Store") -> tuple["Capture", bytes]:
        if dead:
            found = await capturing.of_letter(store, dead)
        else:
            target = await find_target(store, kind or "", path, namespace)
            found = await capturing.of_target(store, target, reactor=reactor, handler=handler)
        return found, await capturing.as_file(found)

    found, data = on_the_bus(ask)
    sys.stdout.buffer.write(data)
    sys.stdout.flush()
    decided = f"{found.decision.outcome}, with {counted(len(found.decision.writes), 'write')} not made"
    for line in (f"{found.reactor}, {found.handler}: {found.object}: {decided}", *found.notes):
        say(one_line(line), err=True)
    if not found.reproduces:
        say(
            "warning: the capture does not replay to this decision. It depends on a masked value, "
            "on something that is left out, or on something that does not pass through ctx",
            err=True,
        )
