"""Two ways to keep reading a stream: alone and in order, or shared among replicas with acknowledgements."""

import asyncio
import contextlib
import itertools
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable

import msgspec

from bus.jetstream.connection import Msg
from bus.jetstream.stream import SECOND, Message, Stream
from bus.model.errors import Unavailable
from bus.process.tasks import wait_at_most
from bus.telemetry.log import log

_FOLLOWED_AT_ONCE = 1000
_SHARED_AT_ONCE = 64
_IDLE_PULLS_WHEN_STUCK = 3
_NO_MESSAGES, _EXPIRED = "404", "408"


def _from(sequence: int) -> dict[str, object]:
    return {"deliver_policy": "by_start_sequence", "opt_start_seq": sequence} if sequence > 1 else {}


class _Puller:
    """Makes one pull request at a time, and hands over each message as it arrives."""

    def __init__(self, stream: Stream, name: str, receive: Callable[[Message], None]) -> None:
        self._stream, self._name, self._receive = stream, name, receive
        self._inbox, self._pulls = stream.connection.new_inbox(), itertools.count()
        self._generation = stream.connection.generation
        self._this_pull = self._status = ""
        self._received = self._batch = self._unsent = 0
        self._ended = asyncio.Event()
        self._failure: Exception | None = None
        self._is_silent = False

    def listening(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._stream.connection.listening(f"{self._inbox}.*", self._on_message)

    async def pull(self, batch: int, wait: float, *, at_once: bool = False) -> bool:
        """Returns whether more may be waiting. Raises Unavailable if the consumer or connection is lost.

        It ends when the batch is full, and otherwise after `wait` seconds or, with `at_once`, as soon as no
        message is left.
        """
        self._this_pull, self._status = f"{self._inbox}.{next(self._pulls)}", ""
        self._received, self._unsent, self._batch = 0, 0, batch
        self._ended.clear()
        ending = {"no_wait": True} if at_once else {"expires": int(wait * SECOND)}
        # The server may allow only a smaller batch.
        self._batch = await self._stream.pull(self._name, self._this_pull, batch=batch, **ending)
        received = None
        while not self._ended.is_set() and received != self._received < self._batch:
            received = self._received
            await wait_at_most(self._ended, wait + 1)
        if self._failure:
            raise self._failure
        if self._generation != self._stream.connection.generation:
            raise Unavailable("lost the connection to NATS")
        is_unfinished = not self._ended.is_set() and self._received < self._batch
        was_silent, self._is_silent = self._is_silent, is_unfinished and not self._status
        if self._status in (_NO_MESSAGES, _EXPIRED):
            return False
        # NATS 2.9.10 drops a pull without a word if a message comes just as it expires. The next one gets it.
        if self._is_silent and not (was_silent or at_once) and await self._has_consumer():
            return False
        if is_unfinished:
            raise Unavailable(f"the consumer {self._name} does not answer")
        if not self._received:
            raise Unavailable(f"the consumer {self._name} ended a read with the status {self._status}")
        return True

    async def _has_consumer(self) -> bool:
        """Nobody answers for one whose node has gone, and starting again must not wait for that."""
        try:
            return await asyncio.wait_for(self._stream.consumer(self._name), 1) is not None
        except TimeoutError:
            return False

    def _on_message(self, message: Msg) -> None:
        if message.reply:
            self._received += 1
            try:
                self._receive(self._stream.delivered(message))
            except Exception as error:
                self._failure = self._failure or error
        elif message.subject == self._this_pull:
            headers = message.headers or {}
            self._status = headers.get("Status", "")
            # A replicated consumer delivers only once a second node knows of it, so this status can overtake
            # the messages of its own pull. It tells how many of the batch will not come.
            self._unsent = int(headers.get("Nats-Pending-Messages", self._batch))
        if self._received + self._unsent >= self._batch or self._failure:
            self._ended.set()


class Follower:
    """Delivers all that a stream holds for a pattern and then all that it gains, in order and with no gap.

    Any doubt raises Unavailable, after which the reader must start again from nothing. On a NATS cluster
    it can lag behind the stream's leader.
    """

    def __init__(
        self, stream: Stream, owner: str, pattern: str, receive: Callable[[Message], None], start: int = 1
    ) -> None:
        self._stream, self._pattern, self._receive, self._start = stream, pattern, receive, start
        self._name = f"{owner}_follow_{secrets.token_hex(6)}"
        self._puller = _Puller(stream, self._name, self._on_message)
        self._count = 0

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            await self._stream.create_consumer(
                self._name,
                self._pattern,
                ack_policy="none",
                num_replicas=1,
                inactive_threshold=60 * SECOND,
                **_from(self._start),
            )
            async with self._puller.listening():
                yield
        finally:
            with contextlib.suppress(Unavailable):
                await self._stream.delete_consumer(self._name)

    async def catch_up(self, patience: float) -> None:
        while await self._puller.pull(_FOLLOWED_AT_ONCE, patience, at_once=True):
            pass

    async def follow(self, patience: float) -> None:
        """Delivers messages the moment that they are stored, for up to `patience` seconds."""
        await self._puller.pull(_FOLLOWED_AT_ONCE, patience)

    async def follow_in_batches(self, patience: float, pause: float) -> None:
        """Waits for one message, and gathers the next for `pause` seconds. Replaced ones are never read."""
        if await self._puller.pull(1, patience):
            await asyncio.sleep(pause)
            await self.catch_up(patience)

    def _on_message(self, message: Message) -> None:
        self._count += 1
        if message.consumer_sequence != self._count:
            raise Unavailable(f"a read of stream {self._stream.name} skipped messages")
        self._receive(message)


class SharedConsumer:
    """Gives each message to one of the replicas, again and again until it is acknowledged."""

    def __init__(
        self,
        stream: Stream,
        name: str,
        pattern: str,
        patience: float,
        start: Callable[[], Awaitable[int]] | None = None,
    ) -> None:
        """`start` gives the sequence to begin at, whenever the consumer has to be made."""
        self._stream, self._name, self._pattern, self._patience = stream, name, pattern, patience
        self._start, self._idle_with_backlog = start, 0

    async def serve(
        self, take: Callable[[Message], Awaitable[None]], room: Callable[[], bool] = lambda: True
    ) -> None:
        """Awaits `take` for each message, a batch at a time while there is `room`. Ends in Unavailable."""
        batch: list[Message] = []
        puller = _Puller(self._stream, self._name, batch.append)
        async with puller.listening():
            await self._ensure()
            while True:
                if not room():
                    await asyncio.sleep(self._patience / 40)
                elif await puller.pull(1, self._patience):
                    self._idle_with_backlog = 0
                    await puller.pull(_SHARED_AT_ONCE, self._patience, at_once=True)
                else:
                    await self._ensure()
                taking = [take(message) for message in batch]
                batch.clear()
                await asyncio.gather(*taking)

    async def _ensure(self) -> None:
        info = await self._stream.consumer(self._name)
        self._idle_with_backlog = self._idle_with_backlog + 1 if info and info["num_pending"] else 0
        if self._idle_with_backlog > _IDLE_PULLS_WHEN_STUCK:
            log.warning("a consumer has a backlog but delivers nothing; replacing it", consumer=self._name)
            await self._stream.delete_consumer(self._name)
            info, self._idle_with_backlog = None, 0
        if not info:
            start = await self._start() if self._start else 1
            await self._stream.create_consumer(
                self._name,
                self._pattern,
                durable_name=self._name,
                ack_policy="explicit",
                ack_wait=int(self._patience * SECOND),
                max_ack_pending=-1,
                max_deliver=-1,
                **_from(start),
            )

    async def acknowledge(self, message: Message) -> None:
        await self._answer(message, b"+ACK")

    async def redeliver(self, message: Message, after: float) -> None:
        await self._answer(message, b"-NAK " + msgspec.json.encode({"delay": int(after * SECOND)}))

    async def _answer(self, message: Message, answer: bytes) -> None:
        # A lost answer only means another delivery.
        with contextlib.suppress(Unavailable):
            await self._stream.connection.publish(message.ack_subject, answer)
