"""Armada's pods and reports, as tests need them."""

import json
from pathlib import Path

CASES = json.loads((Path(__file__).parents[1] / "cases" / "reporting.json").read_text())
[STUCK] = json.loads((Path(__file__).parents[1] / "cases" / "reporting-stuck-terminating.json").read_text())
PREEMPTED = json.loads((Path(__file__).parents[1] / "cases" / "reporting-preempted-pod.json").read_text())


def pod(phase="Running", *, run="run-1", uid="pod-1", annotations=None, **status):
    labels = {"armada_job_id": "job-1", "armada_job_run_id": run, "armada_queue_id": "queue-a"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": "armada-job-1-0",
            "namespace": "default",
            "uid": uid,
            "labels": {key: value for key, value in labels.items() if value is not None},
            "annotations": {"armada_jobset_id": "set-a", **(annotations or {})},
        },
        "spec": {"nodeName": "node-a", "containers": [{"name": "main", "image": "example/train:1"}]},
        "status": {"phase": phase, **status},
    }


def exited(name, code, reason="Error"):
    return {"name": name, "state": {"terminated": {"exitCode": code, "reason": reason}}}


def report(state="RUNNING", **fields):
    ids = {"job_id": "job-1", "run_id": "run-1", "queue": "queue-a", "job_set": "set-a", "pod_uid": "pod-1"}
    return {**ids, "state": state, **fields}
