"""One pod that needs no install: a reactor's usual pod, with `run --standalone` and a NATS beside it."""

from collections.abc import Mapping, Sequence

from bus.api.bound import BoundReactor
from bus.gateway.settings import GatewaySettings
from bus.manifests.nats_users import users_conf
from bus.manifests.owner import Owner
from bus.manifests.settings import core_settings
from bus.manifests.workload import SOURCE_FOLDER, workload_of
from bus.model import standalone
from bus.model.errors import UserError
from bus.model.install import named_namespace
from bus.model.objects import Object

NATS_IMAGE = "nats:2.15.1-alpine"
NATS_MEMORY = {"GOMEMLIMIT": "800MiB", "GOGC": "25"}
"""By default Go lets its heap grow to twice what is in use."""
_HOOKS_PORT, _HOOKS_FOLDER = 8080, "/etc/hooks"
_MONITOR = "127.0.0.1:8222"
_NATS_FILE = "nats.conf"
# The limits and the syncing are those of deploy/core/nats/nats.conf, which gives their reasons.
_NATS_CONF = f"""\
listen: "127.0.0.1:{standalone.NATS_PORT}"
http: "{_MONITOR}"
max_payload: 4MB
jetstream {{
  store_dir: "/data"
  max_file_store: 8GB
  max_memory_store: 256MB
  sync_interval: always
}}
"""
_VOLUME_SIZE = "10Gi"


def own_namespace(owner: Owner) -> list[Object]:
    """A namespace that the user named is left out, since `kubectl delete -f` would take all that is in it."""
    if not owner.is_standalone or named_namespace():
        return []
    labels = owner.labels | {"pod-security.kubernetes.io/enforce": "restricted"}
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": owner.namespace, "labels": labels}}
    ]


def notes_on(bound: BoundReactor) -> list[str]:
    if not (keys := _hook_files(bound)):
        return []
    owner = Owner(bound.name, is_standalone=True)
    return [
        f"put each webhook's secret in the Secret {owner.namespace}/{_hooks(owner)}, as {', '.join(keys)}"
    ]


def objects_of(
    bound: BoundReactor,
    image: str,
    args: Sequence[str],
    settings: Mapping[str, str],
    files: Mapping[str, bytes],
) -> list[Object]:
    """Takes what `workload_of` takes."""
    if bound.core.stream_replicas > 1:
        raise UserError("a standalone pod has one NATS server: unset KUBEREACTOR_STREAM_REPLICAS")
    owner, has_hooks = Owner(bound.name, is_standalone=True), bool(_hook_files(bound))
    # These are for `kubectl exec`. The process itself signs in as the bridge, the reactor and the gateway.
    args, settings = [*args, "--standalone"], {**settings, **standalone.nats_variables("operator")}
    if has_hooks:
        GatewaySettings.from_environment()
        args += ["--listen", f":{_HOOKS_PORT}"]
        settings |= core_settings(GatewaySettings) | {"KUBEREACTOR_GATEWAY_SECRETS": _HOOKS_FOLDER}
    conf = _NATS_CONF + users_conf(bound.core.prefix, password=standalone.NATS_PASSWORD)
    files = {**files, _NATS_FILE: conf.encode()}
    *others, deployment, _budget = workload_of(
        owner, image, args, settings, files, validates=bool(bound.validators)
    )
    template = deployment["spec"]["template"]
    pod, [container] = template["spec"], template["spec"]["containers"]
    del pod["topologySpreadConstraints"]
    pod["securityContext"] |= {
        "fsGroup": pod["securityContext"]["runAsGroup"],
        "fsGroupChangePolicy": "OnRootMismatch",
    }
    pod["initContainers"] = [_nats(container["securityContext"])]
    template["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"] = container["name"]
    own_name = {"fieldRef": {"fieldPath": "metadata.name"}}
    container["env"].append({"name": standalone.POD_SETTING, "valueFrom": own_name})
    if has_hooks:
        container["ports"].append({"name": "hooks", "containerPort": _HOOKS_PORT})
        container["volumeMounts"].append({"name": "hooks", "mountPath": _HOOKS_FOLDER, "readOnly": True})
        pod["volumes"].append({"name": "hooks", "secret": {"secretName": _hooks(owner), "optional": True}})
        others.append(_service(owner))
    return [*others, _network_policy(owner, has_hooks), _stateful_set(owner, template)]


def _hook_files(bound: BoundReactor) -> list[str]:
    return sorted({each.webhook.replace("/", ".") for each in bound.declaration().routes if each.webhook})


def _hooks(owner: Owner) -> str:
    return f"{owner.full_name}-hooks"


def _stateful_set(owner: Owner, template: Object) -> Object:
    """A Deployment would start a new pod while an evicted one still writes to the volume."""
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": _VOLUME_SIZE}}}
    spec = {
        "serviceName": owner.full_name,
        "replicas": 1,
        # Under the default, a pod that never became ready would not be replaced by the code that mends it.
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": owner.selector},
        "template": template,
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    }
    return owner.object("apps/v1", "StatefulSet", spec=spec)


def _nats(security: Object) -> Object:
    """As a sidecar it stops last, so the reactor can store the outcomes of its last handlers."""
    # The kubelet's own HTTP probe cannot reach a pod's loopback.
    is_alive = ["wget", "-q", "-O", "/dev/null", f"http://{_MONITOR}/healthz?js-enabled-only=true"]
    return {
        "name": "nats",
        "image": NATS_IMAGE,
        "restartPolicy": "Always",
        "command": ["nats-server"],
        "args": ["--config", f"{SOURCE_FOLDER}/{_NATS_FILE}"],
        "env": [{"name": name, "value": value} for name, value in NATS_MEMORY.items()],
        "livenessProbe": {
            "exec": {"command": is_alive},
            "periodSeconds": 30,
            "timeoutSeconds": 5,
            "failureThreshold": 6,
        },
        "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"memory": "1Gi"}},
        "securityContext": security,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": "source", "mountPath": SOURCE_FOLDER, "readOnly": True},
            {"name": "data", "mountPath": "/data"},
        ],
    }


def _service(owner: Owner) -> Object:
    spec = {
        "selector": owner.selector,
        # A handler that blocks fails the pod's probe, but the gateway still takes webhooks.
        "publishNotReadyAddresses": True,
        "ports": [{"name": "hooks", "port": _HOOKS_PORT, "targetPort": "hooks"}],
    }
    return owner.object("v1", "Service", spec=spec)


def _network_policy(owner: Owner, has_hooks: bool) -> Object:
    """Also keeps NATS closed where a service mesh passes connections on to the pod's loopback."""
    ports = [{"port": name} for name in ("http", *["hooks"] * has_hooks)]
    spec = {
        "podSelector": {"matchLabels": owner.selector},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [{"namespaceSelector": {}}], "ports": ports}],
    }
    return owner.object("networking.k8s.io/v1", "NetworkPolicy", spec=spec)
