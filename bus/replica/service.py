"""One reactor process."""

import asyncio
from collections.abc import Callable

from bus.backends.brakes import Brakes
from bus.backends.dry_run import DryRun
from bus.backends.live import LiveBackend
from bus.backends.ownership import Ownership
from bus.backends.scopes import wait_for_other_scopes, with_discovered_scopes
from bus.backends.typos import warn_of_typos
from bus.handler.backend import Backend
from bus.handler.bound import BoundReactor
from bus.jetstream.connection import Connection
from bus.kube.client import Kube
from bus.model.applied import manager_of
from bus.model.errors import Unavailable
from bus.model.keys import instance_name
from bus.model.masking import Scrubber
from bus.model.messages import ProcessState
from bus.process import health, main
from bus.process.clock import Clock
from bus.process.tasks import end_all, first_to_end
from bus.replica.claim import Claims
from bus.replica.dispatcher import Dispatcher
from bus.replica.intake import Intake
from bus.replica.looks import Looks
from bus.replica.registration import Registrar
from bus.replica.settlement import AttemptReport, Settlement
from bus.replica.simulator import answer_test_events
from bus.store import presence
from bus.store.streams import Store
from bus.telemetry.log import log

_TIME_TO_SETTLE = 2.0

OnAttempt = Callable[[AttemptReport], None] | None


def run(bound: BoundReactor, *, dry_run: bool, on_attempt: OnAttempt = None) -> None:
    bound.check_settings()
    main.run(bound.name, bound.core, lambda stopping: _serve(bound, dry_run, stopping, on_attempt))


async def _serve(bound: BoundReactor, dry_run: bool, stopping: asyncio.Event, on_attempt: OnAttempt) -> None:
    store = Store(Connection(f"kubereactor {instance_name(bound.name, dry_run)}"), bound.core)
    kube = Kube(bound.core, manager_of(bound.name))

    async def discover() -> None:
        nonlocal bound
        bound = await with_discovered_scopes(store, kube, bound, dry_run)

    try:
        async with bound.lifespan.running(Scrubber(bound.secrets)), store.connection.kept(patient=True):
            if bound.kinds_to_discover():
                answering = _answer(store, bound, dry_run, lambda: ProcessState.STARTING)
                await first_to_end(stopping.wait(), discover(), answering)
            checking = asyncio.create_task(warn_of_typos(kube, bound))
            try:
                while not stopping.is_set():
                    bound = await _work(store, kube, bound, dry_run, stopping, on_attempt)
            finally:
                await end_all([checking])
    finally:
        await kube.transport.close()


async def _work(
    store: Store,
    kube: Kube,
    bound: BoundReactor,
    dry_run: bool,
    stopping: asyncio.Event,
    on_attempt: OnAttempt,
) -> BoundReactor:
    """Drains when the process stops or a CRD arrives with another scope. Returns the reactor to run next."""
    replica = Replica(store, kube, bound, Clock(), main.NAME, dry_run=dry_run, on_attempt=on_attempt)
    ending = asyncio.Event()

    async def rebuild() -> None:
        nonlocal bound
        bound = await wait_for_other_scopes(kube, bound, every=bound.core.lease / 2)
        log.info("a CRD has arrived with another scope than was assumed; registering again")

    async def end_when_due() -> None:
        try:
            await first_to_end(stopping.wait(), rebuild())
        finally:
            ending.set()

    ender = asyncio.create_task(end_when_due())
    try:
        with replica.claims.pacer.finding_lines():
            await first_to_end(
                replica.work_until(ending),
                _answer(store, bound, dry_run, lambda: replica.registrar.state),
                Looks(store, bound, replica.backend).answer(),
            )
        await ender
    finally:
        await end_all([ender])
        await replica.live.close()
    return bound


async def _answer(
    store: Store, bound: BoundReactor, dry_run: bool, state: Callable[[], ProcessState]
) -> None:
    await first_to_end(
        answer_test_events(store, bound),
        presence.answer_pings(store, main.NAME, bound.declaration(dry_run), state),
    )


class Replica:
    """The protocol's side of a reactor process, on whatever store, cluster and clock it is given."""

    def __init__(
        self,
        store: Store,
        kube: Kube,
        bound: BoundReactor,
        clock: Clock,
        process: str,
        *,
        dry_run: bool,
        on_attempt: OnAttempt = None,
    ) -> None:
        self._settings, declaration = store.settings, bound.declaration(dry_run)
        self._ownership = ownership = Ownership(store, kube, claims=False)
        self.registrar = Registrar(store, declaration, clock, ownership.require, bound.code_digest)
        self.live = LiveBackend(
            store, kube.guarded_by(ownership), declaration, clock, lambda: self.registrar.installed_at
        )
        self.backend: Backend = DryRun(self.live, bound.name) if dry_run else self.live
        self._brakes = (
            None if dry_run else Brakes(store, declaration, clock, ownership.require_before_destroying)
        )
        settlement = Settlement(store, declaration, bound.attempts, clock, on_attempt)
        self.claims = Claims(bound, self.backend, self._brakes, settlement, clock, process)
        self._dispatcher = Dispatcher(store.settings, clock, self.claims, lambda: store.connection.generation)
        self._intake = Intake(store, declaration, self._dispatcher, clock, process)

    async def work_until(self, stopping: asyncio.Event) -> None:
        """Raises WrongCluster if the prefix belongs to another cluster."""
        await first_to_end(
            self._work_then_drain(stopping), self._keep_leases(), self._ownership.keep_checking()
        )
        self._ownership.raise_if_refused()

    async def _work_then_drain(self, stopping: asyncio.Event) -> None:
        refused = self._ownership.refused
        calling = (self._brakes.run(),) if self._brakes else ()
        await first_to_end(
            stopping.wait(), refused.wait(), self._work_while_allowed(), self.registrar.run(), *calling
        )
        if not refused.is_set():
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
