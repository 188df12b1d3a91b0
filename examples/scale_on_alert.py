"""Gives a Deployment one more replica for each Alertmanager alert that names it, up to a limit."""

from functools import partial

from pydantic import BaseModel

from bus import Context, Event, Reactor

LIMIT = "scale-on-alert/max-replicas"  # Only a Deployment with this annotation is touched.
COUNTED = "scale-on-alert/alerts"  # The latest alerts that have added a replica.
WEEK = 7 * 86400


class Alert(BaseModel):
    status: str
    labels: dict[str, str]
    fingerprint: str
    startsAt: str  # noqa: N815


class Notification(BaseModel):
    alerts: list[Alert]


reactor = Reactor("scale-on-alert")
reactor.writes("apps/v1", "Deployment", "update")


@reactor.on_webhook("alerts")
async def alerted(event: Event[Notification], ctx: Context) -> None:
    for alert in event.object.alerts:
        if alert.status == "firing" and {"namespace", "deployment"} <= alert.labels.keys():
            # Alertmanager sends no id, and repeats an alert for as long as it fires.
            key = f"{alert.fingerprint} {alert.startsAt}"
            await ctx.once(key, partial(add_replica, ctx, alert.labels, key.replace(" ", "@")), ttl=WEEK)


async def add_replica(ctx: Context, labels: dict[str, str], key: str) -> None:
    deployment = await ctx.get("apps/v1", "Deployment", labels["deployment"], labels["namespace"])
    annotations = deployment["metadata"].get("annotations", {}) if deployment else {}
    limit, counted = annotations.get(LIMIT, ""), annotations.get(COUNTED, "").split()
    if key in counted:
        return
    if deployment and limit.isdecimal() and deployment["spec"]["replicas"] < int(limit):
        # ctx.once repeats this after a crash, so the write that scales also notes the alert.
        noted = {"annotations": {COUNTED: " ".join([*counted[-49:], key])}}
        await ctx.update(
            deployment, {"metadata": noted, "spec": {"replicas": deployment["spec"]["replicas"] + 1}}
        )
    else:
        ctx.explain(f"{labels['deployment']} is gone, has no {LIMIT}, or has reached it")
