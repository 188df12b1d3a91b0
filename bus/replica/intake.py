"""Turns what the bus delivers into work: events, emitted events, inbox messages and nudges."""

import asyncio
import collections
import contextlib
import functools
import re
import time

from bus.jetstream.connection import Msg
from bus.jetstream.stream import Message
from bus.model import envelope, stored
from bus.model.declarations import Declaration, Route
from bus.model.keys import token
from bus.process.tasks import first_to_end
from bus.replica.delivery import Delivery
from bus.replica.dispatcher import Worker
from bus.store.consumer import Consumer
from bus.store.streams import Store

_NUDGES_KEPT = 1000
_NUDGE = re.compile(rb"(\d{1,20}) ((?:[\w%-]+\.){2}[\w%-]+)")
"""The event's sequence and the object's key."""


class Intake:
    def __init__(self, store: Store, declaration: Declaration, worker: Worker) -> None:
        self._store, self._declaration, self._worker = store, declaration, worker
        self._instance = declaration.instance
        self._routes = {route.id: route for route in declaration.routes}
        self._nudges: collections.deque[tuple[float, Route, Consumer, bytes]]
        self._nudges = collections.deque(maxlen=_NUDGES_KEPT)

    async def run(self) -> None:
        store, declaration = self._store, self._declaration
        feeds = [
            Consumer(store, store.inbox, declaration.inbox_consumer, f"{self._instance}.>", self._on_wake)
        ]
        async with contextlib.AsyncExitStack() as subscriptions:
            for route in declaration.routes:
                name, receive = declaration.consumer(route), functools.partial(self._on_event, route)
                if not route.watch:
                    feeds.append(
                        Consumer(store, store.emitted, name, f"{token(route.emitted_type)}.>", receive)
                    )
                    continue
                feeds.append(feed := Consumer(store, store.events, name, f"{route.watch.id}.>", receive))
                listener = functools.partial(self._on_nudge, route, feed)
                await subscriptions.enter_async_context(
                    store.connection.listening(store.subject("fresh", route.watch.id), listener, queue=name)
                )
            await first_to_end(self._follow_nudges(), *(feed.run() for feed in feeds))

    def _on_event(self, route: Route, feed: Consumer, message: Message) -> None:
        tail = message.key.partition(".")[2] if route.watch else envelope.receipt_key(message.data)
        delivery = Delivery(self._store, route, f"{self._instance}.{route.id}.{tail}", feed, message)
        delivery.event = message
        self._worker.receive(delivery)

    def _on_wake(self, feed: Consumer, message: Message) -> None:
        _, route_id, *tail = message.key.split(".")
        if not tail or route_id not in self._routes:
            # For a handler that an earlier version had.
            feed.release()
            self._worker.start(feed.acknowledge(message))
            return
        delivery = Delivery(self._store, self._routes[route_id], message.key, feed, message)
        delivery.wake = stored.decode(message.data, stored.Wake) or stored.Wake()
        self._worker.receive(delivery)

    def _on_nudge(self, route: Route, feed: Consumer, message: Msg) -> None:
        self._nudges.extend((time.monotonic(), route, feed, line) for line in message.data.splitlines())

    async def _follow_nudges(self) -> None:
        """Lets a fresh change pass a backlog. Its event still arrives, so a lost nudge costs only time."""
        heartbeat = self._store.settings.heartbeat
        while True:
            await asyncio.sleep(heartbeat)
            room, overdue = (
                self._store.settings.concurrency - self._worker.nudged,
                time.monotonic() - heartbeat,
            )
            while room > 0 and self._nudges and self._nudges[0][0] < overdue:
                _, route, feed, data = self._nudges.popleft()
                if (nudge := _NUDGE.fullmatch(data)) and int(nudge[1]) > feed.newest_delivered:
                    room -= 1
                    key = f"{self._instance}.{route.id}.{nudge[2].decode()}"
                    self._worker.receive(Delivery(self._store, route, key))
