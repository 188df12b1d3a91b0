"""The rules for pod templates, each held against what a real API server says of the same pod."""

import pytest

from bus.sandbox import RequestFailed
from reactors.validation.rules import validate
from tests.validation.jobs import job, role

GPU = "nvidia.com/gpu"
DATA = {"volumes": [{"name": "data", "emptyDir": {}}]}
MOUNT = {"name": "data", "mountPath": "/data"}
FIELD = {"fieldRef": {"fieldPath": "metadata.name"}}


def affinity(**requirement):
    terms = [{"matchExpressions": [{"key": "a", **requirement}]}]
    return {
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        }
    }


ACCEPTED = [
    ({}, {}),
    ({"env": [{"name": "1 a.b"}, {"name": "A", "value": "", "valueFrom": FIELD}, {"name": "A"}]}, {}),
    ({"resources": {"limits": {"cpu": 1, "memory": "1Gi"}, "requests": {"cpu": "0.5", "memory": "1e9"}}}, {}),
    ({"resources": {"limits": {GPU: 1}, "requests": {GPU: "1000m"}}}, {}),
    ({"volumeMounts": [MOUNT | {"subPath": "a..b"}]}, {"volumes": [{"name": "data"}]}),
    ({"ports": [{"containerPort": 80, "hostPort": 0, "name": ""}], "imagePullPolicy": ""}, {}),
    ({"livenessProbe": {"httpGet": {"port": "http"}}}, {}),
    ({}, {"tolerations": [{"operator": "Exists"}], "nodeSelector": {"example.com/a": ""}}),
    ({}, affinity(operator="Gt", values=["1"])),
]
REFUSED_CONTAINERS = [
    {"image": "a "},
    {"imagePullPolicy": "always"},
    {"terminationMessagePolicy": "Logs"},
    {"args": [1]},
    {"env": [{"value": "a"}]},
    {"env": [{"name": "A=b"}]},
    {"env": [{"name": "A", "value": "a", "valueFrom": FIELD}]},
    {"env": [{"name": "A", "valueFrom": {}}]},
    {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "a"}}}]},
    {"envFrom": [{"prefix": "A"}]},
    {"ports": [{"containerPort": 70000}]},
    {"ports": [{"containerPort": 80, "name": "pytorchjob-port-1"}]},
    {"ports": [{"containerPort": 80, "name": "a"}, {"containerPort": 81, "name": "a"}]},
    {"ports": [{"containerPort": 80, "protocol": "tcp"}]},
    {"resources": {"limits": {"memory": "4GB"}}},
    {"resources": {"limits": {"cpu": -1}}},
    {"resources": {"limits": {"gpu": 1}}},
    {"resources": {"limits": {GPU: "0.5"}}},
    {"resources": {"requests": {GPU: 1}}},
    {"resources": {"limits": {"memory": "1G"}, "requests": {"memory": "1Gi"}}},
    {"volumeMounts": [MOUNT | {"name": "date"}]},
    {"volumeMounts": [MOUNT, MOUNT]},
    {"volumeMounts": [MOUNT | {"mountPath": ""}]},
    {"volumeMounts": [MOUNT | {"subPath": "../a"}]},
    {"livenessProbe": {"periodSeconds": 1}},
    {"livenessProbe": {"tcpSocket": {"port": 1}, "periodSeconds": 2**31}},
    {"resources": {"limits": {"hugepages-2Mi": "2Mi"}}},
    {"resources": {"limits": {"cpu": 1, "hugepages-2Mi": "3Mi"}}},
    {"env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['a b']"}}}]},
]
REFUSED_PODS = [
    {"initContainers": [{"name": "tensorflow", "image": "a"}]},
    {"initContainers": [{"name": "Fetch_Data", "image": "a"}]},
    {"initContainers": [{"name": "fetch"}]},
    {"ephemeralContainers": [{"name": "a", "image": "a"}]},
    {"volumes": DATA["volumes"] * 2},
    {"volumes": [{"name": "my_data"}]},
    {"volumes": [{"name": "a", "emptyDir": {}, "hostPath": {"path": "/a"}}]},
    {"volumes": [{"name": "a", "secret": {"name": "a"}}]},
    {"nodeSelector": {"a": "b c"}},
    {"nodeSelector": {"a/b/c": "d"}},
    {"nodeSelector": {"a": True}},
    {"dnsPolicy": "Cluster"},
    {"dnsPolicy": "None"},
    {"activeDeadlineSeconds": 0},
    {"nodeName": "Node_1"},
    {"tolerations": [{"key": "a", "effect": "noschedule"}]},
    {"tolerations": [{"key": "a", "operator": "Exists", "value": "b"}]},
    {"tolerations": [{"effect": "NoSchedule"}]},
    {"tolerations": [{"key": "a", "tolerationSeconds": 1}]},
    {"volumes": [{"name": "a", "emptyDir": {"sizeLimit": "-1"}}]},
    {"dnsConfig": {"searches": ["a" * 100] * 21}},
    {"hostNetwork": True, "securityContext": {"sysctls": [{"name": "net.a", "value": "1"}]}},
    affinity(operator="in", values=["a"]),
    affinity(operator="In"),
    affinity(operator="Exists", values=["a"]),
]


@pytest.mark.parametrize(
    ("container", "pod", "accepted"),
    [
        *((container, pod, True) for container, pod in ACCEPTED),
        *((container, DATA, False) for container in REFUSED_CONTAINERS),
        *(({}, pod, False) for pod in REFUSED_PODS),
    ],
)
def test_the_verdict_is_that_of_the_pod_api(sandbox, container, pod, accepted):
    worker = role(container=container, pod=pod)
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, **worker["template"]}
    try:
        sandbox.api.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", manifest)
        status = 201
    except RequestFailed as error:
        status = error.status
    assert status in ((201,) if accepted else (400, 422))
    errors = [finding for finding in validate(job(Worker=worker)) if finding.severity == "error"]
    assert len(errors) == (0 if accepted else 1)
