"""A JetStream stream as a store of messages by key, where a key is the subject after `<prefix>.<stream>.`."""

import asyncio
import base64
import contextlib
import dataclasses
import datetime
import secrets
from collections.abc import AsyncIterator
from typing import Any, TypeVar

import msgspec

from bus.jetstream.connection import REQUEST_TIMEOUT, Connection, Msg, NoResponders
from bus.model import envelope, stored
from bus.model.errors import Conflict, Held, Unavailable

T = TypeVar("T")
SECOND = 10**9
NO_SUCH_STREAM, NO_SUCH_CONSUMER = 10059, 10014
_NO_SUCH_MESSAGE, _DELETE_FAILED, _SEQUENCE_NOT_FOUND = 10037, 10057, 10043
_WRONG_LAST = (10070, 10071, 10164)
_STORE_FAILED = 10077
_NEVER = "0001-"
_SCAN_BATCH = 1000
PULL_BYTES = 8 * 2**20


class JetStreamError(Unavailable):
    """`status` is JetStream's error code."""


@dataclasses.dataclass(slots=True)
class Message:
    key: str
    sequence: int
    stored_at: float
    data: bytes
    headers: dict[str, str] | None = None
    ack_subject: str = ""
    consumer_sequence: int = 0

    @property
    def event_header(self) -> str:
        """Empty unless the bridge published it and a consumer delivered it."""
        return (self.headers or {}).get(envelope.HEADER, "")


class _Problem(msgspec.Struct):
    err_code: int = 0
    description: str = ""


class _Acknowledgement(msgspec.Struct):
    seq: int = 0
    error: _Problem | None = None


_decode_acknowledgement = msgspec.json.Decoder(_Acknowledgement).decode


class Stream:
    def __init__(self, connection: Connection, prefix: str, kind: str) -> None:
        self.connection = connection
        self.name = f"{prefix}_{kind}"
        self.base = f"{prefix}.{kind}."
        self.missing = False
        """Set when a call suggests that the stream has to be created again."""
        self._confirmed_on = 0

    async def api(self, operation: str, body: dict[str, Any] | None = None, *names: str) -> dict[str, Any]:
        is_unconfirmed = self.missing or self._confirmed_on != self.connection.generation
        if is_unconfirmed and operation not in ("STREAM.INFO", "STREAM.CREATE"):
            await self.state()
        subject = ".".join(("$JS.API", operation, self.name, *names))
        try:
            reply = await self.connection.request(subject, msgspec.json.encode(body) if body else b"")
        except NoResponders:
            raise Unavailable("JetStream does not answer: start nats-server with JetStream enabled") from None
        answer: dict[str, Any] = msgspec.json.decode(reply.data)
        if error := answer.get("error"):
            self.missing = self.missing or error.get("err_code") == NO_SUCH_STREAM
            raise JetStreamError(
                f"stream {self.name}: {error.get('description')}", status=error.get("err_code", 0)
            )
        return answer

    async def _api_unless(self, codes: tuple[int, ...], *call: Any) -> dict[str, Any] | None:
        try:
            return await self.api(*call)
        except JetStreamError as error:
            if error.status in codes:
                return None
            raise

    async def state(self) -> dict[str, Any]:
        """Also confirms that the stream is whole: NATS 2.9 crashes on a read of one that is being created."""
        generation = self.connection.generation
        while (info := await self.api("STREAM.INFO"))["created"].startswith(_NEVER):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        self._confirmed_on = generation
        return dict(info["state"])

    async def put(self, key: str, data: bytes, *, replaces: int | None = None) -> int:
        """Returns the new sequence. With `replaces` (0 for a new key) it is compare-and-set."""
        headers = None if replaces is None else {"Nats-Expected-Last-Subject-Sequence": str(replaces)}
        return await self.stored(await self.connection.send(self.base + key, data, headers))

    async def stored(self, reply: asyncio.Future[Msg]) -> int:
        try:
            acknowledgement = _decode_acknowledgement((await reply).data)
        except NoResponders:
            self.missing = True
            raise Unavailable(f"stream {self.name} does not answer") from None
        if not (error := acknowledgement.error):
            return acknowledgement.seq
        if error.err_code in _WRONG_LAST:
            raise Conflict(f"stream {self.name}: {error.description}", status=409, reason="Conflict")
        if error.err_code == _STORE_FAILED and "maximum" in error.description:
            raise Held(f"stream {self.name} is full: {error.description}")
        raise JetStreamError(f"stream {self.name}: {error.description}", status=error.err_code)

    async def last(self, key: str) -> Message | None:
        return await self._get({"last_by_subj": self.base + key})

    async def read(self, key: str, shape: type[T]) -> tuple[T | None, int]:
        """The value, or None if it is absent or garbage, and the revision that a `put` would replace."""
        message = await self.last(key)
        return (stored.decode(message.data, shape), message.sequence) if message else (None, 0)

    async def at(self, sequence: int) -> Message | None:
        return await self._get({"seq": sequence})

    async def walk(self, key: str) -> AsyncIterator[Message]:
        """Like `scan`, with a request for each message and no consumer: for a few messages."""
        sequence = 1
        while message := await self._get({"seq": sequence, "next_by_subj": self.base + key}):
            sequence = message.sequence + 1
            yield message

    async def _get(self, query: dict[str, Any]) -> Message | None:
        # Asks the leader: a direct get may be answered by a replica that is behind.
        if not (answer := await self._api_unless((_NO_SUCH_MESSAGE,), "STREAM.MSG.GET", query)):
            return None
        found = answer["message"]
        # Whole microseconds, as in `delivered`: the time identifies an inbox message.
        stored_at = datetime.datetime.fromisoformat(found["time"]).timestamp()
        return Message(
            found["subject"][len(self.base) :],
            found["seq"],
            stored_at,
            base64.b64decode(found.get("data", "")),
        )

    async def delete(self, sequence: int) -> None:
        """By sequence, so that a newer message on the same key survives."""
        gone = (_NO_SUCH_MESSAGE, _DELETE_FAILED, _SEQUENCE_NOT_FOUND)
        await self._api_unless(gone, "STREAM.MSG.DELETE", {"seq": sequence, "no_erase": True})

    async def purge(self, key: str) -> None:
        await self.api("STREAM.PURGE", {"filter": self.base + key})

    async def create_consumer(self, name: str, key: str, **config: Any) -> dict[str, Any]:
        # In memory, since consumers on file can wedge after a crash; the records say what is done.
        config = {"name": name, "filter_subject": self.base + key, "mem_storage": True, **config}
        return await self.api(
            "CONSUMER.CREATE", {"stream_name": self.name, "config": config}, name, self.base + key
        )

    async def consumer(self, name: str) -> dict[str, Any] | None:
        return await self._api_unless((NO_SUCH_CONSUMER,), "CONSUMER.INFO", None, name)

    async def delete_consumer(self, name: str) -> None:
        await self._api_unless((NO_SUCH_CONSUMER,), "CONSUMER.DELETE", None, name)

    async def consumer_names(self) -> list[str]:
        names: list[str] = []
        while page := (await self.api("CONSUMER.NAMES", {"offset": len(names)}))["consumers"]:
            if page[0] in names:
                break
            names += page
        return names

    async def pull(self, consumer: str, inbox: str, **request: int) -> None:
        body = msgspec.json.encode({"max_bytes": PULL_BYTES, **request})
        await self.connection.publish(f"$JS.API.CONSUMER.MSG.NEXT.{self.name}.{consumer}", body, reply=inbox)

    def delivered(self, message: Msg) -> Message:
        # An ack subject has two more fields in front when the server uses a JetStream domain.
        fields = message.reply.split(".")
        sequence, consumer_sequence, stored_at = fields[5:8] if len(fields) == 9 else fields[7:10]
        key = message.subject[len(self.base) :]
        return Message(
            key,
            int(sequence),
            int(stored_at) // 1000 / 1e6,
            message.data,
            message.headers,
            message.reply,
            int(consumer_sequence),
        )

    async def scan(
        self, key: str = ">", *, start: int = 1, headers_only: bool = False
    ) -> AsyncIterator[Message]:
        """Every matching message in order, or Unavailable: never a silent part of them."""
        name, inbox = f"scan_{secrets.token_hex(6)}", self.connection.new_inbox()
        arrivals: asyncio.Queue[Msg] = asyncio.Queue()
        created = await self.create_consumer(
            name,
            key,
            deliver_policy="by_start_sequence",
            opt_start_seq=start,
            ack_policy="none",
            headers_only=headers_only,
            num_replicas=1,
            inactive_threshold=60 * SECOND,
        )
        try:
            async with self.connection.listening(f"{inbox}.*", arrivals.put_nowait):
                count, pending = 0, created["num_pending"]
                while pending:
                    await self.pull(name, this_pull := f"{inbox}.{count}", batch=_SCAN_BATCH, no_wait=True)
                    for _ in range(_SCAN_BATCH):
                        arrival = await self._next(arrivals, this_pull)
                        if not arrival.reply:
                            pending = self._more_after(arrival)
                            break
                        message, count = self.delivered(arrival), count + 1
                        if message.consumer_sequence != count:
                            raise Unavailable(f"a read of stream {self.name} skipped messages")
                        yield message
        finally:
            with contextlib.suppress(Unavailable):
                await self.connection.publish(f"$JS.API.CONSUMER.DELETE.{self.name}.{name}", b"", reply=inbox)

    async def _next(self, arrivals: asyncio.Queue[Msg], this_pull: str) -> Msg:
        """Skips the status with which newer servers follow a full batch: it is not about this pull."""
        try:
            while True:
                if arrivals.qsize():
                    arrival = arrivals.get_nowait()
                else:
                    async with asyncio.timeout(REQUEST_TIMEOUT):
                        arrival = await arrivals.get()
                if arrival.reply or arrival.subject == this_pull:
                    return arrival
        except TimeoutError:
            raise Unavailable(f"a read of stream {self.name} stalled") from None

    def _more_after(self, status: Msg) -> bool:
        headers = status.headers or {}
        description = headers.get("Description", "")
        if headers.get("Status") in ("404", "408") and "Requests Pending" not in description:
            return False
        if "MaxBytes" in description or "Batch Completed" in description:
            return True
        raise Unavailable(f"a read of stream {self.name} ended early: {headers}")
