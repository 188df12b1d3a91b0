"""The streams of one prefix, created by whichever process finds them missing."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from bus.jetstream.connection import Connection
from bus.jetstream.stream import NO_SUCH_STREAM, SECOND, JetStreamError, Stream
from bus.model import stored
from bus.model.declarations import Declaration, Registration, Watch
from bus.model.errors import Unavailable, UserError
from bus.model.keys import token
from bus.model.settings import CoreSettings
from bus.process import health
from bus.telemetry.log import log

DAY = 86400 * SECOND
_LATEST = {"max_msgs_per_subject": 1}
# Limits count messages, not bytes: at a byte limit NATS 2.9 can drop old messages despite `discard: new`.
LIMITS: dict[str, dict[str, Any]] = {
    "event": _LATEST,
    "record": _LATEST,
    "control": _LATEST,
    "inbox": _LATEST | {"retention": "workqueue"},
    "state": _LATEST | {"max_msgs": 1_000_000},
    "dead": _LATEST | {"max_msgs": 20_000},
    "emit": {"max_age": 7 * DAY, "max_msgs": 1_000_000},
    # Outlives the emitted events whose handling it records.
    "receipt": _LATEST | {"max_age": 8 * DAY},
    "journal": {"max_age": 7 * DAY, "max_msgs": 100_000, "max_msgs_per_subject": 10, "discard": "old"},
    "audit": {"max_age": 30 * DAY, "max_msgs": 1_000_000},
}
_CREATED_MEANWHILE = (10058, 10065)


class Store:
    def __init__(self, settings: CoreSettings, client_name: str) -> None:
        self.settings = settings
        self.connection = Connection(client_name)
        self.streams = {kind: Stream(self.connection, settings.prefix, kind) for kind in LIMITS}
        self.events = self.streams["event"]
        self.records = self.streams["record"]
        self.control = self.streams["control"]
        self.inbox = self.streams["inbox"]
        self.state = self.streams["state"]
        self.dead = self.streams["dead"]
        self.emitted = self.streams["emit"]
        self.receipts = self.streams["receipt"]
        self.journal = self.streams["journal"]
        self.audit = self.streams["audit"]
        self._checked_generation = 0
        self._checking = asyncio.Lock()

    def subject(self, *tokens: str) -> str:
        """Of a message that no stream keeps."""
        return ".".join((self.settings.prefix, *tokens))

    async def ready(self) -> None:
        """Raises Unavailable unless NATS is connected and has every stream."""
        if not self.connection.up.is_set():
            raise Unavailable("not connected to NATS")
        async with self._checking:
            generation = self.connection.generation
            if generation == self._checked_generation and not any(s.missing for s in self.streams.values()):
                return
            results = await asyncio.gather(*map(self._ensure, LIMITS), return_exceptions=True)
            error = next((result for result in results if result), None)
            if health.set_problem("jetstream", "not ready" if error else "") and error:
                log.warning("JetStream is not ready; waiting for it", cause=str(error))
            if error:
                raise error
            self._checked_generation = generation

    async def _ensure(self, kind: str) -> None:
        stream = self.streams[kind]
        try:
            await stream.state()
        except JetStreamError as error:
            if error.status != NO_SUCH_STREAM:
                raise
            config = {
                "name": stream.name,
                "subjects": [stream.base + ">"],
                "storage": "file",
                "discard": "new",
                "num_replicas": self.settings.stream_replicas,
                "duplicate_window": SECOND,
            }
            try:
                await stream.api("STREAM.CREATE", config | LIMITS[kind])
            except JetStreamError as refusal:
                if refusal.status not in _CREATED_MEANWHILE:
                    raise
                await stream.state()
        stream.missing = False

    async def match_replicas(self) -> None:
        """Only ever raises the count, so that a process with the default setting cannot weaken a cluster."""
        for stream in self.streams.values():
            config = (await stream.api("STREAM.INFO"))["config"]
            if config["num_replicas"] < self.settings.stream_replicas:
                await stream.api("STREAM.UPDATE", config | {"num_replicas": self.settings.stream_replicas})

    async def registrations(self) -> dict[str, Registration]:
        # Not a scan, because a tester may not create consumers.
        found = [stored.decode(each.data, Registration) async for each in self.control.walk("reactor.*")]
        return {entry.declaration.instance: entry for entry in found if entry}

    async def object_keys(self, watch: Watch, namespace: str | None, name: str) -> set[str]:
        """One for each uid that the bus knows under this name."""
        events = self.events.walk(f"{watch.id}.{token(namespace)}.{token(name)}.*")
        return {message.key.partition(".")[2] async for message in events}

    async def wake(self, record_key: str, wake: stored.Wake) -> None:
        await self.inbox.put(record_key, msgspec.json.encode(wake))

    async def state_values(self, instance: str, space: str) -> list[tuple[str, stored.StateValue, int]]:
        found = {
            message.key: (message.key.partition(".")[2], held, message.sequence)
            async for message in self.state.scan(f"{instance}.{space}.*")
            if (held := stored.decode(message.data, stored.StateValue))
        }
        return list(found.values())

    async def is_paused(self, reactor: str) -> bool:
        message = await self.control.last(f"paused.{reactor}")
        flag = message and stored.decode(message.data, stored.Flag)
        return bool(message) and (not flag or bool(flag.value))

    async def bridge_report(self) -> stored.BridgeReport | None:
        return (await self.control.read("report", stored.BridgeReport))[0]

    async def deliver_again(self, declaration: Declaration) -> None:
        """The consumers that replace these start from the beginning; the records say what is done."""
        for route in declaration.routes:
            if route.watch:
                await self.events.delete_consumer(declaration.consumer(route))

    async def forget(self, instance: str) -> None:
        """Removes a reactor's watches, consumers and records. Its state, dead letters and journal stay."""
        await self.control.purge(f"reactor.{instance}")
        for stream in (self.events, self.emitted, self.inbox):
            for name in await stream.consumer_names():
                # After the instance come one or two fields, none of which is `dry-run`.
                if name.startswith(f"{instance}_") and not name.startswith(f"{instance}_dry-run_"):
                    await stream.delete_consumer(name)
        for stream in (self.records, self.receipts, self.inbox):
            await stream.purge(f"{instance}.>")


@contextlib.asynccontextmanager
async def opened(client_name: str) -> AsyncIterator[Store]:
    """For a command: it creates nothing, and an outage is one line of error."""
    store = Store(CoreSettings.from_environment(), client_name)
    async with store.connection.kept(patient=False):
        try:
            yield store
        except Unavailable as error:
            if error.status == NO_SUCH_STREAM:
                prefix = store.settings.prefix
                raise UserError(
                    f"no bridge or reactor has run on this NATS with the prefix {prefix!r}"
                ) from None
            raise UserError(str(error)) from None
