import asyncio
import os

from benchmarks.handlers.work import note
from bus import Again, Context, Event, Reactor

WAIT, TIMER = (float(os.environ.get(name, 0)) for name in ("BENCH_WAIT", "BENCH_TIMER"))
reactor = Reactor(os.environ.get("BENCH_NAME", "bench"))


@reactor.on("kubeflow.org/v1", "TFJob")
async def handle(event: Event, ctx: Context) -> Again | None:
    if WAIT:
        await asyncio.sleep(WAIT)
    note(event.name, event.object["spec"]["edit"])
    return Again(after=TIMER) if TIMER else None
