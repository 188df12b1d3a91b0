"""The training job that two scenes submit."""

from typing import Any

from reactors._demo.stage import Stage


def spec_with(container: str) -> dict[str, Any]:
    template = {"spec": {"containers": [{"name": container, "image": "example/mnist:1"}]}}
    return {"tfReplicaSpecs": {"Chief": {"replicas": 1, "template": template}}}


def misspelt_job(stage: Stage) -> dict[str, Any]:
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": "TFJob",
        "metadata": {"name": "mnist", "namespace": stage.namespace},
        "spec": spec_with("tensorlow"),
    }


def flag_of(stage: Stage, job: dict[str, Any]) -> str | None:
    conditions = (stage.api.refresh(job) or {}).get("status", {}).get("conditions") or []
    flags = (each for each in conditions if (each["type"], each["status"]) == ("InvalidSpec", "True"))
    return next((each["message"] for each in flags), None)
