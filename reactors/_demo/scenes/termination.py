"""Three ways in which a finished TaskRun leaks, and the repair of each."""

import json

from bus.sandbox import Object
from reactors._demo.scenes._tekton import failed_run, load, pod_of
from reactors._demo.stage import Script, Stage

ORDER = 30
TITLE = "a finished TaskRun has no running step and no live pod"

RUNNING: Object = {"running": {"startedAt": "2025-01-01T10:00:05Z"}}


def play(stage: Stage) -> Script:
    yield {}
    stage.say("No Tekton or kubelet runs here: the scene writes the status that they would leave.")
    _step_timeout(stage)
    _out_of_memory(stage)
    _run_timeout(stage)


def _step_timeout(stage: Stage) -> None:
    stage.say("Step `test` timed out and the pod exited, but step `publish` still shows running.")
    steps = {"test": _exited(1, "Error") | {"terminationReason": "TimeoutExceeded"}, "publish": RUNNING}
    skipped = _exited(1, "Error", message=json.dumps([{"key": "Reason", "value": "Skipped", "type": 3}]))
    run = failed_run(stage.namespace, "step-timeout", "Failed", steps)
    load(stage.api, run, pod_of(run, "Failed", {"test": _exited(1, "Error"), "publish": skipped}))
    stage.expect(
        "`publish` is closed as Skipped, as its container says", lambda: _last_reason(stage, run) == "Skipped"
    )


def _out_of_memory(stage: Stage) -> None:
    stage.say("Step `build` was killed for memory; the next step and the pod live on.")
    run, pod = _leak(stage, "oom", "StepOOM", {"build": _exited(137, "OOMKilled"), "publish": RUNNING})
    stage.expect("`publish` is closed as Skipped", lambda: _last_reason(stage, run) == "Skipped")
    stage.expect(
        "the pod is given a deadline, and stays for its logs",
        lambda: (stage.api.refresh(pod) or {}).get("spec", {}).get("activeDeadlineSeconds") == 1,
    )


def _run_timeout(stage: Stage) -> None:
    stage.say("A whole run timed out, and Tekton's one try at deleting the pod failed.")
    run, pod = _leak(stage, "run-timeout", "TaskRunTimeout", {"build": RUNNING})
    stage.expect("the pod is deleted", lambda: stage.api.refresh(pod) is None)
    stage.show(stage.expect("an Event says why", lambda: stage.api.events(run))[0]["message"])


def _exited(code: int, reason: str, **more: str) -> Object:
    return {"terminated": {"exitCode": code, "reason": reason, **more}}


def _leak(stage: Stage, name: str, reason: str, states: dict[str, Object]) -> tuple[Object, Object]:
    run = failed_run(stage.namespace, name, reason, states)
    pod = pod_of(run, "Running", states)
    load(stage.api, run, pod)
    return run, pod


def _last_reason(stage: Stage, run: Object) -> object:
    return (stage.api.refresh(run) or run)["status"]["steps"][-1].get("terminationReason")
