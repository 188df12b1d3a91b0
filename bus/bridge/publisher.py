"""Publishes events in a pipeline that only one bridge at a time can write to.

Each message names the sequence that the stream must have reached, so it is refused once anyone else has
written. A deposed bridge has at most `_IN_FLIGHT` messages under way before it learns of that, and a new
leader first moves the sequence past all of them.
"""

import asyncio
import collections
from typing import NamedTuple, Self

import msgspec

from bus.jetstream.connection import Msg, Unsendable
from bus.model import envelope
from bus.model.declarations import Watch
from bus.model.errors import Unavailable
from bus.model.keys import EventKey, object_key
from bus.model.objects import Object, finalizers_of, is_deleting
from bus.model.references import controller_of
from bus.model.text import clip
from bus.store.events import LISTED_HEADER, SELECTED_HEADER, Selected
from bus.store.streams import Store
from bus.telemetry import metrics, tracing

_IN_FLIGHT = 128
_BYTES_IN_FLIGHT = 8 * 2**20
_FENCE = "fence"
_ENVELOPE_ALLOWANCE = 2048
_HEADER_ALLOWANCE = 512
_USUAL_NAME = 253
_LONGEST_PATH = 4096
_encode = msgspec.json.Encoder().encode


class Content(NamedTuple):
    """An object as it goes on the bus. Its id follows from its type and data, so it is stable."""

    type: str
    id: str
    key: str
    namespace: str | None
    name: str
    uid: str
    data: bytes
    is_reference: bool
    is_deleting: bool

    @classmethod
    def of(cls, watch: Watch, event_type: str, obj: Object, largest: int) -> Self:
        metadata = obj["metadata"]
        namespace, name, uid = metadata.get("namespace"), metadata["name"], metadata.get("uid", "")
        try:
            data = envelope.public_json(watch, obj)
        except RecursionError:
            data = b""
        room = largest - _ENVELOPE_ALLOWANCE
        if len(name) > _USUAL_NAME:
            room -= len(_encode(_path(namespace, name)))
        if is_reference := not 0 < len(data) <= room:
            kept = ("name", "namespace", "uid", "resourceVersion")
            identity = {"metadata": {field: metadata[field] for field in kept if field in metadata}}
            if watch.manager and (owner := controller_of(obj)):
                # Once a child is gone, nothing else says whom to wake.
                identity["metadata"]["ownerReferences"] = [owner]
            data = _encode({"apiVersion": watch.api_version, "kind": watch.kind} | identity)
        key = object_key(namespace, name, uid)
        is_kept = is_deleting(obj) and bool(finalizers_of(obj))
        event_id = envelope.id_of_object_event(event_type, data)
        return cls(event_type, event_id, key, namespace, name, uid, data, is_reference, is_kept)

    def as_type(self, event_type: str) -> Self:
        if event_type == self.type:
            return self
        return self._replace(type=event_type, id=envelope.id_of_object_event(event_type, self.data))

    @property
    def header(self) -> str:
        return f"{self.type} {self.id}"

    @property
    def path(self) -> str:
        return _path(self.namespace, self.name)


def _path(namespace: str | None, name: str) -> str:
    """For people and filters. The whole name is in the data, and need not fit a message twice."""
    return clip(f"{namespace}/{name}" if namespace else name, _LONGEST_PATH)


class Publisher:
    def __init__(self, store: Store) -> None:
        self._store, self._events, self._connection = store, store.streams["event"], store.connection
        self._generation = store.connection.generation
        self._sequence = self.fenced_at = 0
        self._unconfirmed: collections.deque[tuple[asyncio.Future[Msg], int]] = collections.deque()
        self._unconfirmed_bytes = 0
        self._sent, self._confirmed = asyncio.Event(), asyncio.Event()
        self._stored_bytes = 0
        self._largest = store.connection.largest_body

    async def fence(self) -> None:
        # A message that the stream refuses would end this term, and each one after it.
        if (limit := (await self._events.api("STREAM.INFO"))["config"].get("max_msg_size", -1)) > 0:
            self._largest = min(self._largest, limit - _HEADER_ALLOWANCE)
        replies = [
            await self._connection.send(self._events.base + _FENCE, b"") for _ in range(_IN_FLIGHT + 1)
        ]
        results = await asyncio.gather(*map(self._events.stored, replies), return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
            self._sequence = self.fenced_at = result

    async def check(self) -> None:
        """Raises unless the stream is still the one that was fenced, and measures it."""
        fence = await self._events.last(_FENCE)
        if self._generation != self._connection.generation or not fence or fence.sequence != self.fenced_at:
            raise Unavailable("the connection or the stream of events was replaced")
        self._stored_bytes = (await self._events.state())["bytes"] + self._unconfirmed_bytes

    @property
    def is_full(self) -> bool:
        """New objects also wait while the reserve is in use, or they would take the room that it made."""
        return self._stored_bytes >= self._store.settings.events_max_bytes or self._store.reserve.is_short

    async def confirm_all(self) -> None:
        """Runs for the whole term, which ends if any message is not stored."""
        try:
            while True:
                while not self._unconfirmed:
                    self._sent.clear()
                    await self._sent.wait()
                await self._events.stored(self._unconfirmed[0][0])
                self._unconfirmed_bytes -= self._unconfirmed.popleft()[1]
                self._confirmed.set()
        finally:
            for reply, _ in self._unconfirmed:
                if not reply.cancel() and not reply.cancelled():
                    reply.exception()

    async def room(self) -> None:
        while len(self._unconfirmed) >= _IN_FLIGHT or self._unconfirmed_bytes > _BYTES_IN_FLIGHT:
            self._confirmed.clear()
            await self._confirmed.wait()

    async def flush(self) -> None:
        target = self._sequence
        while self._sequence - len(self._unconfirmed) < target:
            self._confirmed.clear()
            await self._confirmed.wait()

    def content(self, watch: Watch, event_type: str, obj: Object) -> Content:
        return Content.of(watch, event_type, obj, min(self._largest, self._connection.largest_body))

    async def publish(
        self,
        watch: Watch,
        content: Content,
        *,
        fresh: bool,
        inferred: bool,
        restates: str = "",
        selected: Selected | None = None,
    ) -> None:
        """Call it straight after `room`. It does not yield, so events leave in the order of the calls.

        Raises Unsendable, with the pipeline unharmed, if even the object's name is too much for NATS.
        """
        if self._generation != self._connection.generation:
            raise Unavailable("lost the connection to NATS")
        attributes = tracing.messaging("send", watch.id, content.id)
        attributes["kubereactor.object"] = f"{watch.kind} {content.path}"
        with tracing.span(f"send {watch.id}", "producer", attributes) as span:
            event = envelope.new(
                content.type,
                content.id,
                f"/{self._store.settings.prefix}/{watch.api_version}/{watch.kind}",
                content.data,
                subject=content.path,
                finalstateunknown=inferred,
                reference=content.is_reference,
                traceparent=span.traceparent,
                kubereactorrestates=restates,
            )
            headers = {
                "Nats-Expected-Last-Sequence": str(self._sequence),
                envelope.HEADER: content.header,
                envelope.CONTENT_TYPE_HEADER: envelope.CONTENT_TYPE,
            }
            if not fresh:
                headers[LISTED_HEADER] = "1"
            if selected:
                headers[SELECTED_HEADER] = selected.header
            if content.is_deleting and content.type == envelope.CHANGED:
                headers[envelope.DELETING_HEADER] = "1"
            if len(data := _encode(event)) > self._largest:
                raise Unsendable(f"its event has {len(data)} bytes, and NATS takes {self._largest}")
            reply = await self._connection.send(
                self._events.base + str(EventKey(watch.id, content.key)), data, headers
            )
        self._sequence += 1
        self._unconfirmed.append((reply, len(data)))
        self._unconfirmed_bytes += len(data)
        self._stored_bytes += len(data)
        self._sent.set()
        metrics.events.record(watch=watch.id, type=content.type)
