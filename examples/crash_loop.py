"""Posts the last log lines of a restarted container, at most once in ten minutes for a Deployment."""

from pydantic import SecretStr

from bus import Context, Event, Reactor, Settings


class CrashLoopSettings(Settings):
    url: SecretStr  # KUBEREACTOR_CRASH_LOOP_URL. It gets the lines as they are, with any secret in them.


reactor = Reactor("crash-loop", settings=CrashLoopSettings)
reactor.reads("v1", "Pod", "logs")


def restarts(pod: dict) -> dict[str, int]:
    return {each["name"]: each["restartCount"] for each in pod.get("status", {}).get("containerStatuses", [])}


@reactor.on(
    "v1",
    "Pod",
    labels="pod-template-hash",
    only=["status.containerStatuses"],
    changes=["status.containerStatuses.restartCount"],
)
async def announce(event: Event, ctx: Context[CrashLoopSettings]) -> None:
    if event.deleted or event.left or not event.previous:
        return
    before, metadata = restarts(event.previous), event.object["metadata"]
    crashed = [name for name, count in restarts(event.object).items() if count > before.get(name, 0)]
    owners = [each["name"] for each in metadata.get("ownerReferences", []) if each["kind"] == "ReplicaSet"]
    if not crashed or not owners:
        return
    # A Deployment names its ReplicaSets so.
    deployment = f"{event.namespace}/{owners[0].removesuffix('-' + metadata['labels']['pod-template-hash'])}"

    async def post() -> None:
        lines = await ctx.logs(event.object, container=crashed[0], lines=20, previous=True)
        text = f"{deployment}: {crashed[0]} in {event.name} has restarted. Its last lines:\n{lines}"
        response = await ctx.http("POST", ctx.settings.url.get_secret_value(), json={"text": text})
        response.raise_for_status()

    if not await ctx.once(deployment, post, ttl=600):
        ctx.explain(f"{deployment} was reported less than ten minutes ago")
