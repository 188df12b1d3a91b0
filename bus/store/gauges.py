"""The leading bridge's last readings, which its successor shows until it has read the bus itself."""

from bus.store.control import Document
from bus.store.streams import Store

Readings = dict[str, list[tuple[float, dict[str, str]]]]
"""By the gauge's name, each value with its labels."""


def last_readings(store: Store) -> Document[Readings]:
    return Document(store.streams["control"], Readings, "gauges")
