"""Rolls out a Deployment that is annotated `example.com/reload` when a ConfigMap that it uses has changed."""

import hashlib
import json

from bus import Context, Event, Reactor

STAMP = "example.com/config-digest"
USES = [
    "spec.template.spec.volumes.configMap.name",
    "spec.template.spec.volumes.projected.sources.configMap.name",
    "spec.template.spec.containers.envFrom.configMapRef.name",
    "spec.template.spec.containers.env.valueFrom.configMapKeyRef.name",
]

reactor = Reactor("reloader")
reactor.follows("v1", "ConfigMap", by=USES, only=[])
reactor.reads("v1", "ConfigMap", "get")
reactor.writes("apps/v1", "Deployment", "update")


def names_at(value, keys: list[str]) -> set[str]:
    if isinstance(value, list):
        return {name for item in value for name in names_at(item, keys)}
    if value and keys:
        return names_at(value.get(keys[0]), keys[1:])
    return {value} if value else set()


@reactor.on("apps/v1", "Deployment", annotations="example.com/reload", changes=["spec.template"], debounce=5)
async def reload(event: Event, ctx: Context) -> None:
    if event.left or not (deployment := await ctx.live()):
        return
    contents = {}
    for name in sorted({name for path in USES for name in names_at(deployment, path.split("."))}):
        config = await ctx.get("v1", "ConfigMap", name, event.namespace) or {}
        contents[name] = [config.get("data"), config.get("binaryData")]
    # A digest, and not the time: writing the same one again rolls nothing out. The first one does, once.
    digest = hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()[:16]
    await ctx.update(deployment, {"spec": {"template": {"metadata": {"annotations": {STAMP: digest}}}}})
