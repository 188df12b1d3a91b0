"""The streams of one prefix, created by whichever process finds them missing."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Collection
from typing import Any

from bus.jetstream.connection import Connection
from bus.jetstream.stream import NO_SUCH_STREAM, SECOND, JetStreamError, Stream
from bus.model import keys
from bus.model.declarations import Declaration, Route
from bus.model.errors import Unavailable, UserError
from bus.model.settings import CoreSettings
from bus.process import health
from bus.store import tables
from bus.store.control import Control
from bus.store.cursors import LogCursors
from bus.store.dead_letters import DeadLetters
from bus.store.events import EmittedLog, Events, emitted_consumer
from bus.store.inbox import Inbox
from bus.store.journal import ENTRIES_KEPT, Audit, Journal
from bus.store.plans import Plans
from bus.store.records import Records
from bus.store.reserve import Reserve
from bus.store.state import StateValues
from bus.telemetry.log import log

DAY = 86400 * SECOND
_LATEST = {"max_msgs_per_subject": 1}
# Limits count messages, not bytes: at a byte limit NATS 2.9 can drop old messages despite `discard: new`.
LIMITS: dict[str, dict[str, Any]] = {
    "event": _LATEST,
    "record": _LATEST,
    "control": _LATEST,
    "inbox": _LATEST | {"retention": "workqueue"},
    "state": _LATEST | {"max_msgs": 1_250_000},
    "dead": _LATEST | {"max_msgs": 25_000},
    "emit": {"max_age": 7 * DAY, "max_msgs": 1_250_000},
    # Outlives the emitted events whose handling it records.
    "receipt": _LATEST | {"max_age": 8 * DAY},
    "journal": {
        "max_age": 7 * DAY,
        "max_msgs": 100_000,
        "max_msgs_per_subject": ENTRIES_KEPT,
        "discard": "old",
    },
    "audit": {"max_age": 30 * DAY, "max_msgs": 1_250_000},
}
_CREATED_MEANWHILE = (10058, 10065)
_LOG_CONSUMER = re.compile(r"(?P<instance>[a-z0-9-]+(_dry-run)?)_[0-9a-f]{10}_all")


async def ensure(stream: Stream, config: dict[str, Any]) -> None:
    """Creates the stream if it is missing. Raises Unavailable."""
    try:
        await stream.state()
    except JetStreamError as error:
        if error.status != NO_SUCH_STREAM:
            raise
        common = {
            "name": stream.name,
            "subjects": [stream.base + keys.EVERY],
            "storage": "file",
            "duplicate_window": SECOND,
        }
        try:
            await stream.api("STREAM.CREATE", common | config)
        except JetStreamError as refusal:
            if refusal.status not in _CREATED_MEANWHILE:
                raise
            await stream.state()
    stream.missing = False


class Store:
    def __init__(self, connection: Connection, settings: CoreSettings) -> None:
        self.connection, self.settings = connection, settings
        self.streams = streams = {kind: Stream(connection, settings.prefix, kind) for kind in LIMITS}
        control = streams["control"]
        self.reserve = reserve = Reserve(streams, settings)
        self.control = Control(control)
        self.events = Events(streams["event"], control, reserve)
        self.emitted = EmittedLog(streams["emit"], self.control.emitters)
        self.cursors = LogCursors(control, self.emitted)
        self.records = Records(streams["record"], control, reserve)
        self.receipts = Records(streams["receipt"], control, reserve)
        self.inbox = Inbox(streams["inbox"], self.records)
        self.state = StateValues(streams["state"], control, reserve)
        self.plans = Plans(self.state, streams["state"], control)
        self.dead = DeadLetters(streams["dead"], control, reserve)
        self.journal = Journal(streams["journal"])
        self.audit = Audit(streams["audit"])
        self._checked_generation = 0
        self._checking = asyncio.Lock()

    def records_of(self, route: Route) -> Records:
        return self.receipts if route.source.in_log else self.records

    def subject(self, *tokens: str) -> str:
        """Of a message that no stream keeps."""
        return keys.joined(self.settings.prefix, *tokens)

    async def ready(self) -> None:
        """Raises Unavailable unless NATS is connected and has every stream."""
        if not self.connection.up.is_set():
            raise Unavailable(self.connection.absence)
        async with self._checking:
            generation = self.connection.generation
            if generation == self._checked_generation and not any(s.missing for s in self.streams.values()):
                return
            config = {"discard": "new", "num_replicas": self.settings.stream_replicas}
            ensuring = (ensure(stream, config | LIMITS[kind]) for kind, stream in self.streams.items())
            results = await asyncio.gather(*ensuring, return_exceptions=True)
            error = next((result for result in results if result), None)
            if health.set_problem("jetstream", "not ready" if error else "") and error:
                log.warning("JetStream is not ready; waiting for it", cause=str(error))
            if error:
                raise error
            self._checked_generation = generation

    async def match_replicas(self) -> None:
        """Only ever raises the count, so that a process with the default setting cannot weaken a cluster."""
        for stream in (*self.streams.values(), *self.reserve.streams):
            config = (await stream.api("STREAM.INFO"))["config"]
            if config["num_replicas"] < self.settings.stream_replicas:
                await stream.api("STREAM.UPDATE", config | {"num_replicas": self.settings.stream_replicas})

    async def forget(self, instance: str) -> None:
        """Removes a reactor's watches, consumers and records. Its state, letters, journal and cursor stay."""
        for document in (self.control.registration(instance), self.control.replicas(instance)):
            await self.reserve.with_room(document.remove, for_a_command=True)
        for stream in (self.streams[kind] for kind in ("event", "emit", "inbox")):
            for name in await stream.consumer_names():
                # After the instance come one or two fields, none of which is `dry-run`.
                if name.startswith(f"{instance}_") and not name.startswith(f"{instance}_dry-run_"):
                    await stream.delete_consumer(name)
        for table in (each for each in tables.ALL if each.is_forgotten):
            await self._purge(table.stream, table.key(instance))

    async def drop_work(self) -> None:
        """Removes all that could start a handler: objects, emitted events, wakes, timers and retries."""
        for table in (each for each in tables.ALL if each.is_work):
            await self._purge(table.stream, table.key())

    async def _purge(self, stream: str, pattern: str) -> None:
        swept = (self.events, self.records, self.receipts, self.state)
        await next((each for each in swept if each.raw.kind == stream), self.streams[stream]).purge(pattern)

    async def remove_unused_consumers(self, declarations: Collection[Declaration]) -> None:
        """Those of handlers that are gone."""
        instances = {each.instance for each in declarations}
        in_use = {emitted_consumer(each.instance, route) for each in declarations for route in each.routes}
        stream = self.streams["emit"]
        for name in await stream.consumer_names():
            ours = _LOG_CONSUMER.fullmatch(name)
            if ours and ours["instance"] in instances and name not in in_use:
                info = await stream.consumer(name)
                if info and not info["num_waiting"]:
                    await stream.delete_consumer(name)


@contextlib.asynccontextmanager
async def opened(client_name: str) -> AsyncIterator[Store]:
    """For a command: it creates nothing, and an outage is one line of error."""
    store = Store(Connection(client_name), CoreSettings.from_environment())
    async with store.connection.kept(patient=False):
        try:
            yield store
        except Unavailable as error:
            if error.status == NO_SUCH_STREAM:
                prefix = store.settings.prefix
                raise UserError(
                    f"no bridge or reactor has run on this NATS with the prefix {prefix!r}"
                ) from error
            raise UserError(str(error)) from error
