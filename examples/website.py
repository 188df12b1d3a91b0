"""A Website is a Deployment, its page and an optional Service. It restarts when its Secret changes."""

from pydantic import BaseModel

from bus import Context, Event, Reactor


class Spec(BaseModel):
    html: str
    image: str = "nginx:1.27"
    replicas: int = 1
    expose: bool = False
    secret: str = ""


reactor = Reactor("website", report_failures=True)
reactor.defines("acme.dev/v1", "Website", spec=Spec)
reactor.owns("apps/v1", "Deployment")
reactor.owns("v1", "ConfigMap")
reactor.owns("v1", "Service")
reactor.follows("v1", "Secret", by="spec.secret", only=[])


@reactor.on("acme.dev/v1", "Website", changes=["spec"])
async def reconcile(event: Event, ctx: Context) -> None:
    if not (site := await ctx.live()):
        return
    spec, named, app = Spec(**site["spec"]), {"name": event.name}, {"website": event.uid}
    secret = await ctx.get("v1", "Secret", spec.secret, event.namespace, cached=True) if spec.secret else None
    marks = {"labels": app, "annotations": secret and {"acme.dev/env": secret["metadata"]["resourceVersion"]}}
    mounts = [{"name": "page", "mountPath": "/usr/share/nginx/html"}]
    env = [{"secretRef": {"name": spec.secret}}] if spec.secret else None
    web = {"name": "web", "image": spec.image, "volumeMounts": mounts, "envFrom": env}
    pod = {"containers": [web], "volumes": [{"name": "page", "configMap": named}]}
    template = {"metadata": marks, "spec": pod}
    rollout = {"replicas": spec.replicas, "selector": {"matchLabels": app}, "template": template}
    page = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"index.html": spec.html}}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "spec": rollout}
    service = {"apiVersion": "v1", "kind": "Service", "spec": {"selector": app, "ports": [{"port": 80}]}}
    wanted = [page, deployment, service] if spec.expose else [page, deployment]
    children = [await ctx.apply(each | {"metadata": named}, owner=site) for each in wanted]
    await ctx.prune(site, keep=children, reason="the Website no longer asks for it")
    ready = children[1].get("status", {}).get("readyReplicas", 0)
    reason = "Available" if ready >= spec.replicas else "Starting"
    await ctx.condition(site, "Ready", ready >= spec.replicas, reason=reason, message=f"{ready} ready")
