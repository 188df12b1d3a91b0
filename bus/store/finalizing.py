"""Which deleted objects each reactor's finalizers keep, going by the bus alone."""

import collections
import contextlib
from collections.abc import Iterable, Iterator

from bus.jetstream.stream import Message
from bus.model import envelope, former_finalizers
from bus.model.declarations import Declaration, FormerFinalizer
from bus.model.keys import EventKey
from bus.model.objects import Ref, at_path, finalizers_of
from bus.model.text import seconds_of
from bus.store.index import found_in
from bus.store.streams import Store


async def is_still_carried(store: Store, declaration: Declaration, former: FormerFinalizer) -> bool:
    """Whether the bus shows an object with this finalizer and no clean-up to take it off."""
    last = await store.events.last_sequence()
    async with contextlib.aclosing(store.events.since([former.watch.id], 1, last)) as events:
        async for _, message in events:
            found = found_in(message)
            if found and (found.is_reference or former.name in finalizers_of(found.object)):
                namespace = Ref.of(found.object).namespace
                if not former_finalizers.has_clean_up(
                    declaration.routes, former.name, namespace, former.watch
                ):
                    return True
    return False


class Finalizing:
    def __init__(self, store: Store, declarations: Iterable[Declaration]) -> None:
        self._store = store
        self._holders: dict[str, list[tuple[str, str]]] = collections.defaultdict(list)
        """By the id of a watch, the instance and name of each finalizer on it."""
        for declaration in declarations:
            for route in () if declaration.dry_run else declaration.routes:
                for name in filter(None, (route.finalizer, *route.former_finalizers, route.releases)):
                    assert route.watch
                    self._holders[route.watch.id].append((declaration.instance, name))
        self._unread: dict[EventKey, None] = {}
        self._kept: dict[EventKey, tuple[set[str], float]] = {}

    def note(self, key: EventKey, header: Message) -> None:
        if key.source in self._holders:
            self._kept.pop(key, None)
            if envelope.DELETING_HEADER in (header.headers or ()):
                self._unread[key] = None

    async def catch_up(self) -> None:
        """Reads the bodies of the few events whose header says that finalizers keep the object."""
        for key in list(self._unread):
            message = await self._store.events.latest(key)
            self._unread.pop(key, None)
            if message and (found := found_in(message)):
                names = finalizers_of(found.object)
                since = seconds_of(at_path(found.object, "metadata.deletionTimestamp")) or message.stored_at
                holders = self._holders[key.source]
                self._kept[key] = (
                    {each for each, name in holders if name in names or found.is_reference},
                    since,
                )

    def waiting(self) -> Iterator[tuple[str, float]]:
        """For each such object, the instance and the time of the deletion."""
        by_object = {
            (each, key.tail): since for key, (holders, since) in self._kept.items() for each in holders
        }
        return ((instance, since) for (instance, _), since in by_object.items())
