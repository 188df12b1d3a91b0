"""Stands in for Tekton's controller and the kubelet, by writing the status that they would."""

from bus.sandbox import Api, Object


def load(api: Api, run: Object, pod: Object | None) -> tuple[Object, Object | None]:
    """Creates both with their status. As in a real cluster, the run's verdict comes last."""
    stored_run = api.create(run)
    stored_pod = add_pod(api, stored_run, pod) if pod else None
    return api.patch(stored_run, {"status": run["status"]}, status=True), stored_pod


def add_pod(api: Api, stored_run: Object, pod: Object) -> Object:
    owners = [owner | {"uid": stored_run["metadata"]["uid"]} for owner in pod["metadata"]["ownerReferences"]]
    stored_pod = api.create(pod | {"metadata": pod["metadata"] | {"ownerReferences": owners}})
    return api.patch(stored_pod, {"status": pod["status"]}, status=True)


def pod_of(run: Object, phase: str, states: dict[str, Object]) -> Object:
    """The run's pod, with one container for each step in `states`."""
    metadata = run["metadata"]
    owner = {"apiVersion": "tekton.dev/v1", "kind": "TaskRun", "name": metadata["name"], "controller": True}
    containers = [{"name": f"step-{name}", "image": "example.test/tool"} for name in states]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": run["status"]["podName"],
            "namespace": metadata["namespace"],
            "labels": {"tekton.dev/taskRun": metadata["name"]},
            "ownerReferences": [owner],
        },
        "spec": {"restartPolicy": "Never", "containers": containers},
        "status": {
            "phase": phase,
            "startTime": run["status"]["startTime"],
            "containerStatuses": [
                {**container, "state": state}
                for container, state in zip(containers, states.values(), strict=True)
            ],
        },
    }


def failed_run(namespace: str, name: str, reason: str, states: dict[str, Object]) -> Object:
    steps = [{"name": step, "image": "example.test/tool"} for step in states]
    return {
        "apiVersion": "tekton.dev/v1",
        "kind": "TaskRun",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"taskSpec": {"steps": steps}},
        "status": {
            "conditions": [{"type": "Succeeded", "status": "False", "reason": reason}],
            "podName": f"{name}-pod",
            "startTime": "2025-01-01T10:00:00Z",
            "completionTime": "2025-01-01T10:05:00Z",
            "steps": [{"name": step, "container": f"step-{step}", **state} for step, state in states.items()],
        },
    }
