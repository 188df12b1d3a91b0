"""All that a command in the entry-point group `kubereactor.commands` may import. It loads no client."""

from bus import Entry
from bus.cli.output import Format, Output, say, say_json, say_table, say_yaml
from bus.files import Document, Problem, read_paths
from bus.model.errors import UserError
from bus.model.text import one_line, span_of_time

__all__ = [
    "Document",
    "Format",
    "Output",
    "Problem",
    "UserError",
    "one_line",
    "read_paths",
    "read_state",
    "say",
    "say_json",
    "say_table",
    "say_yaml",
    "span_of_time",
]


def read_state(reactor: str, prefix: str = "") -> list[Entry]:
    from bus.admin import lookup, state

    return lookup.on_the_bus(lambda store: state.entries(store, reactor, prefix))
