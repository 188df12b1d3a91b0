"""The Deployment of one process, with its account and disruption budget."""

import base64
import re
from collections.abc import Mapping, Sequence

from bus.manifests.owner import BRIDGE, Owner
from bus.model.admission import LISTEN_SETTING
from bus.model.keys import digest
from bus.model.objects import Object

PORT, _ADMISSION_PORT = 9464, 9443
SOURCE_FOLDER = "/reactor"
SOURCE_LABEL = "kubereactor/source"
"""The digest of a file: a label of its ConfigMap, and an annotation of the pods that run it."""
# A server-side apply reads JSON as YAML. JSON leaves these bare, and YAML refuses them or sees a line break.
_MANGLED = re.compile("[\x7f-\x9f\ufffe\uffff]")
_USER = 65532
# See docs/reference/install.md. There is no CPU limit, since a throttled process can lose its leases.
_RESOURCES = {
    "bridge": {"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}},
    "reactor": {"requests": {"cpu": "50m", "memory": "96Mi"}, "limits": {"memory": "384Mi"}},
    "standalone": {"requests": {"cpu": "50m", "memory": "96Mi"}, "limits": {"memory": "512Mi"}},
}


def workload_of(
    owner: Owner,
    image: str,
    args: Sequence[str],
    settings: Mapping[str, str],
    files: Mapping[str, bytes] | None = None,
    *,
    validates: bool = False,
) -> list[Object]:
    """`files` appear in SOURCE_FOLDER."""
    container = _container(owner, image, args, settings)
    if validates:
        container["env"].append({"name": LISTEN_SETTING, "value": f":{_ADMISSION_PORT}"})
        container["ports"].append({"name": "admission", "containerPort": _ADMISSION_PORT})
        # The usual probe fails while NATS is away, which would take every replica out of the Service.
        container["readinessProbe"]["httpGet"] |= {"port": "admission", "scheme": "HTTPS"}
        container["readinessProbe"]["periodSeconds"] = 2
    selector = {"matchLabels": owner.selector}
    annotations = {"prometheus.io/scrape": "true", "prometheus.io/port": str(PORT)}
    spread = {"topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    pod = {
        "serviceAccountName": owner.full_name,
        # A Service named `kubereactor` or `nats` would otherwise set variables that look like settings.
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "topologySpreadConstraints": [spread | {"labelSelector": selector}],
        "containers": [container],
    }
    objects = [owner.object("v1", "ServiceAccount")]
    if files:
        source = _config_map(owner, files)
        objects.append(source)
        pod["volumes"] = [{"name": "source", "configMap": {"name": source["metadata"]["name"]}}]
        container["volumeMounts"] = [{"name": "source", "mountPath": SOURCE_FOLDER, "readOnly": True}]
        annotations[SOURCE_LABEL] = source["metadata"]["labels"][SOURCE_LABEL]
    spec = {
        # A reactor states no count, so that applying again does not undo an autoscaler.
        **({"replicas": 2} if owner == BRIDGE else {}),
        "selector": selector,
        "template": {"metadata": {"labels": owner.labels, "annotations": annotations}, "spec": pod},
    }
    # Pods are unready while NATS is away, and must not then block the drain that would bring it back.
    budget = {"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": selector}
    return [
        *objects,
        owner.object("apps/v1", "Deployment", spec=spec),
        owner.object("policy/v1", "PodDisruptionBudget", spec=budget),
    ]


def as_text(data: bytes) -> str | None:
    """None if only base64 would bring it through unchanged."""
    try:
        text = data.decode()
    except UnicodeError:
        return None
    return None if _MANGLED.search(text) else text


def _config_map(owner: Owner, files: Mapping[str, bytes]) -> Object:
    """Named by its content, so that each revision of the Deployment keeps its own code."""
    texts = {name: as_text(data) for name, data in files.items()}
    encoded = {name: base64.b64encode(data).decode() for name, data in files.items()}
    content = {"binaryData": encoded} if None in texts.values() else {"data": texts}
    version = digest(b"".join(files.values()))
    config = owner.object("v1", "ConfigMap", immutable=True, **content)
    config["metadata"]["name"] += f"-{version}"
    config["metadata"]["labels"][SOURCE_LABEL] = version
    return config


def _container(owner: Owner, image: str, args: Sequence[str], settings: Mapping[str, str]) -> Object:
    def probe(path: str, **timing: int) -> Object:
        return {"httpGet": {"path": path, "port": "http"}, "timeoutSeconds": 5, **timing}

    variables = {"KUBEREACTOR_LISTEN": f":{PORT}", **settings}
    return {
        "name": "kubereactor",
        "image": image,
        "args": list(args),
        # Kubernetes expands `$(NAME)` in a value, and reads `$$` as one dollar sign.
        "env": [{"name": name, "value": value.replace("$", "$$")} for name, value in variables.items()],
        "envFrom": [
            *([] if owner.is_standalone else [{"secretRef": {"name": f"nats-{owner.component}"}}]),
            {"secretRef": {"name": owner.full_name, "optional": True}},
        ],
        "ports": [{"name": "http", "containerPort": PORT}],
        "startupProbe": probe("/healthz", periodSeconds=2, failureThreshold=60),
        "livenessProbe": probe("/healthz", failureThreshold=6),
        "readinessProbe": probe("/readyz"),
        "resources": _RESOURCES[owner.component],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
