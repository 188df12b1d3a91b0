"""A JetStream stream as a store of messages by key, where a key is the subject after `<prefix>.<stream>.`."""

import asyncio
import base64
import contextlib
import dataclasses
import datetime
import secrets
from collections.abc import AsyncIterator
from typing import Any, Protocol, TypeVar

import msgspec

from bus.jetstream import address
from bus.jetstream.client import headers_in
from bus.jetstream.connection import Connection, Msg, NoResponders
from bus.jetstream.limits import MAX_CONTROL_LINE
from bus.jetstream.scan import PULL_BYTES, scanned
from bus.model import envelope, stored
from bus.model.errors import Conflict, Held, Unavailable
from bus.process.tasks import end_all
from bus.telemetry.log import log

T = TypeVar("T")
SECOND = 10**9
NO_SUCH_STREAM, NO_SUCH_CONSUMER = 10059, 10014
_NO_SUCH_MESSAGE, _DELETE_FAILED, _SEQUENCE_NOT_FOUND = 10037, 10057, 10043
_WRONG_LAST = (10070, 10071, 10164)
_STORE_FAILED = 10077
ACCOUNT_FULL = 10002
_OUT_OF_ROOM = {
    10023: "the server's max_file_store",
    ACCOUNT_FULL: "the account's max_file",
}
_SETTINGS_BEHIND = _OUT_OF_ROOM | {
    10026: "max_consumers",
    10027: "the account's max_streams",
    10047: "the server's max_file_store or the account's max_file",
    10113: "the account's max_bytes_required",
}
_NEVER = "0001-"
_SCANS_AT_ONCE = 16
"""For each stream and process. By default NATS allows a stream 1,000 consumers."""
_MOST_WALKED = 32
_ASKED_AT_ONCE = 256
_PULL_LIMITS = {"batch": "max_batch", "expires": "max_expires", "max_bytes": "max_bytes"}
_DELIVERY_OVERHEAD = 2 * MAX_CONTROL_LINE
_REMOTE_PULL_BYTES = 2**19
"""On a laptop's line, the reply to any other request waits behind a whole pull."""


class JetStreamError(Unavailable):
    """`status` is JetStream's error code."""


class StoreFull(JetStreamError):
    """The server or the account has no room, whatever the stream."""


@dataclasses.dataclass(slots=True)
class Message:
    key: str
    sequence: int
    stored_at: float
    data: bytes
    headers: dict[str, str] | None = None
    ack_subject: str = ""
    consumer_sequence: int = 0
    is_revived: bool = False
    """NATS brought it back after its key was deleted. It has no data, but a `put` must replace it."""

    @property
    def event_header(self) -> str:
        """Empty unless the bridge published it."""
        return (self.headers or {}).get(envelope.HEADER, "")

    @property
    def event_id(self) -> str:
        return self.event_header.partition(" ")[2]


class _LiveSequences(Protocol):
    async def refresh(self) -> None: ...

    def excludes(self, message: Message) -> bool: ...


class _Problem(msgspec.Struct):
    err_code: int = 0
    description: str = ""


class _Acknowledgement(msgspec.Struct):
    seq: int = 0
    error: _Problem | None = None


_decode_acknowledgement = msgspec.json.Decoder(_Acknowledgement).decode


class Stream:
    def __init__(self, connection: Connection, prefix: str, kind: str) -> None:
        self.connection, self.kind = connection, kind
        self.name = f"{prefix}_{kind}"
        self.base = f"{prefix}.{kind}."
        self.missing = False
        """Set when a call suggests that the stream has to be created again."""
        self.live_sequences: _LiveSequences | None = None
        self._limits_met: set[int] = set()
        self._confirmed_on = 0
        self._config: dict[str, Any] = {}
        """As last seen. Every read is preceded by at least one `info`."""
        self._pull_limits: dict[str, dict[str, int]] = {}
        self._scans = asyncio.Semaphore(_SCANS_AT_ONCE)

    def _api_subject(self, operation: str, *names: str) -> str:
        return ".".join((self.connection.jetstream_api, operation, self.name, *names))

    async def api(self, operation: str, body: dict[str, Any] | None = None, *names: str) -> dict[str, Any]:
        is_unconfirmed = self.missing or self._confirmed_on != self.connection.generation
        if is_unconfirmed and operation not in ("STREAM.INFO", "STREAM.CREATE", "STREAM.DELETE"):
            await self.state()
        subject = self._api_subject(operation, *names)
        try:
            reply = await self.connection.request(subject, msgspec.json.encode(body) if body else b"")
        except NoResponders as error:
            fix = "start nats-server with JetStream enabled, or check NATS_JETSTREAM_DOMAIN"
            raise Unavailable(f"JetStream does not answer: {fix}") from error
        answer: dict[str, Any] = msgspec.json.decode(reply.data)
        if problem := answer.get("error"):
            code, description = problem.get("err_code", 0), problem.get("description")
            self.missing = self.missing or code == NO_SUCH_STREAM
            if operation == "CONSUMER.CREATE" and code in _SETTINGS_BEHIND.keys() - self._limits_met:
                # Readers try again without a word, as they do in an outage, but this will not pass.
                self._limits_met.add(code)
                log.warning("NATS refuses a consumer", cause=str(self._refusal(code, description)))
            # In a variable, the error and this frame would hold each other: garbage for each absent key.
            raise self._refusal(code, description)
        return answer

    def _refusal(self, code: int, description: str) -> JetStreamError:
        setting = f" (the limit is {_SETTINGS_BEHIND[code]})" if code in _SETTINGS_BEHIND else ""
        return JetStreamError(f"stream {self.name}: {description}{setting}", status=code)

    async def _api_unless(self, codes: tuple[int, ...], *call: Any) -> dict[str, Any] | None:
        try:
            return await self.api(*call)
        except JetStreamError as error:
            if error.status in codes:
                return None
            raise

    async def state(self) -> dict[str, Any]:
        return dict((await self.info())["state"])

    async def info(self) -> dict[str, Any]:
        """Also confirms that the stream is whole: NATS 2.9 crashes on a read of one that is being created."""
        generation = self.connection.generation
        while (info := await self.api("STREAM.INFO"))["created"].startswith(_NEVER):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        self._confirmed_on, self._config = generation, info["config"]
        return info

    @property
    def replaces(self) -> bool:
        """Whether a message takes the place of its key's last, so that each write moves a key to the end."""
        return bool(self._config.get("max_msgs_per_subject") == 1)

    async def count(self, pattern: str) -> int:
        return int((await self.brief_consumer(pattern))["num_pending"])

    async def brief_consumer(self, pattern: str) -> dict[str, Any]:
        """What the server says of a new consumer, which is deleted at once."""
        name = f"brief_{secrets.token_hex(6)}"
        config = {"ack_policy": "none", "num_replicas": 1, "inactive_threshold": 5 * SECOND}
        created = await self.create_consumer(name, pattern, **config)
        await self.delete_consumer(name)
        return created

    async def put(
        self, key: str, data: bytes, *, replaces: int | None = None, headers: dict[str, str] | None = None
    ) -> int:
        """Returns the new sequence. With `replaces` (0 for a new key) it is compare-and-set."""
        if replaces is not None:
            headers = {"Nats-Expected-Last-Subject-Sequence": str(replaces), **(headers or {})}
        return await self.stored(await self.connection.send(self.base + key, data, headers))

    async def stored(self, reply: asyncio.Future[Msg]) -> int:
        try:
            acknowledgement = _decode_acknowledgement((await reply).data)
        except NoResponders as silence:
            self.missing = True
            raise Unavailable(f"stream {self.name} does not answer", reason="NoStream") from silence
        if not (error := acknowledgement.error):
            return acknowledgement.seq
        if error.err_code in _WRONG_LAST:
            raise Conflict(f"stream {self.name}: {error.description}", status=409, reason="Conflict")
        # A full stream shares its code with every other failure of the store.
        if error.err_code == _STORE_FAILED and "maximum" in error.description:
            raise Held(f"stream {self.name} is full: {error.description}")
        if setting := _OUT_OF_ROOM.get(error.err_code):
            raise StoreFull(f"NATS is full: it has reached {setting}", status=error.err_code)
        raise self._refusal(error.err_code, error.description)

    async def last(self, key: str) -> Message | None:
        return await self._get({"last_by_subj": self.base + key})

    async def read(self, key: str, shape: type[T]) -> tuple[T | None, int]:
        """The value, or None if it is absent or garbage, and the revision that a `put` would replace."""
        message = await self.last(key)
        return (stored.decode(message.data, shape), message.sequence) if message else (None, 0)

    async def at(self, sequence: int) -> Message | None:
        return await self._get({"seq": sequence})

    async def walk(self, key: str, *, start: int = 1) -> AsyncIterator[Message]:
        """Like `scan`, with a request for each message and no consumer: for a few messages.

        If they turn out to be many, or are rewritten as fast as it asks, it reads the rest in batches.
        """
        met: list[str] = []
        while message := await self.first(key, start):
            start = message.sequence + 1
            yield message
            if len(met) >= _MOST_WALKED or (self.replaces and message.key in met):
                break
            met.append(message.key)
        else:
            return
        if self._config.get("retention") == "workqueue":
            # It allows no second consumer.
            for message in await self.latest(key):
                if message.sequence >= start:
                    yield message
        else:
            async with contextlib.aclosing(scanned(self, key, start, headers_only=False)) as messages:
                async for message in messages:
                    yield message

    async def latest(self, pattern: str) -> list[Message]:
        """The last message of each key that exists when it begins, in order. It needs no consumer.

        It takes two round trips for a few hundred keys, however often they are rewritten meanwhile.
        """
        found: list[Message | None] = []
        wanted = await self._keys(pattern)
        for first in range(0, len(wanted), _ASKED_AT_ONCE):
            asking = [asyncio.create_task(self.last(key)) for key in wanted[first : first + _ASKED_AT_ONCE]]
            try:
                found += await asyncio.gather(*asking)
            finally:
                await end_all(asking)
        return sorted(filter(None, found), key=lambda message: message.sequence)

    async def _keys(self, pattern: str) -> list[str]:
        if self.missing or self._confirmed_on != self.connection.generation:
            await self.state()
        subjects: list[str] = []
        while True:
            info = await self.api(
                "STREAM.INFO", {"subjects_filter": self.base + pattern, "offset": len(subjects)}
            )
            if (cluster := info.get("cluster", {})).get("name") and not cluster.get("leader"):
                # Then any node answers, and it may lack keys.
                raise Unavailable(f"stream {self.name} has no leader")
            subjects += (page := info["state"].get("subjects") or {})
            if not page or len(subjects) >= info.get("total", 0):
                return [subject[len(self.base) :] for subject in subjects]

    async def first(self, key: str, start: int) -> Message | None:
        return await self._get({"seq": start, "next_by_subj": self.base + key})

    async def _get(self, query: dict[str, Any]) -> Message | None:
        suspect = 0
        while (message := await self._get_unscreened(query)) and self.live_sequences:
            await self.live_sequences.refresh()
            # A list that is newer than the answer also lacks a message that has just been replaced.
            if not self._screened(message).is_revived or message.sequence == suspect:
                break
            suspect = message.sequence
        return message

    async def _get_unscreened(self, query: dict[str, Any]) -> Message | None:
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
            headers_in(base64.b64decode(found["hdrs"])) if "hdrs" in found else None,
        )

    def _screened(self, message: Message) -> Message:
        if self.live_sequences and self.live_sequences.excludes(message):
            message.is_revived, message.data, message.headers = True, b"", None
        return message

    async def delete(self, sequence: int) -> None:
        """By sequence, so that a newer message on the same key survives."""
        gone = (_NO_SUCH_MESSAGE, _DELETE_FAILED, _SEQUENCE_NOT_FOUND)
        await self._api_unless(gone, "STREAM.MSG.DELETE", {"seq": sequence, "no_erase": True})

    async def purge(self, key: str) -> None:
        await self.api("STREAM.PURGE", {"filter": self.base + key})

    async def create_consumer(self, name: str, key: str, **config: Any) -> dict[str, Any]:
        # In memory, since consumers on file can wedge after a crash; the records say what is done.
        config = {"name": name, "filter_subject": self.base + key, "mem_storage": True, **config}
        created = await self.api(
            "CONSUMER.CREATE", {"stream_name": self.name, "config": config}, name, self.base + key
        )
        self._note_pull_limits(name, created)
        if self.live_sequences:
            # Once is enough: a consumer in memory does not outlive a crash of its server.
            await self.live_sequences.refresh()
        return created

    async def consumer(self, name: str) -> dict[str, Any] | None:
        if found := await self._api_unless((NO_SUCH_CONSUMER,), "CONSUMER.INFO", None, name):
            self._note_pull_limits(name, found)
        return found

    def _note_pull_limits(self, name: str, consumer: dict[str, Any]) -> None:
        """The server writes its own limits into a consumer's configuration."""
        limits = {field: consumer["config"].get(setting, 0) for field, setting in _PULL_LIMITS.items()}
        self._pull_limits[name] = {field: limit for field, limit in limits.items() if limit > 0}

    async def delete_consumer(self, name: str) -> None:
        self._pull_limits.pop(name, None)
        await self._api_unless((NO_SUCH_CONSUMER,), "CONSUMER.DELETE", None, name)

    async def drop_consumer(self, name: str) -> None:
        """Deletes it without waiting for the answer. One that is left over expires by itself."""
        self._pull_limits.pop(name, None)
        with contextlib.suppress(Unavailable):
            subject = self._api_subject("CONSUMER.DELETE", name)
            await self.connection.publish(subject, b"", reply=self.connection.new_inbox())

    async def consumer_names(self) -> list[str]:
        names: list[str] = []
        while page := (await self.api("CONSUMER.NAMES", {"offset": len(names)}))["consumers"]:
            if page[0] in names:
                break
            names += page
        return names

    async def pull(self, consumer: str, inbox: str, **request: int) -> int:
        """Returns the batch that was asked for, which is smaller if the consumer has a limit.

        Its limits are those that `create_consumer` or `consumer` last saw.
        """
        largest = self.connection.max_payload + _DELIVERY_OVERHEAD
        most = _REMOTE_PULL_BYTES if address.is_remote() else PULL_BYTES
        request = {"batch": 1, **request, "max_bytes": max(request.get("max_bytes", most), largest)}
        for field, limit in self._pull_limits.get(consumer, {}).items():
            if request.get(field, 0) > limit:
                request[field] = limit
        if request["max_bytes"] < largest:
            # A larger message would never be delivered, so the batch has to bound the bytes.
            del request["max_bytes"]
            request["batch"] = min(request["batch"], max(most // largest, 1))
        subject = self._api_subject("CONSUMER.MSG.NEXT", consumer)
        await self.connection.publish(subject, msgspec.json.encode(request), reply=inbox)
        return request["batch"]

    def delivered(self, message: Msg) -> Message:
        # An ack subject has two more fields in front when the server uses a JetStream domain.
        fields = message.reply.split(".")
        sequence, consumer_sequence, stored_at = fields[5:8] if len(fields) == 9 else fields[7:10]
        key = message.subject[len(self.base) :]
        found = Message(
            key,
            int(sequence),
            int(stored_at) // 1000 / 1e6,
            message.data,
            message.headers,
            message.reply,
            int(consumer_sequence),
        )
        return self._screened(found)

    async def scan(
        self,
        key: str = ">",
        *,
        start: int = 1,
        headers_only: bool = False,
        nested: bool = False,
        peek: bool = True,
    ) -> AsyncIterator[Message]:
        """Every matching message in order, or Unavailable: never a silent part of them.

        Only a few scans of a stream run at once, so one inside the loop over another must be `nested`.
        With `peek` it first fetches one whole message, which saves a consumer if there is none.
        """
        async with contextlib.nullcontext() if nested else self._scans:
            if not peek or await self.first(key, start):
                async with contextlib.aclosing(scanned(self, key, start, headers_only)) as messages:
                    async for message in messages:
                        yield message
