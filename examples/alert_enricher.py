"""Posts each Alertmanager alert to a chat once, with its pod's last log lines, and at most three a minute."""

from pydantic import BaseModel, SecretStr

from bus import Context, Duration, Event, Forbidden, Reactor, Refused, Reject, Settings


class EnricherSettings(Settings):
    url: SecretStr  # KUBEREACTOR_ALERT_ENRICHER_URL
    period: Duration = 60


class Alert(BaseModel):
    status: str
    labels: dict[str, str]
    fingerprint: str
    startsAt: str  # noqa: N815


class Notification(BaseModel):
    alerts: list[Alert]


reactor = Reactor("alert-enricher", settings=EnricherSettings)
reactor.reads("v1", "Pod", "logs")


@reactor.on_webhook("alerts")
async def split(event: Event[Notification], ctx: Context) -> None:
    # Each alert then waits and retries by itself. Alertmanager repeats alerts, and the bus drops a known id.
    for alert in event.object.alerts:
        if alert.status == "firing":
            await ctx.emit("alert.firing", alert, id=f"{alert.fingerprint}@{alert.startsAt}")


@reactor.on_emitted("alert.firing")
async def post(event: Event[Alert], ctx: Context[EnricherSettings]) -> None:
    labels = event.object.labels
    text = f"{labels.get('alertname')} is firing"
    if (namespace := labels.get("namespace")) and (name := labels.get("pod")):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": name}}
        try:
            lines = await ctx.logs(pod, container=labels.get("container"), lines=20, masked=True)
        except (Refused, Forbidden, Reject) as error:
            lines = f"(no log: {error})"
        text += f" for {namespace}/{name}\n{lines}"
    # ctx.http refuses the mask, since it is usually a password that should have been read live.
    message = {"text": text.replace("***masked***", "(hidden)")}
    # Last, so that a slow log cannot bunch the posts. It raises Held until it is this alert's turn.
    await ctx.throttle("chat", limit=3, per=ctx.settings.period)
    response = await ctx.http("POST", ctx.settings.url.get_secret_value(), json=message)
    response.raise_for_status()
