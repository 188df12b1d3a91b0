"""The reactor of test_commands.py. It runs a command in each pod, with the time-out that a label gives."""

from bus import Reactor

reactor = Reactor("flusher")
reactor.writes("v1", "Pod", "exec")


@reactor.on("v1", "Pod", labels="timeout")
async def flush(event, ctx):
    if pod := await ctx.live():
        await ctx.exec(pod, ["sync"], timeout=float(pod["metadata"]["labels"]["timeout"]))
