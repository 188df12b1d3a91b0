"""Scales Deployments labelled `sleep=nightly` to zero at 20:00, and back on weekday mornings."""

from bus import Context, Event, Reactor

AWAKE = "example.com/awake-replicas"
SLEEPERS = {"each": ("apps/v1", "Deployment"), "labels": "sleep=nightly", "only": [], "zone": "Europe/Berlin"}

reactor = Reactor("night-sleep")
reactor.writes("apps/v1", "Deployment", "update")


@reactor.on_schedule("0 20 * * *", **SLEEPERS)
async def sleep(event: Event, ctx: Context) -> None:
    if (live := await ctx.live()) and (replicas := live["spec"].get("replicas", 1)):
        # One write, so that the count cannot be lost between two.
        change = {"metadata": {"annotations": {AWAKE: str(replicas)}}, "spec": {"replicas": 0}}
        await ctx.update(live, change, destructive="it sleeps at night")


# Late is better than never here, so this tick may run up to 12 hours after its time.
@reactor.on_schedule("0 7 * * MON-FRI", catch_up=12 * 3600, **SLEEPERS)
async def wake(event: Event, ctx: Context) -> None:
    if (live := await ctx.live()) and (before := live["metadata"].get("annotations", {}).get(AWAKE)):
        replicas = live["spec"].get("replicas") or int(before)
        await ctx.update(live, {"metadata": {"annotations": {AWAKE: None}}, "spec": {"replicas": replicas}})
