"""Carries the deletions that wait in a watch over to the one that takes its place (P2, P15).

A registration names the routes that its watches have replaced. Until the bridge has compared the new watch
with them, their events and records are kept. Then it takes them out of the registration.
"""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from bus.model.declarations import Registration, Watch
from bus.model.errors import Conflict
from bus.store.streams import Store


class Predecessor(NamedTuple):
    heir: str
    """The id of the new watch."""
    watch_id: str
    watch: Watch | None
    """None if an earlier release has named it. It then selected the same objects."""
    instance: str
    route_id: str
    since: float


def predecessors_in(found: Registration) -> Iterator[Predecessor]:
    instance = found.declaration.instance
    for heir, routes in found.predecessors.items():
        for each in routes:
            if watch := each.route.watch:
                yield Predecessor(heir, watch.id, watch, instance, each.route.id, each.at)
    for heir, watch_id in found.replaced.items():
        yield Predecessor(heir, watch_id, None, instance, "", found.installed_at)


def awaited(registrations: Mapping[str, Registration]) -> list[Predecessor]:
    return [each for found in registrations.values() for each in predecessors_in(found)]


async def strike_off(store: Store, instance: str, done: Collection[Predecessor]) -> None:
    """After a conflict it is left to the next round."""
    document = store.control.registration(instance)
    found, revision, _ = await document.read()
    if not found:
        return
    over = {(each.heir, each.route_id, each.since) for each in done}
    left = {
        heir: tuple(each for each in routes if (heir, each.route.id, each.at) not in over)
        for heir, routes in found.predecessors.items()
    }
    replaced = {
        heir: old for heir, old in found.replaced.items() if (heir, "", found.installed_at) not in over
    }
    predecessors = {heir: routes for heir, routes in left.items() if routes}
    with contextlib.suppress(Conflict):
        await document.write(replace(found, predecessors=predecessors, replaced=replaced), replaces=revision)
