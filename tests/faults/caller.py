"""The reactor of test_handler_calls.py. It writes its calls to PROBE_LOG, as the probe does."""

import asyncio
import json
import os
import signal
from pathlib import Path

from bus import Reactor, Refused, Unavailable

LOG = Path(os.environ["PROBE_LOG"])
MENDED = LOG.with_name("mended")
reactor = Reactor("caller", attempts=2)
reactor.writes("v1", "ConfigMap", "update")


def note(phase, event, **more):
    facts = {"phase": phase, "name": event.name, "deleted": event.deleted, "woken": event.woken}
    with LOG.open("a") as log:
        log.write(json.dumps(facts | more) + "\n")


@reactor.on("v1", "ConfigMap")
async def config(event, ctx):
    data = event.object.get("data", {})
    if "patch" in data and (live := await ctx.live()):
        await ctx.update(live, json.loads(live["data"]["patch"]))
    if "emit" in data:
        await ctx.emit("shop.order", 5, id=data["emit"])
    if "freeze" in data and not MENDED.exists():
        await call_after_a_freeze(event, ctx)
    else:
        note("config", event)


async def call_after_a_freeze(event, ctx):
    async def effect():
        note("effect", event)

    entry = await ctx.state.set("a", "before", replaces=None)
    note("freezing", event)
    os.kill(os.getpid(), signal.SIGSTOP)
    calls = {
        "set": lambda: ctx.state.set("a", "after", replaces=entry),
        "delete": lambda: ctx.state.delete(entry),
        "wake": lambda: ctx.wake("v1", "ConfigMap", "other", event.namespace),
        "once": lambda: ctx.once("a", effect),
    }
    errors = {}
    for name, call in calls.items():
        while name not in errors:
            try:
                await call()
                errors[name] = None
            except Unavailable as error:
                errors[name] = str(error)
            except asyncio.CancelledError:
                # The replica also cancels a handler that has lost its lease. This one will not listen.
                continue
    note("thawed", event, calls=errors)


@reactor.on("passing.test/v1", "Fad")
async def fad(event, ctx):
    async def exists(read):
        try:
            return await read is not None
        except Refused as error:
            return error.reason

    live = await exists(ctx.live())
    note("fad", event, live=live, get=await exists(ctx.get("passing.test/v1", "Fad", "a", event.namespace)))


@reactor.on_emitted("shop.order")
async def order(event, ctx):
    note("order", event, id=event.id, payload=repr(event.object))
    if event.id == "failing" and not MENDED.exists():
        raise RuntimeError("not yet")
