"""The rules that follow from what an operator, or the kubelet, does with a job."""

import pytest

from reactors.validation.rules import validate
from tests.validation.jobs import found, job, mpi, role

LAUNCHER, MPI_WORKER = (f"spec.mpiReplicaSpecs[{name}].template.spec" for name in ("Launcher", "Worker"))
TF = "spec.tfReplicaSpecs"
MOUNT_PATH, MOUNT_NAME = (f"containers[0].volumeMounts[0].{field}" for field in ("mountPath", "name"))
SHA = "sha256:" + "0" * 64


def mounting(path, name="own", **fields):
    container = {"volumeMounts": [{"name": name, "mountPath": path}]}
    return role("mpi", container=container, pod={"volumes": [{"name": "own"}]}, **fields)


def torch(policy, workers=2, master=False, **container):
    roles = {"Worker": role("pytorch", replicas=workers, container=container)}
    return job(
        "PyTorchJob",
        spec={"elasticPolicy": policy},
        **roles,
        **({"Master": role("pytorch")} if master else {}),
    )


def on_host(**port):
    return job(Worker=role(container={"ports": [{"containerPort": 2222, **port}]}, pod={"hostNetwork": True}))


HELPER = {"initContainers": [{"name": "init-pytorch", "image": "a"}]}
KEEP_DOTS = role("mpi", container={"args": ["--mca", "orte_keep_fqdn_hostnames", "t"]})
ADDED = [
    (mpi("v2beta1", Worker=mounting("/root/.ssh")), [f"{MPI_WORKER}.{MOUNT_PATH}"]),
    (mpi("v2beta1", Worker=mounting("/root/.ssh"), spec={"sshAuthMountPath": "/home/a/.ssh"}), []),
    (mpi("v2beta1", Launcher=mounting("/a"), spec={"sshAuthMountPath": "/a"}), [f"{LAUNCHER}.{MOUNT_PATH}"]),
    (mpi("v2beta1", Launcher=mounting("/etc/mpi")), [f"{LAUNCHER}.{MOUNT_PATH}"]),
    (mpi("v2beta1", Worker=mounting("/etc/mpi")), []),
    (mpi("v2beta1", Worker=mounting("/a", "ssh-auth")), []),
    (mpi("v2beta1", Worker=mounting("/a", "mpi-job-config")), [f"{MPI_WORKER}.{MOUNT_NAME}"]),
    (mpi("v2beta1", Worker=role(pod={"volumes": [{"name": "ssh-auth"}]})), [f"{MPI_WORKER}.volumes[0].name"]),
    (mpi("v2beta1", Worker=role(pod={"hostname": "Not_Used", "hostNetwork": True, "dnsPolicy": "None"})), []),
    (mpi("v2beta1", Worker=role(pod={"hostname": 1})), [f"{MPI_WORKER}.hostname"]),
    (mpi("v1", Worker=role(pod={"hostname": "Used"})), [f"{MPI_WORKER}.hostname"]),
    (mpi("v1", Worker=mounting("/root/.ssh")), []),
    (mpi("v1", Worker=mounting("/etc/mpi")), [f"{MPI_WORKER}.{MOUNT_PATH}"]),
    (mpi("v1", Launcher=mounting("/opt/kube")), [f"{LAUNCHER}.{MOUNT_PATH}"]),
    (mpi("v1", Launcher=role("kubectl-delivery")), [f"{LAUNCHER}.containers[0].name"]),
    (job("PyTorchJob", Worker=role("pytorch", pod=HELPER)), []),
    (
        job("PyTorchJob", Master=role("pytorch"), Worker=role("pytorch", pod=HELPER)),
        ["spec.pytorchReplicaSpecs[Worker].template.spec.initContainers[0].name"],
    ),
    (on_host(), [f"{TF}[Worker].template.spec.containers[0].ports[0]"]),
    (on_host(name="tfjob-port"), []),
    (on_host(protocol="UDP"), []),
]
HOST_NAMES = [
    (mpi("v1", name="a.b", Worker=role()), ["metadata.name"]),
    (mpi("v1", name="a.b", Worker=role(), Launcher=KEEP_DOTS), []),
    (job(name="a" * 50, Worker=role(), Dispatcher=role()), [f"?{TF}[Dispatcher]"]),
    (job(name="a" * 51, Worker=role(), Dispatcher=role()), ["metadata.name", f"?{TF}[Dispatcher]"]),
    (job(Worker=role(), Data_Server=role()), [f"{TF}[Data_Server]"]),
]
ROLES = [
    (job(Worker=role(), Worker2=role()), [f"?{TF}[Worker2]"]),
    (job(Chief=role(), Wroker=role()), [f"{TF}[Wroker]"]),
    (job(Dispatcher=role()), [f"{TF}[Dispatcher]", TF]),
    (job(Worker=role(), PS=role(replicas=0)), [f"?{TF}[PS].replicas"]),
    (job(Chief=role(), Worker=role(replicas=0)), [f"?{TF}[Worker].replicas"]),
    (job(Chief=role(replicas=0), Worker=role()), [f"{TF}[Chief].replicas"]),
    (job(Worker=role(), PS=role(replicas=-1)), [f"{TF}[PS].replicas"]),
    (
        job("XGBoostJob", Master=role("xgboost"), Worker=role("xgboost", replicas=0)),
        ["?spec.xgbReplicaSpecs[Worker].replicas"],
    ),
    (
        job("PyTorchJob", Master=role("pytorch"), Worker=role("pytorch", replicas=0)),
        ["spec.pytorchReplicaSpecs[Worker].replicas"],
    ),
    (mpi("v2beta1", Worker=role(replicas=0)), ["spec.mpiReplicaSpecs[Worker].replicas"]),
]
ELASTIC = [
    (torch({}), []),
    (torch({}, master=True), ["?spec.elasticPolicy"]),
    (torch({"minReplicas": 3}), ["spec.elasticPolicy.minReplicas"]),
    (torch({"maxReplicas": 3}), ["spec.elasticPolicy.maxReplicas"]),
    (torch({"minReplicas": 3}, master=True), []),
    (torch({"minReplicas": 1, "maxReplicas": 3}), []),
    (torch({"minReplicas": 1}), ["?spec.elasticPolicy.minReplicas"]),
    (torch({"minReplicas": 3, "metrics": [{"type": "Resource"}]}), []),
    (torch({"minReplicas": 3, "standalone": True}), []),
    (torch({"minReplicas": 3}, args=["--nnodes=2"]), []),
    (torch({"minReplicas": 3, "rdzvHost": "etcd"}), ["?spec.elasticPolicy.minReplicas"]),
    (torch({"rdzvConf": []}), ["spec.elasticPolicy.rdzvConf"]),
]


@pytest.mark.parametrize(("manifest", "expected"), ADDED + HOST_NAMES + ROLES + ELASTIC)
def test_rule(manifest, expected):
    assert found(manifest) == expected


@pytest.mark.parametrize(
    ("version", "value", "is_valid"), [("v1", 1.5, False), ("v1", 2.0, True), ("v1alpha2", 1.5, True)]
)
def test_a_decimal_quantity_needs_quotes_where_the_crd_has_a_schema(version, value, is_valid):
    manifest = job(version=version, Worker=role(container={"resources": {"limits": {"cpu": value}}}))
    assert (validate(manifest) == []) == is_valid


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        *((each, None) for each in ("a", "a:5000", "a/b__c/d--e.f:_V1.0-x", f"a:1@{SHA}", "a" * 247)),
        *((each, None) for each in ("localhost:5000/a", "Registry/a", "[::1]:5000/a", "a_b.example/c")),
        *((each, "capitals") for each in ("Train", "example/Train:1", "registry.example/Team/a")),
        *((each, "tag") for each in ("a:", "a:-1", "a:1+2", "a:é", "a:" + "1" * 129)),
        *((each, "digest") for each in ("a@", "a@sha256:abc", "a@md5:" + "0" * 32, f"a@{SHA.upper()}")),
        *(
            (each, "not an image")
            for each in ("/a", "a/", "a//b", "a___b", "a-", "a:b/c", "a:1:2", ":1", "é")
        ),
        *((each, "placeholder") for each in ("<registry>/a", "$(IMAGE)")),
        ("$IMAGE", "template"),
        ("docker://a", "URL"),
        ("a b", "white space"),
        ("a" * 248, "255"),
        ("0" * 64, "id"),
    ],
)
def test_an_image_follows_the_grammar_of_references(image, cause):
    messages = [each.message for each in validate(job(Worker=role(container={"image": image})))]
    assert [cause in message for message in messages] == [True] if cause else messages == []
