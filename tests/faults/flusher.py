"""The reactor of test_commands.py. It runs a command in each pod, with the time-out that a label gives."""

import functools
import os

from bus import Reactor

reactor = Reactor("flusher")
reactor.writes("v1", "Pod", "exec")


@reactor.on("v1", "Pod", labels="timeout")
async def flush(event, ctx):
    if pod := await ctx.live():
        labels = pod["metadata"]["labels"]
        command = functools.partial(ctx.exec, pod, ["sync"], timeout=float(labels["timeout"]))
        await (ctx.once("sync", command) if "once" in labels else command())


if os.environ.get("FLUSHER_FINALIZES"):

    @reactor.finalizer("v1", "Pod", name="example.test/flush")
    async def clean_up(event, ctx): ...
