"""Where a route's events come from and its progress is kept, whichever kind of source it has."""

from typing import NamedTuple

from bus.model.declarations import Declaration, Route
from bus.model.keys import token
from bus.store.records import Records
from bus.store.streams import Store


class Feed(NamedTuple):
    route: Route
    source: str
    """That of its events' keys."""
    version: str
    """What a record's `version` must be for its event to count as handled."""
    records: Records


def feeds_of(store: Store, declaration: Declaration) -> list[Feed]:
    return [
        Feed(route, route.watch.id, declaration.version, store.records)
        if route.watch
        else Feed(route, token(route.emitted_type), "", store.receipts)
        for route in declaration.routes
    ]
