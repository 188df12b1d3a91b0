"""One reactor process."""

import asyncio
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from bus.api.bound import BoundReactor
from bus.backends.live.backend import LiveBackend
from bus.backends.preview.dry_run import DryRun
from bus.brakes.shared import SharedBrakes
from bus.ctx.backend import Backend
from bus.jetstream.connection import Connection
from bus.kube.client import Kube
from bus.model.admission import LISTEN_SETTING
from bus.model.applied import manager_of
from bus.model.errors import Unavailable
from bus.model.keys import instance_name
from bus.model.masking import Scrubber
from bus.model.messages import ProcessState
from bus.preflight.cluster_identity import Ownership
from bus.preflight.scopes import wait_for_other_scopes, with_discovered_scopes
from bus.preflight.typos import warn_of_typos
from bus.process import health, main
from bus.process.clock import Clock
from bus.process.tasks import all_to_end, end_all, first_to_end
from bus.replica.claim import Claims
from bus.replica.dispatcher import Dispatcher
from bus.replica.intake import Intake
from bus.replica.previews import PreviewServer
from bus.replica.registration import Registrar
from bus.replica.settlement import AttemptReport, Settlement
from bus.replica.test_events import answer_test_events
from bus.rpc import presence
from bus.store.streams import Store
from bus.telemetry.log import log

if TYPE_CHECKING:
    from bus.replica.admission import AdmissionServer

_TIME_TO_SETTLE = 2.0

OnAttempt = Callable[[AttemptReport], None] | None


def run(bound: BoundReactor, *, dry_run: bool, on_attempt: OnAttempt = None) -> None:
    bound.check_settings()
    with bound.started():
        main.run(bound.name, bound.core, lambda stopping: serve(bound, dry_run, stopping, on_attempt))


async def serve(bound: BoundReactor, dry_run: bool, stopping: asyncio.Event, on_attempt: OnAttempt) -> None:
    store = Store(Connection(f"kubereactor {instance_name(bound.name, dry_run)}"), bound.core)
    kube = Kube(bound.core, manager_of(bound.name))
    admission = _admission_server(store, bound, dry_run)

    async def discover() -> None:
        nonlocal bound
        bound = await with_discovered_scopes(store, kube, bound, dry_run)

    async def work() -> None:
        nonlocal bound
        if bound.kinds_to_discover():
            answering = _answer(store, bound, dry_run, lambda: ProcessState.STARTING)
            await first_to_end(stopping.wait(), discover(), answering)
        checking = asyncio.create_task(warn_of_typos(kube, bound))
        try:
            while not stopping.is_set():
                replica = Replica(
                    store, kube, bound, Clock(), main.process_name(), dry_run=dry_run, on_attempt=on_attempt
                )
                if admission:
                    admission.registrar = replica.registrar
                bound = await _work(replica, store, kube, bound, dry_run, stopping)
        finally:
            await end_all([checking])

    try:
        async with bound.lifespan.running(Scrubber(bound.secrets)), store.connection.kept(patient=True):
            parts = [work(), admission.serve(stopping)] if admission else [work()]
            await all_to_end(*parts)
    finally:
        await kube.transport.close()


def _admission_server(store: Store, bound: BoundReactor, dry_run: bool) -> "AdmissionServer | None":
    """Only a pod of the generated Deployment has the setting, so no other process touches the certificate."""
    if not bound.validators:
        return None
    if not (address := os.environ.get(LISTEN_SETTING, "").strip()):
        log.warning(f"this process checks nothing at admission, since {LISTEN_SETTING} is not set")
        return None
    from bus.replica.admission import AdmissionServer

    return AdmissionServer(store, bound, address, dry_run=dry_run)


async def _work(
    replica: "Replica",
    store: Store,
    kube: Kube,
    bound: BoundReactor,
    dry_run: bool,
    stopping: asyncio.Event,
) -> BoundReactor:
    """Drains when the process stops or a CRD arrives with another scope. Returns the reactor to run next."""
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

    async def serve_previews() -> None:
        while True:
            replica.assembled.clear()
            with replica.claims.pacer.finding_lines():
                await first_to_end(
                    replica.assembled.wait(), PreviewServer(store, replica.bound, replica.backend).serve()
                )

    ender = asyncio.create_task(end_when_due())
    try:
        await first_to_end(
            replica.work_until(ending),
            _answer(store, bound, dry_run, lambda: replica.registrar.state),
            serve_previews(),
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
        presence.answer_pings(store, main.process_name(), bound.declaration(dry_run), state),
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
        self._store, self._settings, self._clock, self._process = store, store.settings, clock, process
        self._declared, self._dry_run, self._on_attempt = bound, dry_run, on_attempt
        self._ownership = ownership = Ownership(store, kube, claims=False)
        self._kube = kube.guarded_by(ownership)
        self.registrar = Registrar(
            store, bound.declaration(dry_run), clock, ownership.require, bound.digest, is_guest=bound.is_guest
        )
        self.assembled = asyncio.Event()
        """Set when `bound`, `backend` and `claims` have been replaced."""
        self._assemble()

    def _assemble(self) -> None:
        """For the declaration as it is registered, which says under which names the records are."""
        store, clock, process = self._store, self._clock, self._process
        self._declaration = declaration = self.registrar.declaration
        self.bound = bound = self._declared.as_registered(declaration)
        self.live = LiveBackend(store, self._kube, declaration, clock, lambda: self.registrar.installed_at)
        self.backend: Backend = DryRun(self.live, bound.name) if self._dry_run else self.live
        require_own_cluster = self._ownership.require_before_destroying
        self._brakes = None if self._dry_run else SharedBrakes(store, declaration, clock, require_own_cluster)
        settlement = Settlement(store, declaration, bound.attempts, clock, self._on_attempt)
        self.claims = Claims(bound, self.backend, self._brakes, settlement, clock, process)
        self._dispatcher = Dispatcher(
            store.settings, clock, self.claims, lambda: store.connection.generation, self._may_work
        )
        self._intake = Intake(store, declaration, self._dispatcher, clock, process)
        self.assembled.set()

    async def work_until(self, stopping: asyncio.Event) -> None:
        """Raises WrongCluster if the prefix belongs to another cluster."""
        await first_to_end(
            self._work_then_drain(stopping), self._keep_leases(), self._ownership.keep_checking()
        )
        self._ownership.raise_if_refused()

    async def _work_then_drain(self, stopping: asyncio.Event) -> None:
        refused = self._ownership.refused
        await first_to_end(stopping.wait(), refused.wait(), self._work_as_registered(), self.registrar.run())
        if not refused.is_set():
            log.info("draining")
            await self._dispatcher.wait_for_running(self._settings.drain)
        self.claims.leases.interrupt_all(Unavailable("the process was stopped"))
        await self._dispatcher.wait_for_running(_TIME_TO_SETTLE)

    async def _work_as_registered(self) -> None:
        registrar = self.registrar
        while True:
            braking = (self._brake_unless_standing_by(self._brakes),) if self._brakes else ()
            await first_to_end(
                registrar.until(lambda: not self._is_current()), self._work_while_allowed(), *braking
            )
            # Its handlers keep their leases until they end, and this process must not start one twice.
            while self._dispatcher.running:
                await self._dispatcher.wait_for_running(self._settings.drain)
            await self.live.close()
            self._assemble()

    def _is_current(self) -> bool:
        return self.registrar.declaration is self._declaration

    def _may_work(self) -> bool:
        return self.registrar.state == ProcessState.WORKING and self._is_current()

    async def _work_while_allowed(self) -> None:
        registrar = self.registrar
        while True:
            await registrar.until(self._may_work)
            await first_to_end(
                registrar.until(lambda: not self._may_work()), self._intake.run(registrar.check_soon)
            )

    async def _brake_unless_standing_by(self, brakes: SharedBrakes) -> None:
        """With another declaration than the registered one, it would not know the routes of those in line."""
        registrar, ours = self.registrar, (ProcessState.WORKING, ProcessState.PAUSED)
        while True:
            await registrar.until(lambda: registrar.state in ours and self._is_current())
            await first_to_end(registrar.until(lambda: registrar.state not in ours), brakes.run())

    async def _keep_leases(self) -> None:
        while True:
            health.beat("leases", next_within=60 + self._settings.heartbeat)
            await asyncio.sleep(self._settings.heartbeat)
            self.claims.leases.tick()
