"""One reactor process."""

import asyncio

from bus.backends.live import DryRunBackend, LiveBackend
from bus.handler.bound import BoundReactor
from bus.process import main as process
from bus.process.tasks import first_to_end
from bus.replica.claim import Runner
from bus.replica.dispatcher import Worker
from bus.replica.intake import Intake
from bus.replica.registration import Membership
from bus.replica.simulator import answer_test_events
from bus.store import presence
from bus.store.streams import Store
from bus.telemetry.log import log


def run(bound: BoundReactor, *, dry_run: bool) -> None:
    bound.check_settings()
    process.run(bound.name, bound.core, lambda stopping: _serve(bound, dry_run, stopping))


async def _serve(bound: BoundReactor, dry_run: bool, stopping: asyncio.Event) -> None:
    declaration = bound.declaration(dry_run)
    store = Store(bound.core, f"kubereactor {declaration.instance}")
    backend = (DryRunBackend if dry_run else LiveBackend)(store, declaration)
    membership = Membership(store, declaration, backend)
    worker = Worker(store, declaration, Runner(store, bound, declaration, backend))

    async def work_while_allowed() -> None:
        while True:
            await membership.until(working=True)
            worker.accepting = True
            await first_to_end(membership.until(working=False), Intake(store, declaration, worker).run())
            worker.accepting = False

    async def work_then_drain() -> None:
        await first_to_end(stopping.wait(), work_while_allowed(), membership.run())
        log.info("draining")
        await worker.drain()

    try:
        async with store.connection.kept(patient=True):
            await first_to_end(
                work_then_drain(),
                worker.keep_alive(),
                answer_test_events(store, bound),
                presence.answer_pings(store, declaration, lambda: membership.state),
            )
    finally:
        await backend.close()
