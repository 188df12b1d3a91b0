"""A reactor that reads and writes in every way that a look must record or hold back."""

import base64
import datetime
import os
from urllib.parse import quote

from bus import Again, Reactor, Reject, Settings


class Limits(Settings):
    most: int = 1
    note: str = ""


reactor = Reactor("inspector", settings=Limits)
reactor.reads("v1", "Secret", "get")
reactor.reads("v1", "ConfigMap", "get", "list")
reactor.writes("example.test/v1", "Widget", "update", "delete")
API = "example.test/v1"


@reactor.on(API, "Widget")
async def inspect(event, ctx):
    spec = event.object["spec"]
    if spec.get("reject"):
        raise Reject(f"rejected {spec['reject']}")
    if not (live := await ctx.live()):
        return None
    if spec.get("list"):
        ctx.explain(f"{len(await ctx.list('v1', 'ConfigMap', event.namespace))} maps")
    if not (url := spec.get("url")):
        return None
    secret = await ctx.get("v1", "Secret", "login", event.namespace)
    password = base64.b64decode(secret["data"]["key"]).decode()
    reply = (await ctx.http("GET", f"{url}/{quote(password, safe='')}?page=1")).json()
    absent = await ctx.get("v1", "ConfigMap", "absent", event.namespace)
    siblings = await ctx.list(API, "Widget", event.namespace, cached=True)
    called = await ctx.call("look up", lambda: {"size": 3, "word": "from-the-vault"}, read_only=True)
    runs = await ctx.state.get("runs")
    runs = await ctx.state.set("runs", runs.value + 1 if runs else 1, replaces=runs)
    facts = [reply["load"], absent, len(siblings), called["size"], (await ctx.state.get("runs")).value]
    facts += [event.previous is None, ctx.settings.most, ctx.installed_at.year > 2000]
    ctx.explain(f"facts {facts}")
    if spec.get("by_length"):
        facts.append(len(password))
    if ctx.dry_run:
        stamp = datetime.datetime.now(datetime.UTC).isoformat()
        notes = {"facts": str(facts), "at": stamp, "until": str(ctx.now().timestamp() + 99)}
        live = await ctx.update(live, {"metadata": {"annotations": notes}})
        await ctx.http("POST", url, json={"load": reply["load"]})
        await ctx.call("touch", os.mkdir, spec["folder"])
        await ctx.emit("com.example.seen", {}, id="1")
        await ctx.wake(API, "Widget", event.name, event.namespace)
        await ctx.delete(live, reason="it is only a look")
    return Again(after=3600)


@reactor.on_emitted("com.example.ping")
async def pinged(event, ctx):
    ctx.explain(f"got {event.object['n']}")


@reactor.on_webhook("alerts")
async def alerted(event, ctx):
    ctx.explain(f"alert {event.object['n']}")


@reactor.on_schedule("0 0 1 1 *")
async def yearly(event, ctx):
    ctx.explain(f"tick {event.tick.year}")
