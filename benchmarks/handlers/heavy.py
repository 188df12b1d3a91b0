from benchmarks.handlers.work import note
from bus import Context, Event, Reactor

follower = Reactor("follower")
follower.follows("v1", "Secret", by="spec.credentials")


@follower.on("kubeflow.org/v1", "TFJob")
async def note_wake(event: Event, ctx: Context) -> None:
    note(event.name, int(event.woken))


writer = Reactor("writer")
writer.writes("kubeflow.org/v1", "TFJob", "update")


@writer.on("kubeflow.org/v1", "TFJob")
async def read_and_write(event: Event, ctx: Context) -> None:
    if live := await ctx.live():
        await ctx.update(live, {"spec": {"edit": 1}})
    note(event.name, event.object["spec"]["edit"])
