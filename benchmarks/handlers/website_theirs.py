"""examples/website.py for kopf. It is written to be cheap: no timers, no pokes of the owner, no Events."""

from typing import Any

import kopf
from kubernetes import config, dynamic

SITES = ("acme.dev", "v1", "websites")
OURS = {"app.kubernetes.io/managed-by": "kopf-website"}
client = dynamic.DynamicClient(config.new_client_from_config())


@kopf.on.startup()
def configure(settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.posting.enabled = False


@kopf.index(*SITES)
def sites(uid: str, body: kopf.Body, **_: Any) -> dict:
    return {uid: dict(body)}


@kopf.index("v1", "secrets")
def secrets(namespace: str, name: str, meta: kopf.Meta, **_: Any) -> dict:
    return {(namespace, name): meta["resourceVersion"]}


@kopf.index("v1", "services", labels=OURS)
def services(namespace: str, name: str, **_: Any) -> dict:
    return {(namespace, name): True}


def apply(site: dict, api_version: str, kind: str, **fields: Any) -> dict:
    child = {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": site["metadata"]["name"], "labels": OURS},
    }
    kopf.append_owner_reference(child, owner=site)
    resource, namespace = (
        client.resources.get(api_version=api_version, kind=kind),
        site["metadata"]["namespace"],
    )
    options = {"namespace": namespace, "field_manager": "kopf-website", "force_conflicts": True}
    return client.server_side_apply(resource, child | fields, **options).to_dict()


def reconcile(site: dict, secrets: kopf.Index, services: kopf.Index) -> dict | None:
    """Returns the new status, if it differs."""
    spec, name, namespace = site["spec"], site["metadata"]["name"], site["metadata"]["namespace"]
    app, version = (
        {"website": site["metadata"]["uid"]},
        next(iter(secrets.get((namespace, spec["secret"]), [])), ""),
    )
    mounts = [{"name": "page", "mountPath": "/usr/share/nginx/html"}]
    env = [{"secretRef": {"name": spec["secret"]}}] if spec["secret"] else []
    web = {"name": "web", "image": spec["image"], "volumeMounts": mounts, "envFrom": env}
    pod = {"containers": [web], "volumes": [{"name": "page", "configMap": {"name": name}}]}
    template = {"metadata": {"labels": app, "annotations": {"acme.dev/env": version}}, "spec": pod}
    rollout = {"replicas": spec["replicas"], "selector": {"matchLabels": app}, "template": template}
    apply(site, "v1", "ConfigMap", data={"index.html": spec["html"]})
    deployment = apply(site, "apps/v1", "Deployment", spec=rollout)
    if spec["expose"]:
        apply(site, "v1", "Service", spec={"selector": app, "ports": [{"port": 80}]})
    elif (namespace, name) in services:
        client.resources.get(api_version="v1", kind="Service").delete(name, namespace)
    is_ready = deployment["status"].get("readyReplicas", 0) >= spec["replicas"]
    conditions = [
        {"type": "Ready", "status": str(is_ready), "reason": "Available" if is_ready else "Starting"}
    ]
    return None if site.get("status", {}).get("conditions") == conditions else {"conditions": conditions}


def reconcile_from_outside(site: dict, secrets: kopf.Index, services: kopf.Index) -> None:
    if status := reconcile(site, secrets, services):
        resource, metadata = client.resources.get(api_version="acme.dev/v1", kind="Website"), site["metadata"]
        patch = {"body": {"status": status}, "content_type": "application/merge-patch+json"}
        resource.status.patch(name=metadata["name"], namespace=metadata["namespace"], **patch)


@kopf.on.create(*SITES)
@kopf.on.update(*SITES, field="spec")
@kopf.on.resume(*SITES)
def site_changed(
    body: kopf.Body, patch: kopf.Patch, secrets: kopf.Index, services: kopf.Index, **_: Any
) -> None:
    if status := reconcile(dict(body), secrets, services):
        patch.status.update(status)


@kopf.on.event("v1", "configmaps", labels=OURS)
@kopf.on.event("apps", "v1", "deployments", labels=OURS)
@kopf.on.event("v1", "services", labels=OURS)
def child_changed(
    meta: kopf.Meta, sites: kopf.Index, secrets: kopf.Index, services: kopf.Index, **_: Any
) -> None:
    for owner in meta.get("ownerReferences", []):
        for site in list(sites.get(owner["uid"], [])):
            reconcile_from_outside(site, secrets, services)


@kopf.on.event("v1", "secrets")
def secret_changed(
    namespace: str, name: str, sites: kopf.Index, secrets: kopf.Index, services: kopf.Index, **_: Any
) -> None:
    for site in [each for store in list(sites.values()) for each in store]:
        if (site["metadata"]["namespace"], site["spec"]["secret"]) == (namespace, name):
            reconcile_from_outside(site, secrets, services)
