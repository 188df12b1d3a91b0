import pytest

from tests.validation.jobs import found, trainjob

GPU = "nvidia.com/gpu"
POD = "spec.runtimePatches[0].trainingRuntimeSpec.template.spec.replicatedJobs[0].template.spec.template.spec"


def trainer(**fields):
    return trainjob(trainer=fields)


def patching(manager="example.com/team", **pod):
    jobs = [{"name": "node", "template": {"spec": {"template": {"spec": pod}}}}]
    patch = {"manager": manager, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}
    return trainjob(runtimePatches=[patch])


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (trainjob("a" * 48), []),
        (trainjob("a" * 48, trainer={"numNodes": 11}), ["?metadata.name"]),
        (trainjob("a" * 51), ["?metadata.name"]),
        (trainjob("a" * 52), ["metadata.name"]),
        (trainjob("1a"), ["metadata.name"]),
        (trainjob() | {"spec": None}, ["spec.runtimeRef"]),
        (trainjob() | {"kind": "Trainjob"}, ["kind"]),
        (trainjob() | {"kind": "TrainingJob"}, ["kind"]),
        (trainjob() | {"apiVersion": "v1alpha1"}, ["apiVersion"]),
        (trainjob(runtimeRef={"name": ""}), ["spec.runtimeRef.name"]),
        (trainjob(runtimeRef={"name": "a", "kind": "TrainingRuntime"}), []),
        (trainjob(runtimeRef={"name": "a", "apiGroup": "kubeflow.org"}), ["spec.runtimeRef.apiGroup"]),
        (trainjob(managedBy="kubeflow.org/training-operator"), ["spec.managedBy"]),
        (trainjob(activeDeadlineSeconds=0), ["spec.activeDeadlineSeconds"]),
        (trainjob(numNodes=2), ["?spec.numNodes"]),
        (trainjob(initializer={"model": {"storageUri": "org/name"}}), ["spec.initializer.model.storageUri"]),
        (trainjob(initializer={"dataset": {"storageUri": "hf://org/name"}}), []),
        (trainer(numNodes="2"), ["spec.trainer.numNodes"]),
        (trainer(numProcPerNode="auto"), []),
        (trainer(numProcPerNode="2"), ["spec.trainer.numProcPerNode"]),
        (trainer(numProcPerNode=0), ["spec.trainer.numProcPerNode"]),
        (trainer(image="Train"), ["spec.trainer.image"]),
        (trainer(env=[{"name": "A", "value": 1}]), ["spec.trainer.env[0].value"]),
        (trainer(env=[{"name": "A"}, {"name": "A"}]), ["spec.trainer.env[1].name"]),
        (trainer(env=[{"name": "PET_NNODES"}]), ["?spec.trainer.env[0].name"]),
        (trainer(resourcesPerNode={"limits": {"gpu": 1}}), ["spec.trainer.resourcesPerNode.limits[gpu]"]),
        # The runtime may supply the limit, and the memory.
        (
            trainer(resourcesPerNode={"requests": {GPU: 1}}),
            [f"?spec.trainer.resourcesPerNode.requests[{GPU}]"],
        ),
        (trainer(resourcesPerNode={"limits": {"hugepages-2Mi": "2Mi"}}), []),
        (patching(containers=[{"name": "node", "volumeMounts": [{"name": "a", "mountPath": "/a"}]}]), []),
        (patching("team"), ["spec.runtimePatches[0].manager"]),
        (patching(containers=[{"name": "node", "env": [{"name": "A"}]}]), [f"{POD}.containers[0].env"]),
        (patching(tolerations=[{"effect": "NoSchedule"}]), [f"{POD}.tolerations[0].operator"]),
        (
            patching(volumes=[{"name": "a", "nfs": {"server": "a", "path": "a"}}]),
            [f"{POD}.volumes[0].nfs.path"],
        ),
        (trainjob(podSpecOverrides=[{"targetJobs": [{"name": "node"}], "nodeSelector": {"a": "b"}}]), []),
        (
            trainjob(podTemplateOverrides=[{"spec": {"nodeSelector": {"a": "b c"}}}]),
            ["spec.podTemplateOverrides[0].spec.nodeSelector[a]", "spec.podTemplateOverrides[0].targetJobs"],
        ),
    ],
)
def test_rule(manifest, expected):
    assert found(manifest) == expected
