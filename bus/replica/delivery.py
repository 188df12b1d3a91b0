"""Wakes and emitted events. Whichever replica gets one notes it in its record and acknowledges it at once.

From then on the record alone says what is due, so nothing sleeps on a consumer.
"""

import asyncio
import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

from bus.jetstream.consumer import SharedConsumer
from bus.jetstream.stream import Message
from bus.model import envelope, purging, transitions
from bus.model.declarations import FORMAT, Route
from bus.model.errors import ApiError, Conflict, Postponed
from bus.model.keys import RecordKey
from bus.model.stored import Record
from bus.replica.dispatcher import Dispatcher
from bus.replica.feeds import Feed, LogFeed
from bus.replica.pending import Pending
from bus.store.events import structured, types_of_emitted
from bus.store.inbox import SentWake
from bus.store.streams import Store
from bus.telemetry.log import log

# The log can hold a million events, so the rest stay there until there is room.
_EMITTED_WAITING = 1000


class Delivery(NamedTuple):
    consumer: SharedConsumer
    message: Message
    key: RecordKey
    feed: Feed
    change: Callable[[Record | None], Record | None]
    """Gives the record itself if it has nothing to note."""
    is_event: bool = False
    is_answer: bool = False
    without_letter: Callable[[Record | None], Record | None] | None = None
    """For a replay: what it changes instead, once its dead letter has been purged or cleared."""


class Deliveries:
    def __init__(
        self,
        store: Store,
        instance: str,
        feeds: dict[str, Feed],
        pending: Pending,
        dispatcher: Dispatcher,
    ) -> None:
        self._store, self._instance, self._feeds = store, instance, feeds
        self._pending, self._dispatcher, self._settings = pending, dispatcher, store.settings
        self._unsaved: dict[Route, int] = {}
        """The last sequence that was delivered here, until the route's cursor has reached it."""

    async def take_wakes(self) -> None:
        consumer = self._store.inbox.consumer(self._instance, self._settings.lease_validity)

        async def take(message: Message) -> None:
            sent = SentWake.of(message)
            feed = self._feeds.get(sent.key.route)
            # There is no feed for a handler that an earlier version had.
            if not sent.key.tail or not feed or not feed.takes(sent.wake):
                return await consumer.acknowledge(message)
            replay_of = sent.wake.sequence if sent.wake.replay else None
            wake = functools.partial(
                transitions.on_wake,
                wake=sent.id,
                version=feed.version,
                replay_of=replay_of,
                cause=sent.wake.cause,
            )
            answer = functools.partial(transitions.on_answer, now=sent.at)
            change = answer if sent.wake.answered else wake
            delivery = Delivery(consumer, message, sent.key, feed, change, is_answer=sent.wake.answered)
            void = functools.partial(purging.on_void_replay, wake=sent.id, route=feed.route)
            return await self._note(delivery._replace(without_letter=void) if sent.wake.replay else delivery)

        await consumer.serve(take)

    async def take_emitted(self, feed: LogFeed) -> None:
        store, route, wanted = self._store, feed.route, feed.route.source.key

        async def start() -> int:
            return await store.emitted.start_after(await store.cursors.of_route(self._instance, route))

        consumer = store.emitted.consumer(self._instance, route, self._settings.lease_validity, start)
        passed, self._unsaved[route] = await store.cursors.of_route(self._instance, route), 0

        async def take(message: Message) -> None:
            self._unsaved[route] = max(self._unsaved.get(route, 0), message.sequence)
            is_passed = passed.covers(message.sequence, message.stored_at)
            if is_passed or wanted not in types_of_emitted(message := structured(message)):
                return await consumer.acknowledge(message)
            key = RecordKey(self._instance, route.id, envelope.receipt_key(message.data))
            change = functools.partial(transitions.on_emitted, sequence=message.sequence)
            return await self._note(Delivery(consumer, message, key, feed, change, is_event=True))

        await consumer.serve(take, lambda: self._pending.changes_waiting(route.id, "") < _EMITTED_WAITING)

    async def keep_cursors(self) -> None:
        """A consumer does not outlive NATS. With a cursor, the next need not read the whole log again."""
        try:
            while True:
                await asyncio.sleep(self._settings.heartbeat)
                with contextlib.suppress(ApiError):
                    await self._save_cursors()
        finally:
            with contextlib.suppress(ApiError):
                await self._save_cursors()

    async def _save_cursors(self) -> None:
        if not self._unsaved:
            return
        store = self._store
        reached = {
            each: await store.emitted.acknowledged(self._instance, each) for each in list(self._unsaved)
        }
        await store.cursors.advance(self._instance, {each.id: cursor for each, cursor in reached.items()})
        for route, cursor in reached.items():
            if cursor.sequence >= self._unsaved[route]:
                del self._unsaved[route]

    async def _note(self, delivery: Delivery) -> None:
        # A handler that always runs again at once would otherwise never leave its record free.
        if not self._dispatcher.after_the_run(delivery.key, lambda: self._note_now(delivery)):
            await self._note_now(delivery)

    async def _note_now(self, delivery: Delivery) -> None:
        try:
            pause = await self._write(delivery)
        except Postponed:
            pause = self._settings.heartbeat
        except Exception:
            # Nothing about one event may stop the others (P4).
            log.exception("cannot note a wake or emitted event; it will come again", key=str(delivery.key))
            pause = self._settings.parked_retry
        if pause:
            await delivery.consumer.redeliver(delivery.message, pause)
        else:
            await delivery.consumer.acknowledge(delivery.message)

    async def _write(self, delivery: Delivery) -> float:
        """Returns 0 once the record has the news, and otherwise when to try again."""
        key, feed = delivery.key, delivery.feed
        known, is_guess = self._pending.known(key), True
        while True:
            record = known.record
            wanted = delivery.change(record)
            if delivery.without_letter and not await feed.has_letter(key):
                wanted = delivery.without_letter(record)
            if record and record.format > FORMAT:
                return self._settings.parked_retry
            is_busy = record is not None and bool(record.holder)
            if wanted and wanted is not record and not is_busy:
                with contextlib.suppress(Conflict):
                    known = await feed.records.write(key, wanted, known.revision)
                    break
            elif not is_guess:
                # A run that is under way may have missed an answer, and go to sleep.
                if wanted is not record or (is_busy and delivery.is_answer):
                    return self._settings.heartbeat / 4
                break
            known, is_guess = await feed.records.read(key), False
        if known.record and not known.record.done:
            self._pending.on_record(key, feed, known, delivery.message if delivery.is_event else None)
        return 0
