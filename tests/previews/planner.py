"""A reactor with one ConfigMap for each kind of write, which the ConfigMap's name chooses."""

from bus import Reactor

DEPLOYMENT = ("apps/v1", "Deployment")

reactor = Reactor("planner")
reactor.reads(*DEPLOYMENT, "get")
reactor.reads("v1", "Pod", "get")
reactor.writes(*DEPLOYMENT, "create", "update", "status", "apply", "scale", "delete")
reactor.writes("v1", "Pod", "evict")


def deployment(name, namespace, image="app:1", **spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": image}]}}
    return {
        "apiVersion": DEPLOYMENT[0],
        "kind": DEPLOYMENT[1],
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"selector": {"matchLabels": labels}, "template": template, **spec},
    }


@reactor.on("v1", "ConfigMap", labels="planner")
async def write(event, ctx):
    name, namespace = event.name, event.namespace
    live, wanted = await ctx.get(*DEPLOYMENT, name, namespace), deployment(name, namespace, "app:2")
    replacing = {"spec": {"template": wanted["spec"]["template"]}}
    match name:
        case "created":
            made = await ctx.create(wanted)
            await ctx.update(made, {"metadata": {"labels": {"step": "two"}}})
        case "replaced":
            await ctx.update(live, replacing, destructive="it restarts the pods")
        case "chained":
            live = await ctx.update(live, {"metadata": {"labels": {"step": "one"}}})
            live = await ctx.update_status(live, {"collisionCount": 1})
            await ctx.update(live, replacing)
        case "applied":
            await ctx.apply(wanted, owner=None, adopt=True)
        case "repaired":
            await ctx.apply(
                deployment(name, namespace, strategy={"type": "Recreate"}), owner=await ctx.live(), adopt=True
            )
        case "scaled":
            await ctx.scale(live, 3)
        case "invalid":
            await ctx.update(live, {"spec": {"replicas": -1}})
        case "deleted" | "protected":
            await ctx.delete(live, reason="it is old")
        case "evicted":
            await ctx.evict(await ctx.get("v1", "Pod", name, namespace), reason="it is old")
