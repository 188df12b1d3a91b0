"""Posts to a webhook once when a TaskRun fails."""

from datetime import datetime

from pydantic import SecretStr

from bus import Context, Event, Reactor, Settings


class WebhookSettings(Settings):
    url: SecretStr  # KUBEREACTOR_FAILURE_WEBHOOK_URL


reactor = Reactor("failure-webhook", settings=WebhookSettings)


@reactor.on("tekton.dev/v1", "TaskRun", only=["status.conditions", "status.completionTime"])
async def announce(event: Event, ctx: Context[WebhookSettings]) -> None:
    status = event.object.get("status", {})
    failures = [c for c in status.get("conditions", []) if (c["type"], c["status"]) == ("Succeeded", "False")]
    if not failures or not status.get("completionTime"):
        return
    if datetime.fromisoformat(status["completionTime"]) < ctx.installed_at.replace(microsecond=0):
        ctx.explain("it failed before this reactor was installed")
        return

    async def post() -> None:
        # ctx.http refuses the mask, since it is usually a password that should have been read live.
        message = failures[0].get("message", "no message").replace("***masked***", "(hidden)")
        text = f"TaskRun {event.namespace}/{event.name} failed: {message}"
        response = await ctx.http("POST", ctx.settings.url.get_secret_value(), json={"text": text})
        response.raise_for_status()

    await ctx.once(event.uid, post)
