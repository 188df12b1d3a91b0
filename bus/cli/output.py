"""What commands print. Text passes through here so that an object cannot send control codes to a terminal."""

import contextlib
import enum
import json
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated

import msgspec
import typer

from bus.model import verbs
from bus.model.errors import UserError
from bus.model.stored import Write
from bus.model.text import one_line, printable, shortened

_NARROWEST_COLUMN = 12
_WRAPPED_LINES = 3
_wants_yaml = False


class Format(enum.StrEnum):
    text = "text"
    json = "json"


def _format(word: str) -> Format:
    """A command sees `-o yaml` as `Format.json`, so that one which knows only JSON prints YAML too."""
    global _wants_yaml
    if word not in (*Format, "yaml"):
        raise typer.BadParameter(f"{word!r} is not one of 'text', 'json', 'yaml'.")
    _wants_yaml = word == "yaml"
    return Format.json if _wants_yaml else Format(word)


Output = Annotated[
    Format,
    typer.Option(
        "--output",
        "-o",
        help="Output format.",
        metavar="[text|json|yaml]",
        parser=_format,
        autocompletion=lambda: ["text", "json", "yaml"],
    ),
]


def say(text: str = "", *, err: bool = False) -> None:
    typer.echo(printable(text), err=err)


def say_json(value: object) -> None:
    """As YAML, if that is what `Output` was given."""
    if _wants_yaml:
        say_yaml(value)
    else:
        typer.echo(json.dumps(msgspec.to_builtins(value), indent=2))


def say_yaml(value: object) -> None:
    from bus.files.writer import as_output

    typer.echo(as_output(json.loads(json.dumps(msgspec.to_builtins(value)))), nl=False)


def separate_documents() -> None:
    """Call it before each of several values. Those in JSON need nothing between them."""
    if _wants_yaml:
        typer.echo("---")


def say_item(value: object) -> None:
    """One of an endless series: a line of JSON, or a YAML document."""
    if _wants_yaml:
        separate_documents()
        say_yaml(value)
    else:
        typer.echo(json.dumps(msgspec.to_builtins(value)))


@contextlib.contextmanager
def json_array() -> Iterator[Callable[[object], None]]:
    """Prints what `say_json` would for a list, an item at a time. After an error the JSON is left open."""
    is_empty = True

    def add(item: object) -> None:
        nonlocal is_empty
        if _wants_yaml:
            say_yaml([item])
        else:
            text = json.dumps([msgspec.to_builtins(item)], indent=2)[1:-2]
            typer.echo(("[" if is_empty else ",") + text, nl=False)
        is_empty = False

    yield add
    if is_empty or not _wants_yaml:
        typer.echo("[]" if is_empty else "\n]")


def say_table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    wrap: bool = False,
    optional: Sequence[str] = (),
    headed: bool = True,
) -> None:
    """On a terminal, or if COLUMNS is set, the widest columns are cut until the table fits.

    In a pipe every cell is whole, so that `grep` finds it. With `wrap` the last column may take three lines.
    The `optional` columns are left out, in that order, while the rest would have to be cut very short.
    """
    lines = [list(header), *([one_line(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty() or os.environ.get("COLUMNS"):
        fitted = _columns(header, widths, optional, shutil.get_terminal_size().columns)
        lines, widths = [[line[number] for number in fitted] for line in lines], list(fitted.values())
    for *cells, last in lines[0 if headed else 1 :]:
        start = "".join(
            f"{shortened(cell, width):{width}}  " for cell, width in zip(cells, widths, strict=False)
        )
        ends = textwrap.wrap(last, max(widths[-1], 1)) if wrap and len(last) > widths[-1] else [last]
        ends[_WRAPPED_LINES - 1 :] = filter(None, [" ".join(ends[_WRAPPED_LINES - 1 :])])
        for number, end in enumerate(ends):
            say(((" " * len(start) if number else start) + shortened(end, widths[-1])).rstrip())


def _columns(
    header: Sequence[str], widths: list[int], optional: Sequence[str], screen: int
) -> dict[int, int]:
    """The width of each column that is shown, by its number."""
    shown, to_drop = list(range(len(header))), [header.index(name) for name in optional]
    while True:
        room, names = screen - 2 * (len(shown) - 1), [len(header[number]) for number in shown]
        readable = [max(length, _NARROWEST_COLUMN) for length in names]
        fitted = _fitted([widths[number] for number in shown], readable, room)
        if sum(fitted) <= room or not to_drop:
            return dict(zip(shown, _fitted(fitted, names, room), strict=True))
        shown.remove(to_drop.pop(0))


def _fitted(widths: list[int], narrowest: list[int], room: int) -> list[int]:
    widths = [min(width, max(room, least)) for width, least in zip(widths, narrowest, strict=True)]
    while sum(widths) > room and (wide := [n for n, least in enumerate(narrowest) if widths[n] > least]):
        widths[max(wide, key=widths.__getitem__)] -= 1
    return widths


def confirm(question: str) -> None:
    """Raises UserError unless a person at a terminal says yes."""
    if not sys.stdin.isatty():
        raise UserError(f"{question} Add --yes to confirm")
    if not typer.confirm(one_line(question), err=True):
        raise UserError("nothing was changed")


def say_writes(writes: Iterable[Write], lead: str = "", indent: str = "  ") -> None:
    for write in writes:
        target = f"{write.namespace}/{write.name}" if write.namespace else write.name
        reason = f" (destructive: {write.reason})" if write.reason else ""
        target = f"to {target}" if write.verb == "call" else target
        action = verbs.named(write.verb).phrase or write.verb
        say(one_line(f"{indent}{lead}{action} {write.kind} {target}{reason}"))
        for line in write.diff.splitlines():
            say(f"    {line}")
        if write.caveat:
            say(one_line(f"    {write.caveat}"))
        for warning in write.warnings if isinstance(write.warnings, tuple) else ():
            say(one_line(f"    the API server warns: {warning}"))
