"""A reactor that has the bus store one of everything. It keeps to the API of the oldest release."""

import asyncio
import fcntl
import json
import os
import time
from pathlib import Path

import bus
from bus import Again, Reactor, Reject

API, KIND = "example.test/v1", "Widget"
LOG = Path(os.environ.get("PROBE_LOG", os.devnull))
MENDED = LOG.with_name("mended")

reactor = Reactor(os.environ.get("PROBE_NAME", "keeper"), attempts=20)
reactor.writes(API, KIND, "delete")


def note(phase, name, **facts):
    line = {"phase": phase, "name": name, "pid": os.getpid(), "at": time.time(), "code": bus.__file__}
    with LOG.open("a") as log:
        log.write(json.dumps(line | facts) + "\n")


@reactor.on(API, KIND, labels=f"for={reactor.name}")
async def look(event, ctx):
    spec, version = event.object["spec"], int(event.object["metadata"]["resourceVersion"])
    facts = {"n": spec.get("n"), "version": version, "deleted": event.deleted, "woken": event.woken}
    with LOG.with_name(event.uid).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note("overlap", event.name)
        note("start", event.name, **facts)
        await act(spec, event, ctx)
        result = None if MENDED.exists() else unfinished(spec, event)
        note("end", event.name, **facts)
        return result


async def act(spec, event, ctx):
    async def effect():
        note("effect", event.name)

    await asyncio.sleep(spec.get("sleep", 0))
    if spec.get("remember"):
        entry = await ctx.state.get("seen")
        seen = [*(entry.value if entry else ()), spec["n"]]
        await ctx.state.set("seen", seen, replaces=entry)
        await ctx.once("greeting", effect)
        note("state", event.name, seen=seen, installed_at=ctx.installed_at.isoformat())
    if "destroy" in spec and (target := await ctx.get(API, KIND, spec["destroy"], event.namespace)):
        await ctx.delete(target, reason="it was in the way")
    if "wake" in spec:
        await ctx.wake(API, KIND, spec["wake"], event.namespace)
    if "emit" in spec:
        await ctx.emit("test.ping", {"name": spec["emit"]}, id=spec["emit"])


def unfinished(spec, event):
    if spec.get("reject"):
        raise Reject("not like this")
    if spec.get("fail"):
        raise RuntimeError("not yet")
    after = spec.get("afterWake" if event.woken else "after")
    return Again(after=after) if after else None


if reactor.name == "keeper":

    @reactor.on_emitted("test.ping")
    async def hear(event, ctx):
        note("heard", event.object["name"])
