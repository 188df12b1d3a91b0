"""A reason to look at one record: an event, an inbox message or a nudge."""

import time
import zlib

import msgspec

from bus.jetstream.stream import Message
from bus.model import envelope, stored
from bus.model.declarations import Route
from bus.model.transitions import Arrival
from bus.store.consumer import Consumer
from bus.store.streams import Store


class Delivery:
    def __init__(
        self,
        store: Store,
        route: Route,
        key: str,
        feed: Consumer | None = None,
        carrier: Message | None = None,
    ) -> None:
        self._store = store
        self.route, self.key, self.feed, self.carrier = route, key, feed, carrier
        self.event: Message | None = None
        self.wake: stored.Wake | None = None
        self.received_at = time.monotonic()
        self._generation = store.connection.generation
        self._in_window = bool(feed)

    @property
    def tail(self) -> str:
        """The key of the object, or of the emitted event."""
        return self.key.split(".", 2)[2]

    @property
    def is_current(self) -> bool:
        """After a reconnection the store may be a new one, where the same sequence is another event."""
        return self._generation == self._store.connection.generation

    def arrival(self, version: str) -> Arrival:
        assert self.event
        wake = stored.wake_id(self.carrier.stored_at) if self.wake and self.carrier else 0
        replay = bool(self.wake and self.wake.replay)
        if not self.route.watch:
            return Arrival(self.event.sequence, 0, "", wake, replay)
        return Arrival(self.event.sequence, zlib.crc32(self.event.data), version, wake, replay)

    async def refresh(self) -> bool:
        """Looks up the latest event. Returns False if this delivery is left with nothing to do."""
        if not self.route.watch:
            return bool(self.event) or await self._find_emitted()
        latest = await self._store.events.last(f"{self.route.watch.id}.{self.tail}")
        if (ours := self.carrier) and not self.wake:
            return latest is not None and (latest.sequence, latest.data) == (ours.sequence, ours.data)
        self.event = latest or self._kept_in_wake()
        if self.event and self.wake and not self.wake.replay:
            return not envelope.is_tombstone(self.event.data) or await self._is_unfinished()
        return bool(self.event)

    async def _is_unfinished(self) -> bool:
        """A wake has no business with a deletion, unless it has replaced the replay of one."""
        record, _ = await self._store.records.read(self.key, stored.Record)
        return record is not None and record.woken

    async def _find_emitted(self) -> bool:
        found = await self._store.emitted.at(self.wake.sequence) if self.wake and self.wake.sequence else None
        self.event = (
            found if found and envelope.receipt_key(found.data) == self.tail else self._kept_in_wake()
        )
        return bool(self.event)

    def _kept_in_wake(self) -> Message | None:
        if not self.wake or self.wake.event is None:
            return None
        return Message("", self.wake.sequence, time.time(), msgspec.json.encode(self.wake.event))

    def leave_window(self) -> None:
        if self.feed and self._in_window:
            self._in_window = False
            self.feed.release()

    async def keep(self) -> None:
        if self.feed and self.carrier and self.is_current:
            await self.feed.still_working(self.carrier)

    async def finish(self, again_after: float | None) -> None:
        """A timer or retry is the delivered message itself, asleep on the server."""
        self.leave_window()
        if not self.feed or not self.carrier or not self.is_current:
            return
        if again_after is None:
            await self.feed.acknowledge(self.carrier)
        else:
            await self.feed.redeliver(self.carrier, again_after)
