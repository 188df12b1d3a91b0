"""Judges a TrainJob of Kubeflow Trainer 2.0 to 2.3 by itself, without the runtime that it names."""

from collections.abc import Iterator

from reactors._shared.findings import Finding
from reactors.validation import pod
from reactors.validation.checks import (
    Check,
    at_least,
    at_most,
    dns_label,
    each,
    filled,
    one_of,
    rule,
    spelt,
    subdomain,
    unique,
)
from reactors.validation.frameworks import JOB_TABLES, MULTIKUEUE
from reactors.validation.images import image_reference
from reactors.validation.names import JobName
from reactors.validation.place import Place
from reactors.validation.pod import metadata
from reactors.validation.pod.resources import container_resources
from reactors.validation.typecheck import Tables, check_fields, pod_tables

API_VERSION = "trainer.kubeflow.org/v1alpha1"
KIND = "TrainJob"

# The webhook refuses these with a Torch, XGBoost or MPI runtime, since it sets them itself.
_RESERVED = (
    *(f"PET_{name}" for name in ("NNODES", "NPROC_PER_NODE", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT")),
    *(f"DMLC_{name}" for name in ("TRACKER_URI", "TRACKER_PORT", "TASK_ID", "NUM_WORKER")),
    *(f"OMPI_MCA_orte_{name}" for name in ("default_hostfile", "keep_fqdn_hostnames", "set_default_slots")),
    "OMPI_MCA_plm_rsh_args",
)
_OWN_ENV = {
    "node": "trainer",
    "dataset-initializer": "initializer.dataset",
    "model-initializer": "initializer.model",
}

_POD_PATCH = {
    "containers": "[]ContainerPatch",
    "initContainers": "[]ContainerPatch",
    **{
        field: pod_tables()["PodSpec"][field]
        for field in (
            "affinity",
            "imagePullSecrets",
            "nodeSelector",
            "schedulingGates",
            "securityContext",
            "serviceAccountName",
            "terminationGracePeriodSeconds",
            "tolerations",
            "volumes",
        )
    },
}
_TABLES: Tables = {
    "Job": JOB_TABLES["Job"],
    "Spec": {
        "runtimeRef": "RuntimeRef!",
        "trainer": "Trainer",
        "initializer": "Initializers",
        "suspend": "boolean",
        "managedBy": "string",
        "activeDeadlineSeconds": "int64",
        "runtimePatches": "[]RuntimePatch",
        # Earlier releases had these in place of runtimePatches.
        "labels": "{}string",
        "annotations": "{}string",
        "podTemplateOverrides": "[]PodTemplateOverride",
        "podSpecOverrides": "[]PodSpecOverride",
    },
    "RuntimeRef": {"name": "string!", "apiGroup": "string", "kind": "string"},
    "Trainer": {
        "image": "string",
        "command": "[]string",
        "args": "[]string",
        "env": "[]EnvVar",
        "numNodes": "int32",
        "numProcPerNode": "count",
        "resourcesPerNode": "ResourceRequirements",
    },
    "Initializers": {"dataset": "Initializer", "model": "Initializer"},
    "Initializer": {"storageUri": "string", "env": "[]EnvVar", "secretRef": "LocalObjectReference"},
    "RuntimePatch": {"manager": "string!", "time": "string", "trainingRuntimeSpec": "RuntimeSpecPatch"},
    "RuntimeSpecPatch": {"template": "JobSetPatch"},
    "JobSetPatch": {"metadata": "ObjectMeta", "spec": "JobSetSpecPatch"},
    "JobSetSpecPatch": {"replicatedJobs": "[]ReplicatedJobPatch"},
    "ReplicatedJobPatch": {"name": "string!", "template": "JobPatch"},
    "JobPatch": {"metadata": "ObjectMeta", "spec": "JobSpecPatch"},
    "JobSpecPatch": {"template": "PodPatch"},
    "PodPatch": {"metadata": "ObjectMeta", "spec": "PodSpecPatch"},
    "PodSpecPatch": _POD_PATCH,
    "ContainerPatch": {
        "name": "string!",
        "env": "[]EnvVar",
        "volumeMounts": "[]VolumeMount",
        "securityContext": "SecurityContext",
    },
    "PodTemplateOverride": {"targetJobs": "[]TargetJob!", "metadata": "ObjectMeta", "spec": "PodSpecPatch"},
    "PodSpecOverride": {"targetJobs": "[]TargetJob!", **_POD_PATCH},
    "TargetJob": {"name": "string!"},
}


def check_trainjob(job: Place, name: JobName | None = None) -> list[Finding]:
    findings = _name(name or JobName.of(job), job["spec"]["trainer"]["numNodes"].integer or 1)
    if not job["spec"]:
        findings.append(job["spec"]["runtimeRef"].error("is required; add it"))
    return check_fields(job, "Job", {**pod_tables(), **_TABLES}, {**pod.RULES, **_RULES}, findings)


def _name(name: JobName, nodes: int) -> list[Finding]:
    """JobSet's webhook wants <name>-<job>-<job index>-<pod index>-<five random characters> to be a label.

    The runtime names the job. Those of upstream say `node`, and none can be shorter than one letter.
    """
    usual, shortest = (list(name.check(f"-{job}-0-{max(nodes, 1) - 1}-xxxxx")) for job in ("node", "n"))
    return (
        usual
        if shortest
        else [name.place.warning(f"with upstream's runtimes, {each.message}") for each in usual]
    )


def _reserved(variable: Place) -> Iterator[Finding]:
    if (name := variable["name"]).text in _RESERVED:
        yield name.warning(f"the webhook refuses {name.text} with a runtime that sets it itself; remove it")


def _patched_env(container: Place) -> Iterator[Finding]:
    if (owner := _OWN_ENV.get(container["name"].text)) and container["env"].value:
        yield container["env"].error(f"cannot be patched in this container; move it to spec.{owner}.env")


_environment = unique("variable", "env.*.name")
_pod_patch = rule(
    unique("container name", "containers.*.name", "initContainers.*.name"),
    unique("volume name", "volumes.*.name"),
    unique("gate", "schedulingGates.*.name"),
    containers=each(_patched_env),
    nodeSelector=metadata.labels,
    serviceAccountName=subdomain,
    terminationGracePeriodSeconds=at_least(0),
)
_RULES: dict[str, Check] = {
    "Spec": rule(
        unique("manager", "runtimePatches.*.manager"),
        managedBy=filled(one_of("trainer.kubeflow.org/trainjob-controller", MULTIKUEUE)),
        activeDeadlineSeconds=at_least(1),
        runtimePatches=at_most(16),
        labels=metadata.labels,
        annotations=metadata.annotations,
    ),
    "RuntimeRef": rule(
        name=subdomain,
        apiGroup=filled(one_of("trainer.kubeflow.org")),
        kind=filled(one_of("ClusterTrainingRuntime", "TrainingRuntime")),
    ),
    "Trainer": rule(
        _environment,
        image=filled(image_reference),
        env=each(_reserved),
        numNodes=lambda nodes: nodes.at_least(1, ", so nothing trains"),
        numProcPerNode=rule(at_least(1), filled(spelt("auto|cpu|gpu", "use a number without quotes"))),
        resourcesPerNode=lambda resources: container_resources(resources, is_whole=False),
    ),
    "Initializer": rule(
        _environment,
        storageUri=spelt(r"[A-Za-z][A-Za-z0-9+.-]*+://.+", "use scheme://..., such as hf://org/name"),
        secretRef=rule(name=subdomain),
    ),
    "RuntimePatch": rule(
        manager=spelt(
            r"[a-z0-9][-a-z0-9.]*+/[A-Za-z0-9/._~%!$&'()*+,;=:-]+",
            "use a name such as example.com/team",
            quoted=True,
        )
    ),
    "JobSetSpecPatch": unique("job", "replicatedJobs.*.name"),
    "PodSpecPatch": _pod_patch,
    "PodSpecOverride": _pod_patch,
    "ContainerPatch": rule(_environment, name=dns_label),
}
