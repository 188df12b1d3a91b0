"""Random specs and hand edits must end with the same child as a fresh apply. `--seeds` gives more of them."""
# ruff: noqa: F811

import copy
import random

import pytest

from bus.model.objects import merged
from tests.contracts.test_operating import crd, it, verbs  # noqa: F401
from tests.contracts.test_repairs import SELECTOR


def template(choose, **pod):
    value = choose.choice([{"value": "1"}, {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}])
    container = {
        "name": "web",
        "image": choose.choice(["web:1", "web:2", "web:latest"]),
        "env": [{"name": "A", **value}, *choose.choice([[], [{"name": "DEBUG", "value": "1"}]])],
        "ports": [{"name": "http", "containerPort": choose.choice([80, 8080])}],
        "volumeMounts": [{"name": "v", "mountPath": choose.choice(["/a", "/b"])}],
        "livenessProbe": choose.choice([{"httpGet": {"port": 80}}, {"tcpSocket": {"port": 80}}]),
        "args": choose.choice([None, ["-a"], ["-a", "-b"]]),
    }
    pod["serviceAccountName"] = choose.choice([None, "a", "b"])
    volumes = [{"name": "v", **choose.choice([{"emptyDir": {}}, {"configMap": {"name": "c"}}])}]
    return {
        "metadata": {"labels": {"app": "a"}},
        "spec": {"containers": [container], "volumes": volumes, **pod},
    }


def workload(choose, **spec):
    return {"spec": {"selector": SELECTOR, "template": template(choose), **spec}}


def deployment(choose):
    return workload(
        choose, replicas=choose.randrange(3), strategy=choose.choice([None, {"type": "Recreate"}])
    )


def stateful_set(choose):
    strategy = choose.choice([None, {"type": "OnDelete"}])
    return workload(choose, replicas=choose.randrange(3), updateStrategy=strategy)


def daemon_set(choose):
    return workload(choose, updateStrategy=choose.choice([None, {"type": "OnDelete"}]))


def cron_job(choose):
    job = {"template": template(choose, restartPolicy="Never"), "backoffLimit": choose.choice([None, 1])}
    return {"spec": {"schedule": choose.choice(["@daily", "@hourly"]), "jobTemplate": {"spec": job}}}


def service(choose):
    port = {"name": choose.choice(["http", None]), "port": choose.choice([80, 8080]), "targetPort": 80}
    return {"spec": {"selector": {"app": choose.choice("ab")}, "ports": [port], "type": "ClusterIP"}}


def config_map(choose):
    return {"data": {"a": choose.choice(["MQ==", "Mg=="]), "b": choose.choice([None, "MQ=="])}}


def ingress(choose):
    backend = {"service": {"name": "s", "port": choose.choice([{"number": 80}, {"name": "http"}])}}
    path = {"path": choose.choice(["/a", "/b"]), "pathType": "Prefix", "backend": backend}
    return {
        "spec": {"defaultBackend": backend, "rules": choose.choice([None, [{"http": {"paths": [path]}}]])}
    }


def network_policy(choose):
    rules = choose.choice([None, [{"ports": [{"port": choose.choice([80, 81])}]}]])
    return {"spec": {"podSelector": SELECTOR, "ingress": [{}], "egress": rules}}


def autoscaler(choose):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": choose.choice("ab")}
    metric = {"name": "memory", "target": {"type": "Utilization", "averageUtilization": 50}}
    metrics = choose.choice([None, [{"type": "Resource", "resource": metric}]])
    return {"spec": {"scaleTargetRef": target, "maxReplicas": choose.choice([3, 4]), "metrics": metrics}}


def budget(choose):
    return {"spec": {"selector": SELECTOR, choose.choice(["minAvailable", "maxUnavailable"]): 1}}


def pod_of(obj):
    return obj["spec"].get("jobTemplate", obj)["spec"]["template"]["spec"]


def container_of(obj):
    return pod_of(obj)["containers"][0]


def patching(patch):
    return lambda obj: obj.update(merged(obj, patch))


OF_PODS = [
    lambda obj: container_of(obj).update(image="theirs:1"),
    lambda obj: container_of(obj).pop("env", None),
    lambda obj: container_of(obj)["ports"][0].update(containerPort=9000),
    lambda obj: container_of(obj)["volumeMounts"][0].update(mountPath="/theirs"),
]
EXCLUDING_IN_PODS = [
    lambda obj: container_of(obj).update(
        env=[{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]
    ),
    lambda obj: container_of(obj).update(livenessProbe={"exec": {"command": ["true"]}}),
    lambda obj: pod_of(obj).update(volumes=[{"name": "v", "secret": {"secretName": "s"}}]),
]
SCALED = [*OF_PODS, patching({"spec": {"replicas": 7}})]
OF_SERVICES = [
    lambda obj: obj["spec"]["ports"][0].update(port=9000),
    lambda obj: obj["spec"]["ports"][0].update(targetPort=9000),
    patching({"spec": {"type": "NodePort"}}),
]
OF_DATA = [patching({"data": {"a": None}}), patching({"data": {"a": "OQ=="}})]
OTHER_PORT = {"spec": {"defaultBackend": {"service": {"port": {"number": None, "name": "theirs"}}}}}

# How to make one, what people edit, and the edits that exclude a given field, which only a server knows.
KINDS = {
    "apps/v1 Deployment": (deployment, SCALED, EXCLUDING_IN_PODS),
    "apps/v1 StatefulSet": (stateful_set, SCALED, EXCLUDING_IN_PODS),
    "apps/v1 DaemonSet": (daemon_set, OF_PODS, EXCLUDING_IN_PODS),
    "batch/v1 CronJob": (
        cron_job,
        [*OF_PODS, patching({"spec": {"schedule": "@yearly"}})],
        EXCLUDING_IN_PODS,
    ),
    "v1 Service": (service, OF_SERVICES, []),
    "v1 ConfigMap": (config_map, OF_DATA, []),
    "v1 Secret": (config_map, OF_DATA, []),
    "networking.k8s.io/v1 Ingress": (
        ingress,
        [patching({"spec": {"defaultBackend": {"service": {"name": "theirs"}}}})],
        [patching(OTHER_PORT)],
    ),
    "networking.k8s.io/v1 NetworkPolicy": (network_policy, [patching({"spec": {"ingress": None}})], []),
    "autoscaling/v2 HorizontalPodAutoscaler": (autoscaler, [patching({"spec": {"maxReplicas": 9}})], []),
    "policy/v1 PodDisruptionBudget": (
        budget,
        [patching({"spec": {"selector": {"matchLabels": {"app": "theirs"}}}})],
        [patching({"spec": {"minAvailable": None, "maxUnavailable": "9%"}})],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_any_specs_and_edits_end_as_a_fresh_apply_does(it, kind, request):
    make, edits, excluding = KINDS[kind]
    edits = edits + (excluding if it.api else [])

    def applied(obj):
        verbs(it.apply(obj))
        found = it.get(obj)
        return found.get("data") or merged(found["spec"], {"clusterIP": None, "clusterIPs": None})

    for seed in range(max(1, request.config.getoption("--seeds") // 100)):
        choose = random.Random(f"{kind} {seed}")
        for step in range(6):
            wanted = it.object(*kind.split(), f"child-{seed}", **make(choose))
            fresh = applied(merged(wanted, {"metadata": {"name": f"fresh-{seed}-{step}"}}))
            assert applied(wanted) == fresh, (seed, step)
            for change in choose.choices(edits, k=3):
                change(edited := copy.deepcopy(it.get(wanted)))
                it.api.request("PUT", it.api._path_of(edited), edited) if it.api else it.backend.put(edited)
            assert applied(wanted) == fresh, (seed, step)
