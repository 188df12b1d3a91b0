"""A shared pull consumer, created again whenever it is missing or stuck."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable

import msgspec

from bus.jetstream.connection import Msg
from bus.jetstream.stream import SECOND, Message, Stream
from bus.model.errors import Unavailable
from bus.process import health
from bus.process.tasks import wait_at_most
from bus.store.streams import Store
from bus.telemetry.log import log

_IDLE_PULLS_WHEN_STUCK = 3


class Consumer:
    """Hands messages to `receive`, and pulls more as they are given back through `release`."""

    def __init__(
        self,
        store: Store,
        stream: Stream,
        name: str,
        key: str,
        receive: Callable[["Consumer", Message], None],
    ) -> None:
        self._store, self._stream, self._name, self._key, self._receive = store, stream, name, key, receive
        self._window = 2 * store.settings.concurrency
        self._pull_time = store.settings.lease_validity
        self._held = 0
        self._awaited = 0
        self._pull_inbox = ""
        self._status = ""
        self._pull_ended = asyncio.Event()
        self._has_room = asyncio.Event()
        self._has_room.set()
        self._idle_with_backlog = 0
        self.newest_delivered = 0

    async def run(self) -> None:
        inbox, pulls = self._store.connection.new_inbox(), itertools.count()
        checked_generation = 0
        try:
            async with self._store.connection.listening(f"{inbox}.*", self._on_message):
                while True:
                    health.beat(self._name, next_within=60 + self._pull_time)
                    try:
                        if checked_generation != self._store.connection.generation or not checked_generation:
                            await self._check_consumer()
                            checked_generation = self._store.connection.generation
                        if not self._has_room.is_set():
                            await wait_at_most(self._has_room, self._pull_time)
                        elif not await self._pull(f"{inbox}.{next(pulls)}"):
                            checked_generation = 0
                    except Unavailable as error:
                        checked_generation = 0
                        health.set_problem(self._name, str(error))
                        await asyncio.sleep(0.25)
        finally:
            health.retire(self._name)

    async def _pull(self, inbox: str) -> bool:
        """Returns whether anything came."""
        self._awaited = batch = self._window - self._held
        self._pull_inbox, self._status = inbox, ""
        self._pull_ended.clear()
        await self._stream.pull(self._name, inbox, batch=batch, expires=int(self._pull_time * SECOND))
        await wait_at_most(self._pull_ended, self._pull_time + 1)
        if self._awaited < batch:
            self._idle_with_backlog = 0
            return True
        if self._status not in ("", "408"):
            await asyncio.sleep(0.1)
        return False

    def _on_message(self, message: Msg) -> None:
        if message.reply:
            delivered = self._stream.delivered(message)
            self.newest_delivered = max(self.newest_delivered, delivered.sequence)
            self._held += 1
            self._awaited -= 1
            if self._held > self._window // 2:
                self._has_room.clear()
            if self._awaited <= 0:
                self._pull_ended.set()
            self._receive(self, delivered)
        elif message.subject == self._pull_inbox:
            self._status = (message.headers or {}).get("Status", "")
            self._pull_ended.set()

    def release(self) -> None:
        self._held -= 1
        if self._held <= self._window // 2:
            self._has_room.set()

    async def _check_consumer(self) -> None:
        await self._store.ready()
        info = await self._stream.consumer(self._name)
        self._idle_with_backlog = self._idle_with_backlog + 1 if info and info["num_pending"] else 0
        if self._idle_with_backlog > _IDLE_PULLS_WHEN_STUCK:
            log.warning("a consumer has a backlog but delivers nothing; replacing it", consumer=self._name)
            await self._stream.delete_consumer(self._name)
            info, self._idle_with_backlog = None, 0
        if not info:
            self.newest_delivered = 0
            await self._stream.create_consumer(
                self._name,
                self._key,
                durable_name=self._name,
                ack_policy="explicit",
                ack_wait=int(self._store.settings.lease_validity * SECOND),
                # A sleeping timer is an unacknowledged message, so a limit would let sleepers stop the feed.
                max_ack_pending=-1,
                max_deliver=-1,
            )
        health.set_problem(self._name, "")

    async def acknowledge(self, message: Message) -> None:
        await self._answer(message, b"+ACK")

    async def redeliver(self, message: Message, after: float) -> None:
        delay = msgspec.json.encode({"delay": int(min(after, 86400) * SECOND)})
        await self._answer(message, b"-NAK " + delay if after > 0 else b"-NAK")

    async def still_working(self, message: Message) -> None:
        await self._answer(message, b"+WPI")

    async def _answer(self, message: Message, answer: bytes) -> None:
        # A lost answer only means another delivery.
        with contextlib.suppress(Unavailable):
            await self._store.connection.publish(message.ack_subject, answer)
