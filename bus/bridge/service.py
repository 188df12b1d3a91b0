"""One bridge. Any failure on the bus ends its term, and the next term compares everything again."""

import asyncio
import contextlib

from bus.bridge.cleanup import fill_reserve
from bus.bridge.leadership import Leadership
from bus.bridge.publisher import Publisher
from bus.bridge.remasking import remask
from bus.bridge.reporter import Reporter
from bus.bridge.watches import WatchSet
from bus.jetstream.stream import JetStreamError, StoreFull
from bus.kube.client import Kube
from bus.model.errors import ApiError, Held, Unavailable
from bus.model.messages import ProcessState
from bus.model.stored import WatchReport, WatchState
from bus.process import health
from bus.process.clock import Clock
from bus.process.tasks import first_to_end, wait_at_most
from bus.store.migrations import migrate
from bus.store.reserve import ELECTION_PATIENCE, may_be_full
from bus.store.streams import Store
from bus.telemetry import metrics
from bus.telemetry.log import log

_LEASES_UNTIL_STALE = 10


class Bridge:
    def __init__(self, store: Store, kube: Kube, clock: Clock, process: str) -> None:
        self.settings = store.settings
        self._store, self._kube, self._clock, self._process = store, kube, clock, process
        self._leadership = Leadership(store, clock, process)
        self._reports: dict[str, WatchReport] = {}
        self._answered_at = clock.monotonic()
        self.state = ProcessState.STANDBY

    async def work_until(self, stopping: asyncio.Event) -> None:
        metrics.leading.show([(0, {})])
        try:
            await first_to_end(stopping.wait(), self._lead_when_possible())
        finally:
            await self._leadership.hand_over()

    async def due(self, reactor: str) -> int:
        """For an autoscaler. A reactor that has never run must run once, to register its watches."""
        report = (await self._store.control.report.read()).value
        if not report or self._clock.now() - report.at > _LEASES_UNTIL_STALE * self.settings.lease:
            raise Unavailable("no bridge has reported lately")
        return report.due.get(reactor, 1)

    async def _lead_when_possible(self) -> None:
        pause = 0.0
        while True:
            health.beat("bridge", next_within=60 + pause + self.settings.lease)
            await asyncio.sleep(pause)
            await wait_at_most(self._store.connection.up, self.settings.lease)
            began = self._clock.monotonic()
            try:
                await self._leadership.acquire(while_waiting=self._on_standing_by)
                await self._lead()
            except ApiError as error:
                is_refusal = isinstance(error, Held | JetStreamError)
                if (
                    is_refusal and health.set_problem("storage", str(error))
                ) or self.state == ProcessState.LEADING:
                    log.warning("no longer leading", cause=str(error))
                self.state = ProcessState.STANDBY
                await self._make_room_if_full(error)
            finally:
                self.state = ProcessState.STANDBY
                metrics.leading.show([(0, {})])
                for report in self._reports.values():
                    report.state = WatchState.STARTING
            was_brief = self._clock.monotonic() - began < self.settings.lease
            pause = min(pause * 2 + 0.05, self.settings.lease / 2) if was_brief else 0

    def _on_standing_by(self) -> None:
        health.set_problem("storage", "")
        self._answered_at = self._clock.monotonic()

    async def _make_room_if_full(self, error: ApiError) -> None:
        if may_be_full(error):
            if (
                not isinstance(error, StoreFull)
                and self._clock.monotonic() - self._answered_at < ELECTION_PATIENCE
            ):
                return
            health.beat("bridge", next_within=60 + 6 * ELECTION_PATIENCE)
            with contextlib.suppress(ApiError):
                await self._store.reserve.make_room(error)
        self._answered_at = self._clock.monotonic()

    async def _lead(self) -> None:
        store, publisher = self._store, Publisher(self._store)
        await store.reserve.measure()
        await publisher.fence()
        # Still leading after the fence, so any successor's fence comes after ours.
        await self._leadership.renew(fence=publisher.fenced_at)
        await publisher.check()
        last_report = (await store.control.report.read()).value
        self.state = ProcessState.LEADING
        metrics.leading.show([(1, {})])
        log.info("leading")
        watches = WatchSet(store, self._kube, publisher, self._reports, self._clock, last_report)
        await first_to_end(
            self._keep_leading(publisher, watches),
            publisher.confirm_all(),
            self._watch_when_there_is_room(publisher, watches),
            Reporter(store, self._reports, watches.found_on_bus, self._clock, self._process).run(),
        )

    async def _watch_when_there_is_room(self, publisher: Publisher, watches: WatchSet) -> None:
        # Before anything is published, since the first list may be what fills the store.
        await fill_reserve(self._store)
        while self._store.reserve.is_low:  # noqa: ASYNC110
            await asyncio.sleep(self.settings.heartbeat)
        await remask(self._store, publisher, self._clock)
        await watches.run()

    def _show_shortage(self) -> None:
        reserve, problem = self._store.reserve, ""
        if reserve.is_short:
            problem = (
                f"NATS is full, so {'all changes' if reserve.is_low else 'new objects'} wait: start the "
                "reactors that have deletions to handle, or raise the server's max_file_store or the "
                "account's max_file"
            )
        if health.set_problem("storage", problem) and problem:
            log.warning("short of room", cause=problem)

    async def _keep_leading(self, publisher: Publisher, watches: WatchSet) -> None:
        try:
            await self._store.match_replicas()
        except ApiError as error:
            log.warning("cannot raise the streams to KUBEREACTOR_STREAM_REPLICAS", cause=str(error))
        try:
            await migrate(self._store)
        except ApiError as error:
            log.warning("cannot migrate what an earlier release stored", cause=str(error))
        proven_at = self._clock.monotonic() + self.settings.lease
        while True:
            if self._store.reserve.is_short or self._clock.monotonic() > proven_at:
                self._show_shortage()
            health.beat("bridge", next_within=60 + self.settings.heartbeat)
            await asyncio.sleep(self.settings.heartbeat)
            await self._leadership.renew(fence=publisher.fenced_at, uncompared=watches.uncompared())
            await publisher.check()
            self._answered_at = self._clock.monotonic()
