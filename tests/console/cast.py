"""Reactors on Roles, whose names may hold markup. The ConfigMap `signal`, which none watches, steers them."""

from bus import Reactor

ROLE = ("rbac.authorization.k8s.io/v1", "Role")
MARKUP = "<img src=x onerror=\"document.title='run'\"><b>&amp;"

stamper = Reactor("stamper", attempts=1)
stamper.writes(*ROLE, "update")
stamper.reads("v1", "ConfigMap", "get")


async def write_signal(event, ctx, annotation):
    if not (live := await ctx.live()):
        return
    signal = (await ctx.get("v1", "ConfigMap", "signal", event.namespace))["data"]
    own = live["metadata"].get("annotations", {})
    if (fault := own.get("fault")) and fault not in signal["mended"]:
        raise RuntimeError(f"{fault} {MARKUP}")
    ctx.explain(f"explained {MARKUP}")
    if own.get(annotation) != signal["value"]:
        await ctx.update(live, {"metadata": {"annotations": {annotation: signal["value"]}}})


@stamper.on(*ROLE, labels="part=stamp")
async def stamp(event, ctx):
    await write_signal(event, ctx, "stamp")


@stamper.on_schedule("0 0 29 2 *", each=ROLE, labels="part=tick")
async def leap(event, ctx):
    await write_signal(event, ctx, "tick")


painter = Reactor("painter")
painter.writes(*ROLE, "update")


@painter.on(*ROLE, labels="part=paint")
async def paint(event, ctx):
    if live := await ctx.live():
        await ctx.update(live, {"metadata": {"annotations": {"colour": MARKUP}}})


def deleter(name):
    reactor = Reactor(name)
    reactor.writes(*ROLE, "delete")

    @reactor.on(*ROLE, labels=f"part={name}")
    async def delete(event, ctx):
        if live := await ctx.live():
            await ctx.delete(live, reason=f"unwanted {MARKUP}")

    return reactor


reaper, capped = deleter("reaper"), deleter("capped")
