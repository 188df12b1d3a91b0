"""Copies the Secret `pull-secret` from `default` into every namespace, and keeps the copies current."""

from bus import Context, Event, Reactor

NAME, SOURCE = "pull-secret", "default"
COPY_LABEL = "example.com/copy-of"

reactor = Reactor("pull-secret")
reactor.reads("v1", "Namespace", "list")
reactor.writes("v1", "Secret", "create", "update", name=NAME)


@reactor.on("v1", "Namespace", only=[])
async def copy_secret(event: Event, ctx: Context) -> None:
    if event.deleted or event.name == SOURCE or "deletionTimestamp" in event.object["metadata"]:
        return
    if not (source := await ctx.get("v1", "Secret", NAME, SOURCE)):
        return
    data = source.get("data", {})
    copy = await ctx.get("v1", "Secret", NAME, event.name)
    if not copy:
        metadata = {"name": NAME, "namespace": event.name, "labels": {COPY_LABEL: SOURCE}}
        await ctx.create(
            {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": source["type"], "data": data}
        )
    elif COPY_LABEL in copy["metadata"].get("labels", {}):
        # In a merge patch, None removes a key.
        await ctx.update(copy, {"data": dict.fromkeys(copy.get("data", {})) | data})
    else:
        ctx.explain(f"the namespace has a {NAME} of its own")


@reactor.on("v1", "Secret", fields=f"metadata.name={NAME}")
async def wake_namespaces(event: Event, ctx: Context) -> None:
    """Only `copy_secret` writes, so each namespace has one writer and retries of its own."""
    fields = "" if event.namespace == SOURCE else f"metadata.name={event.namespace}"
    for namespace in await ctx.list("v1", "Namespace", fields=fields):
        await ctx.wake("v1", "Namespace", namespace["metadata"]["name"], uid=namespace["metadata"]["uid"])
