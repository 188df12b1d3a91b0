"""All that a command in the entry-point group `kubereactor.commands` may import. It loads no client."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bus import Entry
from bus.cli.output import Format, Output, json_array, say, say_json, say_table, say_yaml
from bus.cli.progress import progress
from bus.files import Document, Problem, read_paths
from bus.model.errors import UserError
from bus.model.text import one_line, span_of_time

if TYPE_CHECKING:
    from bus.store.streams import Store

__all__ = [
    "Document",
    "Format",
    "Output",
    "Problem",
    "UserError",
    "json_array",
    "masked",
    "one_line",
    "progress",
    "read_paths",
    "read_state",
    "say",
    "say_json",
    "say_table",
    "say_yaml",
    "scan_state",
    "span_of_time",
]


def masked(value: Any) -> Any:
    """JSON data without what looks secret. State can hold payloads, which handlers get as they were sent."""
    from bus.model.masking import Scrubber

    return Scrubber().data(value)


def read_state(reactor: str, prefix: str = "") -> list[Entry]:
    """All at once, in the order of the keys. `scan_state` needs no memory for them."""
    from bus.admin import lookup
    from bus.admin.steering import state

    return lookup.on_the_bus(lambda store: state.entries(store, reactor, prefix))


def scan_state(
    reactor: str, prefix: str, take: Callable[[Entry], None], on_progress: Callable[[int, int], None]
) -> None:
    """In the order of their last change. An entry that changes meanwhile can come twice."""
    from bus.admin import lookup
    from bus.admin.steering import state
    from bus.model.keys import text_of

    async def scan(store: "Store") -> None:
        async for key, held, revision in state.current(store, reactor, prefix, on_progress):
            take(Entry(text_of(key.name), held.value, revision))

    lookup.on_the_bus(scan)
