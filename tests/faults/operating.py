"""The reactor of test_operators.py. It writes its calls to PROBE_LOG, as the probe does."""

import asyncio
import json
import os
import time
from pathlib import Path

from bus import Reactor

API, KIND = "example.test/v1", "Widget"
LOG = Path(os.environ["PROBE_LOG"])
reactor = Reactor("operator", attempts=2)
reactor.owns("v1", "ConfigMap")
reactor.follows(API, KIND, by="spec.other")


def note(phase, name, **more):
    with LOG.open("a") as log:
        log.write(json.dumps({"phase": phase, "name": name, "at": time.time(), **more}) + "\n")


@reactor.lifespan
async def pool():
    if os.environ.get("NO_POOL"):
        raise ConnectionError("cannot reach postgres://app:hunter2@db")
    note("opened", "pool")
    yield "the pool"
    note("closed", "pool")


def block(name, seconds):
    note("start", name)
    time.sleep(seconds)
    note("end", name)


@reactor.on(
    API,
    KIND,
    changes=["spec"],
    unmasked=["spec.passwordPolicy"],
    deadline=float(os.environ.get("DEADLINE", 60)),
)
async def handle(event, ctx):
    spec = event.object["spec"]
    if event.deleted:
        return
    if "call" in spec:
        await ctx.call("block", block, event.name, spec["call"])
    elif "thread" in spec:
        await asyncio.to_thread(block, event.name, spec["thread"])
    elif "bytes" in spec:
        child = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": event.name}}
        if spec.get("anew") and not event.woken:
            await ctx.delete(await ctx.get("v1", "ConfigMap", event.name, event.namespace), reason="anew")
        made = await ctx.apply(child | {"data": {"a": "x" * spec["bytes"]}}, owner=await ctx.live())
        note("applied", event.name, uid=made["metadata"]["uid"], anew=spec.get("anew"))
    else:
        found = await ctx.list(API, KIND, event.namespace, labels=spec.get("list", "none"), cached=True)
        previous = event.previous and event.previous["spec"].get("n")
        facts = {
            "n": spec.get("n"),
            "policy": spec.get("passwordPolicy"),
            "resources": ctx.resources,
            "woken": event.woken,
        }
        note("end", event.name, previous=previous, found=len(found), **facts)
