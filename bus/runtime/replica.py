"""One reactor process."""

import asyncio

from bus.jetstream import presence
from bus.jetstream.store import Store
from bus.runtime.intake import Intake
from bus.runtime.live import DryWorld, LiveWorld
from bus.runtime.membership import Membership
from bus.runtime.program import Program
from bus.runtime.rehearsal import answer_test_events
from bus.runtime.runner import Runner
from bus.runtime.worker import Worker
from bus.telemetry import process
from bus.telemetry.log import log
from bus.telemetry.process import first_to_end


def run(program: Program, *, dry_run: bool) -> None:
    program.check_settings()
    process.run(program.name, program.core, lambda stopping: _serve(program, dry_run, stopping))


async def _serve(program: Program, dry_run: bool, stopping: asyncio.Event) -> None:
    declaration = program.declaration(dry_run)
    store = Store(program.core, f"kubereactor {declaration.instance}")
    world = (DryWorld if dry_run else LiveWorld)(store, declaration)
    membership = Membership(store, declaration, world)
    worker = Worker(store, declaration, Runner(store, program, declaration, world))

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
                answer_test_events(store, program),
                presence.answer_pings(store, declaration, lambda: membership.state),
            )
    finally:
        await world.close()
