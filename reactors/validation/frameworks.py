"""The training job kinds of Kubeflow: their roles and fields."""

from collections.abc import Mapping
from dataclasses import dataclass

from reactors.validation.typecheck import Tables

MULTIKUEUE = "kueue.x-k8s.io/multikueue"


@dataclass(frozen=True)
class Framework:
    kind: str
    version: str
    replica_map: str
    roles: tuple[str, ...]
    container: str | None
    """The container that the operator looks for in each role, if it looks for one."""
    fields: Mapping[str, str]
    """The types of the spec's fields, but for the replica map."""
    required_role: str | None = None
    restart_policies: tuple[str, ...] = ("Always", "OnFailure", "Never", "ExitCode")
    operator: str = "kubeflow.org/training-operator"
    port: tuple[str, int] | None = None
    """The port that the operator adds to that container, unless it has one of this name."""

    @property
    def api_version(self) -> str:
        return f"kubeflow.org/{self.version}"

    def default_restart(self, role: str) -> str:
        is_launcher_job = (self.version, role) == ("v2beta1", "Launcher")
        return "OnFailure" if is_launcher_job or self.kind in ("PyTorchJob", "PaddleJob") else "Never"


_TF_ROLES = ("Chief", "Master", "PS", "Worker", "Evaluator")
_RUN_POLICY = {"runPolicy": "RunPolicy"}

# The newer version of a kind comes first.
FRAMEWORKS = (
    Framework(
        "TFJob",
        "v1",
        "tfReplicaSpecs",
        _TF_ROLES,
        "tensorflow",
        {**_RUN_POLICY, "successPolicy": "string", "enableDynamicWorker": "boolean"},
        port=("tfjob-port", 2222),
    ),
    Framework(
        "TFJob",
        "v1alpha2",
        "tfReplicaSpecs",
        _TF_ROLES,
        "tensorflow",
        {"cleanPodPolicy": "string", "ttlSecondsAfterFinished": "int32"},
        port=("tfjob-port", 2222),
    ),
    Framework(
        "PyTorchJob",
        "v1",
        "pytorchReplicaSpecs",
        ("Master", "Worker"),
        "pytorch",
        {**_RUN_POLICY, "elasticPolicy": "PyTorchElasticPolicy", "nprocPerNode": "string"},
        port=("pytorchjob-port", 23456),
    ),
    Framework(
        "XGBoostJob",
        "v1",
        "xgbReplicaSpecs",
        ("Master", "Worker"),
        "xgboost",
        _RUN_POLICY,
        required_role="Master",
        port=("xgboostjob-port", 9999),
    ),
    Framework(
        "PaddleJob",
        "v1",
        "paddleReplicaSpecs",
        ("Master", "Worker"),
        "paddle",
        {**_RUN_POLICY, "elasticPolicy": "ElasticPolicy"},
        port=("master", 36543),
    ),
    Framework("JAXJob", "v1", "jaxReplicaSpecs", ("Worker",), "jax", _RUN_POLICY, port=("jaxjob-port", 6666)),
    Framework(
        "MPIJob",
        "v2beta1",
        "mpiReplicaSpecs",
        ("Launcher", "Worker"),
        None,
        {
            **_RUN_POLICY,
            "slotsPerWorker": "int32",
            "runLauncherAsWorker": "boolean",
            "sshAuthMountPath": "string",
            "launcherCreationPolicy": "string",
            "mpiImplementation": "string",
        },
        required_role="Launcher",
        restart_policies=("Never", "OnFailure"),
        operator="kubeflow.org/mpi-operator",
    ),
    Framework(
        "MPIJob",
        "v1",
        "mpiReplicaSpecs",
        ("Launcher", "Worker"),
        None,
        {**_RUN_POLICY, "slotsPerWorker": "int32", "cleanPodPolicy": "string", "mainContainer": "string"},
        required_role="Launcher",
    ),
)

_ELASTIC_POLICY = {
    "minReplicas": "int32",
    "maxReplicas": "int32",
    "maxRestarts": "int32",
    "metrics": "[]MetricSpec",
}

JOB_TABLES: Tables = {
    "Job": {
        "apiVersion": "string",
        "kind": "string",
        "metadata": "ObjectMeta",
        "spec": "Spec",
        "status": "any",
    },
    "Role": {"replicas": "int32", "restartPolicy": "string", "template": "PodTemplateSpec"},
    "RunPolicy": {
        "activeDeadlineSeconds": "int64",
        "backoffLimit": "int32",
        "cleanPodPolicy": "string",
        "managedBy": "string",
        "schedulingPolicy": "SchedulingPolicy",
        "suspend": "boolean",
        "ttlSecondsAfterFinished": "int32",
    },
    "SchedulingPolicy": {
        "minAvailable": "int32",
        "minResources": "{}quantity",
        "priorityClass": "string",
        "queue": "string",
        "scheduleTimeoutSeconds": "int32",
    },
    "ElasticPolicy": _ELASTIC_POLICY,
    "PyTorchElasticPolicy": {
        **_ELASTIC_POLICY,
        "nProcPerNode": "int32",
        "rdzvBackend": "string",
        "rdzvConf": "[]RendezvousSetting",
        "rdzvHost": "string",
        "rdzvId": "string",
        "rdzvPort": "int32",
        "standalone": "boolean",
    },
    "RendezvousSetting": {"key": "string", "value": "string"},
}
