"""Pods of two generations of Armada executors: one is reported, and the other draws a warning."""

from typing import Any

from reactors._demo.scenes import _command
from reactors._demo.stage import Script, Stage

ORDER = 50
TITLE = "Armada runs are reported, but never without a run id"


def play(stage: Stage) -> Script:
    yield {}

    stage.say("Creating the pod of an old executor, which sets no run id, and the pod of a new one.")
    old = stage.api.create(_pod(stage, "old-job", {}))
    new = stage.api.create(_pod(stage, "new-job", {"armada_job_run_id": "run-1"}))
    stage.show(stage.expect("the old pod has a Warning Event", lambda: stage.api.events(old))[0]["message"])

    stage.say("The new pod runs out of memory.")
    killed = {"name": "main", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}
    stage.api.patch(new, {"status": {"phase": "Failed", "containerStatuses": [killed]}}, status=True)
    stage.expect(
        "`kubereactor runs` lists that run as FAILED, and no other",
        lambda: (
            [(run["run_id"], run["state"]) for run in _command.listed(stage, "runs")] == [("run-1", "FAILED")]
        ),
    )
    stage.show(_command.run(stage, "runs"))


def _pod(stage: Stage, job: str, labels: dict[str, str]) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"armada-{job}-0",
            "namespace": stage.namespace,
            "labels": {"armada_job_id": job, "armada_queue_id": "research", **labels},
            "annotations": {"armada_jobset_id": "nightly"},
        },
        "spec": {
            "nodeName": "node-a",
            "restartPolicy": "Never",
            "containers": [{"name": "main", "image": "example/train:1"}],
        },
    }
