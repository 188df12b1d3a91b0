"""What commands print. Text passes through here so that an object cannot send control codes to a terminal."""

import enum
import json
from collections.abc import Iterable, Sequence
from typing import Annotated

import msgspec
import typer

from bus.model.stored import Write
from bus.model.text import one_line, printable

_ACTIONS = {"status": "update the status of", "report": "report on", "http": "send"}


class Format(enum.StrEnum):
    text = "text"
    json = "json"


Output = Annotated[Format, typer.Option("--output", "-o", help="Output format.")]


def say(text: str = "", *, err: bool = False) -> None:
    typer.echo(printable(text), err=err)


def say_json(value: object) -> None:
    typer.echo(json.dumps(msgspec.to_builtins(value), indent=2))


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(header), *([one_line(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def say_writes(writes: Iterable[Write], lead: str = "") -> None:
    for write in writes:
        target = f"{write.namespace}/{write.name}" if write.namespace else write.name
        reason = f" (destructive: {write.reason})" if write.reason else ""
        target = f"to {target}" if write.verb == "call" else target
        say(one_line(f"  {lead}{_ACTIONS.get(write.verb, write.verb)} {write.kind} {target}{reason}"))
        for line in write.diff.splitlines():
            say(f"    {line}")
        for warning in write.warnings if isinstance(write.warnings, tuple) else ():
            say(one_line(f"    the API server warns: {warning}"))
