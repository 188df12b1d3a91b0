"""Builders of training jobs for the tests."""

import json
from pathlib import Path

from reactors.validation.frameworks import FRAMEWORKS
from reactors.validation.rules import validate

CASES = [
    case
    for name in ("validation.json", "validation-more.json")
    for case in json.loads((Path(__file__).parents[1] / "cases" / name).read_text())
]


def role(name="tensorflow", *, pod=None, container=None, **fields):
    containers = [{"name": name, "image": "example/train:1", **(container or {})}]
    return {"replicas": 1, "template": {"spec": {"containers": containers, **(pod or {})}}, **fields}


def job(kind="TFJob", version="v1", *, name="train", namespace="default", spec=None, **roles):
    [framework] = [each for each in FRAMEWORKS if (each.kind, each.version) == (kind, version)]
    return {
        "apiVersion": framework.api_version,
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {framework.replica_map: roles, **(spec or {})},
    }


def mpi(version, **fields):
    return job("MPIJob", version, **{"Launcher": role("mpi"), **fields})


def trainjob(name="train", namespace="default", **spec):
    return {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "TrainJob",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"runtimeRef": {"name": "torch-distributed"}, **spec},
    }


def found(manifest):
    """Each finding's path, after a `?` if it is only a warning."""
    return [("" if each.severity == "error" else "?") + each.path for each in validate(manifest)]


def conditions(manifest):
    return {each["type"]: each for each in manifest.get("status", {}).get("conditions") or []}
