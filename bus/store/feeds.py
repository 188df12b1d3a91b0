"""Where a route's events come from and its progress is kept, whichever kind of source it has."""

from typing import NamedTuple

from bus.model.declarations import Declaration, Route
from bus.model.keys import hook_source, token
from bus.store.records import Records
from bus.store.streams import Store


class Feed(NamedTuple):
    route: Route
    source: str
    """That of its events' keys. Empty for a schedule that has no objects."""
    version: str
    """What a record's `version` must be for its event to count as handled."""
    records: Records
    revision: int = 0
    """And the least that its `revision` must be."""


def feeds_of(store: Store, declaration: Declaration) -> list[Feed]:
    return [_feed_of(store, route, declaration) for route in declaration.routes]


def _feed_of(store: Store, route: Route, declaration: Declaration) -> Feed:
    if route.schedule:
        return Feed(route, route.watch.id if route.watch else "", "", store.records)
    if route.watch:
        # A relay would only wake objects that are handled again anyway.
        follows_code = route.after_deploy and not (route.is_relay or route.releases)
        revision = declaration.revision if follows_code else 0
        return Feed(route, route.watch.id, declaration.version, store.records, revision)
    return Feed(route, source_in_log(route), "", store.receipts)


def source_in_log(route: Route) -> str:
    return hook_source(route.webhook) if route.webhook else token(route.emitted_type)
