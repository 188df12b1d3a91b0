"""A reactor of test_commands.py. It runs a command when an event asks for one, and never tries again."""

from bus import Reactor, Refused, Reject

reactor = Reactor("flusher")
reactor.writes("v1", "Pod", "exec")


@reactor.on_emitted("flush.requested")
async def flush(event, ctx):
    pod = await ctx.get("v1", "Pod", "db", event.object["namespace"])
    try:
        await ctx.exec(pod, ["sync"], timeout=3600)
    except Refused as error:
        raise Reject(str(error)) from error
