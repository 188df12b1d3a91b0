"""Three reactors of an imaginary shop, for the console to show. They call nothing outside."""

import asyncio
import collections
import random

from bus import Again, Context, Event, Reactor, Reject

previews = Reactor("previews")
previews.writes("apps/v1", "Deployment", "delete")


@previews.on("apps/v1", "Deployment", labels="shop/preview")
async def retire(event: Event, ctx: Context) -> Again | None:
    if not (live := await ctx.live()):
        return None
    labels = live["metadata"]["labels"]
    if labels["shop/preview"] == "open":
        ctx.explain("its pull request is still open")
        return Again(after=random.uniform(20, 120))
    await ctx.delete(live, reason=f"pull request {labels['shop/pull']} was {labels['shop/preview']}")
    return None


certificates = Reactor("certificates", attempts=2)
certificates.writes("networking.k8s.io/v1", "Ingress", "update")
_orders = collections.Counter[str]()


@certificates.on("networking.k8s.io/v1", "Ingress", labels="shop/issuer")
async def issue(event: Event, ctx: Context) -> None:
    if not (live := await ctx.live()) or "tls" in live["spec"]:
        return
    issuer, host = live["metadata"]["labels"]["shop/issuer"], live["spec"]["rules"][0]["host"]
    if host.startswith("*"):
        raise Reject(f"{host} is a wildcard, which needs a DNS challenge")
    await _order(issuer, event.name)
    await ctx.update(live, {"spec": {"tls": [{"hosts": [host], "secretName": f"{event.name}-tls"}]}})


async def _order(issuer: str, name: str) -> None:
    """The issuer `busy` turns each name away twice, so a replay of its dead letters succeeds."""
    await asyncio.sleep(random.uniform(0.05, 0.25))
    _orders[name] += 1
    if {"main": False, "busy": True}[issuer] and _orders[name] <= 2:
        raise RuntimeError(f"the issuer answered 429 for {name}: too many orders")


autoscaler = Reactor("autoscaler")
autoscaler.writes("apps/v1", "Deployment", "update")


@autoscaler.on("v1", "ConfigMap", labels="shop/queue")
async def follow_queue(event: Event, ctx: Context) -> None:
    if event.deleted or not (workers := await ctx.get("apps/v1", "Deployment", event.name, event.namespace)):
        return
    length = int(event.object["data"]["length"])
    await asyncio.sleep(random.uniform(0, length / 4000))
    ctx.explain(f"{length} jobs are queued")
    if workers["spec"]["replicas"] != (wanted := 1 + length // 40):
        await ctx.update(workers, {"spec": {"replicas": wanted}})


@autoscaler.on_schedule("* * * * *", each=("apps/v1", "Deployment"), labels="shop/workers")
async def note_size(event: Event, ctx: Context) -> None:
    size = f"{event.object['spec']['replicas']} at {event.tick:%H:%M}"
    await ctx.update(event.object, {"metadata": {"annotations": {"shop/size": size}}})
