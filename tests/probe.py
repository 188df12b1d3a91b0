"""A reactor that does what each Widget's spec says, and writes every call to the file PROBE_LOG."""

import asyncio
import fcntl
import json
import os
import time
from pathlib import Path

from bus import Again, Reactor, Reject

API, KIND = "example.test/v1", "Widget"
LOG = Path(os.environ.get("PROBE_LOG", os.devnull))
MENDED = LOG.with_name("mended")

reactor = Reactor(
    os.environ.get("PROBE_NAME", "probe"), version=os.environ.get("PROBE_VERSION", "1"), attempts=3
)
reactor.writes(API, KIND, "update", "delete")
reactor.writes("v1", "Event", "create")


def note(phase, event, ctx, **more):
    line = {
        "phase": phase,
        "pid": os.getpid(),
        "at": time.time(),
        "dry_run": ctx.dry_run,
        **{field: getattr(event, field) for field in ("name", "uid", "deleted", "left", "woken")},
        "inferred": event.final_state_unknown,
        **more,
    }
    with LOG.open("a") as log:
        log.write(json.dumps(line) + "\n")


@reactor.on(API, KIND, labels=os.environ.get("PROBE_LABELS", ""))
async def look(event, ctx):
    spec = event.object.get("spec", {})
    facts = {"n": spec.get("n"), "version": int(event.object["metadata"]["resourceVersion"])}
    # The kernel frees the lock of a killed process, so finding it taken is a true overlap.
    with LOG.with_name(f"{reactor.name}-{ctx.dry_run}-{event.uid}").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note("overlap", event, ctx, **facts)
        note("start", event, ctx, **facts)
        result = await obey(spec, event, ctx) if not MENDED.exists() else None
        note("end", event, ctx, **facts, padding=len(spec.get("padding", "")))
        return result


async def obey(spec, event, ctx):
    if event.deleted and not spec.get("evenDeleted"):
        return None
    await asyncio.sleep(spec.get("sleep", 0))
    time.sleep(spec.get("block", 0))  # noqa: ASYNC251
    if spec.get("exit"):
        os._exit(1)
    if "fail" in spec:
        live = await ctx.live()
        raise RuntimeError(
            spec["fail"] * spec.get("times", 1) + (live or {}).get("spec", {}).get("password", "")
        )
    if "reject" in spec:
        raise Reject(spec["reject"])
    if spec.get("mark") and (live := await ctx.live()):
        ctx.explain("it asked for a mark")
        await ctx.update(live, {"metadata": {"labels": {"marked": "yes"}}})
        await ctx.report(live, "Marked", "it has its mark")
    if "destroy" in spec and (target := await ctx.get(API, KIND, spec["destroy"], event.namespace)):
        await ctx.delete(target, reason=f"{event.name} said so")
    if "post" in spec:
        await ctx.once(spec["post"], lambda: ctx.http("POST", spec["post"], json={"name": event.name}))
    if "wake" in spec:
        await ctx.wake(API, KIND, spec["wake"], event.namespace)
    if "emit" in spec:
        await ctx.emit("test.ping", spec["emit"], id=spec["emit"]["id"])
    if (remaining := spec.get("until", 0) - time.time()) > 0:
        return Again(after=remaining)
    return Again(after=spec["every"]) if "every" in spec else None


@reactor.on_emitted("test.ping")
async def hear(event, ctx):
    if event.object.get("reject") and not MENDED.exists():
        raise Reject("a bad ping")
    note("heard", event, ctx, payload=event.object)
