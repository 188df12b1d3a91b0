"""A Backup flushes a database's pod and dumps it to a volume of its own. The last few are kept."""

from pydantic import BaseModel, Field

from bus import Context, Event, Reactor, Reject

API = "acme.dev/v1"


class Spec(BaseModel):
    pod: str = Field(frozen=True)
    image: str = Field(frozen=True, description="Dumps the host in its argument to /backup.")
    keep: int = Field(3, gt=0, description="How many finished Backups of this pod to keep.")


reactor = Reactor("backup", report_failures=True)
PINNED = {"!self.image.endsWith(':latest')": "pin the image, so that a restore can use the same"}
reactor.defines(API, "Backup", spec=Spec, short_names=["bk"], columns={"Pod": "spec.pod"}, rules=PINNED)
reactor.owns("batch/v1", "Job")
reactor.owns("v1", "PersistentVolumeClaim")
reactor.writes("v1", "Pod", "exec")
reactor.reads(API, "Backup")
reactor.writes(API, "Backup", "delete")


@reactor.validate(API, "Backup")
async def admit(event: Event, ctx: Context) -> None:
    pod = event.object["spec"]["pod"]
    if not event.previous and not await ctx.get("v1", "Pod", pod, event.namespace):
        raise Reject(f"there is no pod {pod} in {event.namespace}")


def holds(obj: dict) -> set[str]:
    return {each["type"] for each in obj.get("status", {}).get("conditions", ()) if each["status"] == "True"}


async def start(backup: dict, name: str, ctx: Context) -> dict:
    pod = await ctx.get("v1", "Pod", backup["spec"]["pod"], backup["metadata"]["namespace"])
    if not pod or (await ctx.exec(pod, ["sync"])).code:
        raise ConnectionError("cannot flush the database")  # retried for as long as it takes
    room = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": room}
    await ctx.apply(claim, owner=backup)
    dump = {"name": "dump", "image": backup["spec"]["image"], "args": [pod["status"]["podIP"]]}
    dump["volumeMounts"] = [{"name": "backup", "mountPath": "/backup"}]
    volumes = [{"name": "backup", "persistentVolumeClaim": {"claimName": name}}]
    spec = {"template": {"spec": {"restartPolicy": "Never", "containers": [dump], "volumes": volumes}}}
    return await ctx.apply(claim | {"apiVersion": "batch/v1", "kind": "Job", "spec": spec}, owner=backup)


@reactor.on(API, "Backup", changes=["spec"])  # A change of its Job runs this too.
async def back_up(event: Event, ctx: Context) -> None:
    if not (backup := await ctx.live()):
        return
    if "Ready" not in holds(backup):
        name = f"backup-{event.uid}"
        job = await ctx.get("batch/v1", "Job", name, event.namespace) or await start(backup, name, ctx)
        state = min(holds(job) & {"Complete", "Failed"}, default="Running")
        await ctx.condition(backup, "Ready", state == "Complete", reason=state)
    pod, everything = backup["spec"]["pod"], await ctx.list(API, "Backup", event.namespace)
    done = [each for each in everything if each["spec"]["pod"] == pod and "Ready" in holds(each)]
    done.sort(key=lambda each: (each["metadata"]["creationTimestamp"], each["metadata"]["name"]))
    for old in done[: -done[-1]["spec"]["keep"]] if done else ():
        await ctx.delete(old, reason=f"{pod} has enough newer backups")
