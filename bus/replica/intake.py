"""Builds the view of pending work from the bus, keeps it current, and starts again after any doubt."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable
from typing import NoReturn

from bus.jetstream.stream import JetStreamError, Message
from bus.model.declarations import Declaration
from bus.model.errors import Postponed, Unavailable
from bus.model.keys import NO_VALUE, EventKey, RecordKey
from bus.process import health
from bus.process.clock import Clock
from bus.process.tasks import first_to_end, wait_at_most
from bus.replica.comparison import Comparison
from bus.replica.delivery import Deliveries
from bus.replica.dispatcher import Dispatcher
from bus.replica.feeds import Feed, LogFeed, ScheduleFeed, feeds_of
from bus.replica.pending import Pending
from bus.replica.roster import Roster
from bus.store.events import LISTED_HEADER
from bus.store.records import Known
from bus.store.streams import Store

_FIRST_PAUSE = 0.05
_NEWEST_EVENTS = 1000


class Intake:
    def __init__(
        self, store: Store, declaration: Declaration, dispatcher: Dispatcher, clock: Clock, process: str
    ) -> None:
        self._store, self._settings, self._instance = store, store.settings, declaration.instance
        self._declaration = declaration
        self._dispatcher, self._clock, self._process = dispatcher, clock, process
        self._feeds: dict[str, Feed] = {}
        self._takers: dict[str, list[Feed]] = {}
        """By the id of their watch."""
        self._roster = Roster(store, self._instance, clock, process)
        self._has_followed = False

    async def run(self, on_new_replicas: Callable[[], None]) -> None:
        pause = _FIRST_PAUSE
        try:
            while True:
                self._beat()
                await wait_at_most(self._store.connection.up, self._settings.lease)
                began = self._clock.monotonic()
                try:
                    await self._store.ready()
                    await self._follow(on_new_replicas)
                except Postponed as error:
                    health.set_problem("intake", str(error))
                was_brief = self._clock.monotonic() - began < self._settings.lease
                await asyncio.sleep(
                    pause := min(2 * pause, self._settings.heartbeat) if was_brief else _FIRST_PAUSE
                )
        finally:
            health.retire("intake")
            await self._roster.leave()

    def _beat(self) -> None:
        health.beat("intake", next_within=60 + self._settings.lease)

    async def _find_feeds(self) -> None:
        scheduled_at: dict[str, float] = {}
        if scheduled := {route.id for route in self._declaration.routes if route.schedule}:
            found = (await self._store.control.registration(self._instance).read()).value
            if not found or not scheduled <= found.scheduled_at.keys():
                raise Unavailable("the schedules are not registered yet")
            scheduled_at = found.scheduled_at
        self._feeds, self._takers = feeds_of(self._store, self._declaration, scheduled_at), {}
        for feed in self._feeds.values():
            if feed.watch_id:
                self._takers.setdefault(feed.watch_id, []).append(feed)

    async def _follow(self, on_new_replicas: Callable[[], None]) -> None:
        connection = self._store.connection.generation
        await self._find_feeds()
        comparison = Comparison(self._store, self._clock, set(self._takers))
        pending = Pending(
            self._settings,
            self._clock,
            self._process,
            brake=self._declaration.brake,
            owns=self._roster.owns,
            may_be_outdated=comparison.may_be_outdated,
            busy=self._dispatcher.running,
            on_change=self._dispatcher.fill,
        )
        await comparison.begin(after_a_break=self._has_followed)
        self._has_followed = True
        await self._roster.join()
        # `pause` waits only for the replicas in the roster, so it may have returned just before we joined.
        name, dry_run = self._declaration.name, self._declaration.dry_run
        while await self._store.control.is_paused(name, dry_run):  # noqa: ASYNC110
            await asyncio.sleep(self._settings.heartbeat)

        async def share_again() -> None:
            on_new_replicas()
            await pending.schedule_all()

        async def compare_then_watch() -> None:
            await comparison.wait(pending.schedule_outdated)
            await asyncio.Event().wait()

        await first_to_end(
            self._load_and_follow(pending, connection),
            self._roster.stay(share_again),
            compare_then_watch(),
            self._until_reconnected(connection),
        )

    async def _load_and_follow(self, pending: Pending, connection: int) -> None:
        store, patience = self._store, self._settings.lease_validity
        on_record = functools.partial(self._on_record, pending)
        tables = dict.fromkeys(feed.records for feed in self._feeds.values())
        records = {table: table.follower(self._instance, on_record) for table in tables}
        events = store.events.followers(
            self._instance, self._takers, functools.partial(self._on_event, pending)
        )
        deliveries = Deliveries(store, self._instance, self._feeds, pending, self._dispatcher)

        pause, loaded = self._settings.heartbeat / 4, asyncio.Event()

        async def follow_events() -> None:
            for follower in events:
                await follower.catch_up(patience)
            pending.loaded()
            loaded.set()
            health.set_problem("intake", "")
            await first_to_end(asyncio.Event().wait(), *(_for_ever(each.follow, patience) for each in events))

        async def follow_all() -> None:
            # Records first, so that an event that was handled long ago never enters the queue.
            # Receipts can be a million, and are needed only for retries, so nothing waits for them.
            if store.records in records:
                await records[store.records].catch_up(patience)
            for feed in self._feeds.values():
                if isinstance(feed, ScheduleFeed) and feed.own_event:
                    pending.on_event(RecordKey(self._instance, feed.route.id, NO_VALUE), feed, feed.own_event)
            await first_to_end(
                follow_events(),
                *(_for_ever(each.follow_in_batches, patience, pause) for each in records.values()),
                deliveries.take_wakes(),
                deliveries.keep_cursors(),
                *(
                    deliveries.take_emitted(each)
                    for each in self._feeds.values()
                    if isinstance(each, LogFeed)
                ),
            )

        async def follow_fresh_events_meanwhile() -> None:
            if self._takers and await store.events.are_many():
                await first_to_end(loaded.wait(), self._follow_fresh_events(pending))
            await asyncio.Event().wait()

        async with contextlib.AsyncExitStack() as stack:
            for follower in (*records.values(), *events):
                await stack.enter_async_context(follower.opened())
            with self._dispatcher.working_on(pending, connection):
                await first_to_end(follow_all(), follow_fresh_events_meanwhile())

    async def _follow_fresh_events(self, pending: Pending) -> None:
        """Lets them overtake a long load, which delivers them too. A record that is missed is a conflict."""
        store, long_ago = self._store, self._clock.now() - 2 * self._settings.lease

        def on_event(key: EventKey, message: Message) -> None:
            if message.stored_at > long_ago and LISTED_HEADER not in (message.headers or ()):
                self._on_event(pending, key, message)

        start = await store.events.last_sequence() - _NEWEST_EVENTS
        followers = store.events.followers(self._instance, self._takers, on_event, start)
        async with contextlib.AsyncExitStack() as stack:
            try:
                for follower in followers:
                    await stack.enter_async_context(follower.opened())
            except JetStreamError:
                # NATS may allow no more consumers, and the load can do without these.
                await stack.aclose()
                await asyncio.Event().wait()
            await first_to_end(*(_for_ever(each.follow, self._settings.lease_validity) for each in followers))

    def _on_event(self, pending: Pending, key: EventKey, message: Message) -> None:
        for feed in self._takers.get(key.source, ()):
            pending.on_event(RecordKey(self._instance, feed.route.id, key.tail), feed, message)

    def _on_record(self, pending: Pending, key: RecordKey, known: Known) -> None:
        if feed := self._feeds.get(key.route):
            pending.on_record(key, feed, known)

    async def _until_reconnected(self, connection: int) -> None:
        while self._store.connection.generation == connection and self._store.connection.up.is_set():
            self._beat()
            await asyncio.sleep(self._settings.heartbeat)
        raise Unavailable("lost the connection to NATS")


async def _for_ever(step: Callable[..., Awaitable[None]], *arguments: float) -> NoReturn:
    while True:
        await step(*arguments)
