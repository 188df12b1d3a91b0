"""`kubereactor emit`: a real event for the handlers of `on_emitted`."""

from typing import Annotated, Any

import typer

from bus.cli.output import Format, Output, say, say_json
from bus.model.errors import UserError
from bus.model.text import one_line


def emit(
    event_type: Annotated[str, typer.Argument(metavar="TYPE", help="As in on_emitted(TYPE).")],
    path: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="The payload, in JSON or YAML; - for stdin.")
    ] = None,
    data: Annotated[str | None, typer.Option(metavar="JSON", help="The payload, in place of a file.")] = None,
    event_id: Annotated[
        str | None, typer.Option("--id", help="An id that was sent before is not handled again.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Send it even if no reactor takes it yet.")] = False,
    output: Output = Format.text,
) -> None:
    """Send an event that reactors handle for real. To change nothing, use `publish`."""
    from bus.admin.lookup import on_the_bus
    from bus.admin.steering import emit as emitting

    payload = _payload(path, data)
    sent = on_the_bus(lambda store: emitting.emit(store, event_type, payload, event_id, force=force))
    if output is Format.json:
        say_json({"type": event_type, "id": sent.id, "new": sent.is_new, "reactors": sent.takers})
    elif sent.is_new:
        say(one_line(f"sent {event_type} {sent.id} to {', '.join(sent.takers) or 'no reactor yet'}"))
    else:
        say(one_line(f"{event_type} {sent.id} was sent before, and is not handled again"))


def _payload(path: str | None, data: str | None) -> Any:
    from bus.files import read_json, read_value

    if path and data is not None:
        raise UserError("give the payload as a FILE or with --data, not both")
    return read_value(path) if path else read_json("{}" if data is None else data, "--data")
