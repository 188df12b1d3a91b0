"""The status writer, as a user of kubereactor would write it."""

from benchmarks.handlers.work import note
from bus import Context, Event, Reactor

reactor = Reactor("bench")
reactor.writes("kubeflow.org/v1", "TFJob", "status")


@reactor.on("kubeflow.org/v1", "TFJob", changes=["spec"])
async def handle(event: Event, ctx: Context) -> None:
    note(event.name, event.object["spec"]["edit"])
    await ctx.update_status(event.object, {"observedEdit": event.object["spec"]["edit"]})
