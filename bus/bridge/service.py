"""One bridge process. Any failure on the bus ends its term, and the next term compares everything again."""

import asyncio
import time

from bus.bridge.leadership import Leadership
from bus.bridge.publisher import Publisher
from bus.bridge.reporter import Reporter
from bus.bridge.watches import WatchSet
from bus.jetstream.stream import JetStreamError
from bus.kube.client import Kube
from bus.model.errors import ApiError, Held, Unavailable
from bus.model.settings import CoreSettings
from bus.model.stored import WatchReport
from bus.process import health
from bus.process import main as process
from bus.process.tasks import first_to_end, wait_at_most
from bus.store import presence
from bus.store.streams import Store
from bus.telemetry import metrics
from bus.telemetry.log import log

_LEASES_UNTIL_STALE = 10


def run() -> None:
    bridge = Bridge(CoreSettings.from_environment())
    process.run("bridge", bridge.settings, bridge.serve, bridge.due)


class Bridge:
    def __init__(self, settings: CoreSettings) -> None:
        self.settings = settings
        self._store = Store(settings, "kubereactor bridge")
        self._kube = Kube(settings, "kubereactor-bridge")
        self._leadership = Leadership(self._store)
        self._reports: dict[str, WatchReport] = {}
        self._state = "standby"

    async def serve(self, stopping: asyncio.Event) -> None:
        metrics.leading.show([(0, {})])
        try:
            async with self._store.connection.kept(patient=True):
                await first_to_end(
                    stopping.wait(),
                    self._lead_when_possible(),
                    presence.answer_pings(self._store, None, lambda: self._state),
                )
                await self._leadership.hand_over()
        finally:
            await self._kube.transport.close()

    async def due(self, reactor: str) -> int:
        """For an autoscaler. A reactor that has never run must run once, to register its watches."""
        report = await self._store.bridge_report()
        if not report or time.time() - report.at > _LEASES_UNTIL_STALE * self.settings.lease:
            raise Unavailable("no bridge has reported lately")
        return report.due.get(reactor, 1)

    async def _lead_when_possible(self) -> None:
        pause = 0.0
        while True:
            health.beat("bridge", next_within=60 + pause + self.settings.lease)
            await asyncio.sleep(pause)
            await wait_at_most(self._store.connection.up, self.settings.lease)
            began = time.monotonic()
            try:
                await self._leadership.acquire(while_waiting=lambda: health.set_problem("storage", ""))
                await self._lead()
            except ApiError as error:
                is_refusal = isinstance(error, Held | JetStreamError)
                if (is_refusal and health.set_problem("storage", str(error))) or self._state == "leading":
                    log.warning("no longer leading", cause=str(error))
            finally:
                self._state = "standby"
                metrics.leading.show([(0, {})])
                for report in self._reports.values():
                    report.state = "starting"
            was_brief = time.monotonic() - began < self.settings.lease
            pause = min(pause * 2 + 0.05, self.settings.lease / 2) if was_brief else 0

    async def _lead(self) -> None:
        store, publisher = self._store, Publisher(self._store)
        await publisher.fence()
        # Still leading after the fence, so any successor's fence comes after ours.
        await self._leadership.renew()
        await publisher.check()
        self._state = "leading"
        metrics.leading.show([(1, {})])
        log.info("leading")
        supervisor = WatchSet(store, self._kube, publisher, self._reports)
        await first_to_end(
            self._keep_leading(publisher),
            publisher.confirm_all(),
            publisher.keep_nudging(),
            supervisor.run(),
            Reporter(store, self._reports, supervisor.found_on_bus).run(),
        )

    async def _keep_leading(self, publisher: Publisher) -> None:
        try:
            await self._store.match_replicas()
        except ApiError as error:
            log.warning("cannot raise the streams to KUBEREACTOR_STREAM_REPLICAS", cause=str(error))
        proven_at = time.monotonic() + self.settings.lease
        while True:
            if time.monotonic() > proven_at:
                health.set_problem("storage", "")
            health.beat("bridge", next_within=60 + self.settings.heartbeat)
            await asyncio.sleep(self.settings.heartbeat)
            await self._leadership.renew()
            await publisher.check()
