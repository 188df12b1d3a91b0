"""One reactor process."""

import asyncio

from bus.backends.dry_run import DryRunBackend
from bus.backends.live import LiveBackend
from bus.handler.bound import BoundReactor
from bus.jetstream.connection import Connection
from bus.kube.client import Kube
from bus.model.errors import Unavailable
from bus.process import health, main
from bus.process.clock import Clock
from bus.process.tasks import first_to_end
from bus.replica.claim import Claims
from bus.replica.dispatcher import Dispatcher
from bus.replica.intake import Intake
from bus.replica.registration import Registrar
from bus.replica.settlement import Settlement
from bus.replica.simulator import answer_test_events
from bus.store import presence
from bus.store.streams import Store
from bus.telemetry.log import log

_TIME_TO_SETTLE = 2.0


def run(bound: BoundReactor, *, dry_run: bool) -> None:
    bound.check_settings()
    main.run(bound.name, bound.core, lambda stopping: _serve(bound, dry_run, stopping))


async def _serve(bound: BoundReactor, dry_run: bool, stopping: asyncio.Event) -> None:
    declaration = bound.declaration(dry_run)
    store = Store(Connection(f"kubereactor {declaration.instance}"), bound.core)
    kube = Kube(bound.core, f"kubereactor-{bound.name}")
    replica = Replica(store, kube, bound, Clock(), main.NAME, dry_run=dry_run)
    try:
        with replica.claims.pacer.finding_lines():
            async with store.connection.kept(patient=True):
                await first_to_end(
                    replica.work_until(stopping),
                    answer_test_events(store, bound),
                    presence.answer_pings(store, main.NAME, declaration, lambda: replica.registrar.state),
                )
    finally:
        await replica.backend.close()
        await kube.transport.close()


class Replica:
    """The protocol's side of a reactor process, on whatever store, cluster and clock it is given."""

    def __init__(
        self, store: Store, kube: Kube, bound: BoundReactor, clock: Clock, process: str, *, dry_run: bool
    ) -> None:
        self._settings, declaration = store.settings, bound.declaration(dry_run)
        self.registrar = Registrar(store, declaration, clock)
        self.backend = (DryRunBackend if dry_run else LiveBackend)(
            store, kube, declaration, clock, lambda: self.registrar.installed_at
        )
        settlement = Settlement(store, declaration, bound.attempts, clock)
        self.claims = Claims(bound, self.backend, settlement, clock, process)
        self._dispatcher = Dispatcher(store.settings, clock, self.claims, lambda: store.connection.generation)
        self._intake = Intake(store, declaration, self._dispatcher, clock, process)

    async def work_until(self, stopping: asyncio.Event) -> None:
        await first_to_end(self._work_then_drain(stopping), self._keep_leases())

    async def _work_then_drain(self, stopping: asyncio.Event) -> None:
        await first_to_end(stopping.wait(), self._work_while_allowed(), self.registrar.run())
        log.info("draining")
        await self._dispatcher.wait_for_running(self._settings.drain)
        self.claims.leases.interrupt_all(Unavailable("the process was stopped"))
        await self._dispatcher.wait_for_running(_TIME_TO_SETTLE)

    async def _work_while_allowed(self) -> None:
        while True:
            await self.registrar.until(working=True)
            await first_to_end(
                self.registrar.until(working=False), self._intake.run(self.registrar.check_soon)
            )

    async def _keep_leases(self) -> None:
        while True:
            health.beat("leases", next_within=60 + self._settings.heartbeat)
            await asyncio.sleep(self._settings.heartbeat)
            self.claims.leases.tick()
