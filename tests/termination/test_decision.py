import base64
import json
import zlib
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reactors._demo.scenes._tekton import failed_run, pod_of
from reactors.termination.decision import decide
from reactors.termination.models import KILL_REASONS, Pod, TaskRun
from reactors.termination.settings import TerminationSettings
from tests.termination.cases import (
    CASES,
    LONG_AFTER,
    expected_summary,
    now_of,
    objects_of,
    state_of,
    summary,
    without_states,
)

DEFAULTS = TerminationSettings()


def plan_for(run, pod, now=LONG_AFTER, **overrides):
    chosen = DEFAULTS.model_copy(update=overrides)
    return decide(TaskRun.model_validate(run), pod and Pod.model_validate(pod), now, chosen)


def writes_of(plan):
    on_pod = {"delete": ["pod-delete"], "stop": ["pod-deadline"], None: []}[plan.action and plan.action.verb]
    return ["status"] * bool(plan.status) + on_pod


def reasons_of(plan):
    return [notice.reason for notice in plan.notices]


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    run, pod = objects_of(name)
    plan = plan_for(run, pod, now_of(name))
    assert writes_of(plan) == CASES[name]["writes"]
    assert summary(run["status"] | plan.status) == expected_summary(name)
    assert without_states(run["status"] | plan.status) == without_states(run["status"])
    assert (run, pod) == objects_of(name)


@pytest.mark.parametrize(
    ("name", "reasons"),
    [
        ("noop-overdue-controller-down", ["RunOverdue"]),
        ("noop-sigkill-still-unknown", ["RunOverdue", "StepsBlocked"]),
        ("noop-breakpoint-finished", ["PodLeftRunning"]),
        ("noop-succeeded-without-evidence", ["StepsLeftOpen"]),
        ("noop-succeeded", []),
        ("noop-false-with-retries-left", []),
        ("noop-managed-by-other", []),
    ],
)
def test_what_is_left_alone_is_reported_where_somebody_should_look(name, reasons):
    assert reasons_of(plan_for(*objects_of(name))) == reasons


def test_the_grace_period_counts_from_the_end_of_the_run():
    run, pod = objects_of("reported-within-grace")
    now = now_of("reported-within-grace")
    assert plan_for(run, pod, now).look_again == 298
    assert writes_of(plan_for(run, pod, now + timedelta(seconds=298))) == ["status", "pod-deadline"]
    del run["status"]["completionTime"]
    assert plan_for(run, pod, now).look_again == 298
    del run["status"]["conditions"][0]["lastTransitionTime"]
    plan = plan_for(run, pod)
    assert (writes_of(plan), reasons_of(plan)) == ([], ["PodLeftRunning"])


def test_an_inferred_step_has_tektons_values_and_says_that_it_is_inferred():
    run, pod = objects_of("fail-timeout-waiting")
    run["status"]["steps"][0] |= {"waiting": {"message": "no such image"}, "future": {"field": [1]}}
    step = plan_for(run, pod).status["steps"][0]
    message = step["terminated"].pop("message")
    assert message.startswith("Inferred by kubereactor: step fetch in pod fail-timeout-waiting-pod")
    assert message.endswith("no such image")
    assert step == {
        "name": "fetch",
        "container": "step-fetch",
        "future": {"field": [1]},
        "terminationReason": "TaskRunTimeout",
        "terminated": {
            "exitCode": 1,
            "reason": "TaskRunTimeout",
            "startedAt": run["metadata"]["creationTimestamp"],
            "finishedAt": run["status"]["completionTime"],
        },
    }


def entries(**values):
    return [{"key": key, "value": value, "type": 3} for key, value in values.items()]


def compressed(text):
    return "tknz:" + base64.b64encode(zlib.compress(text.encode(), wbits=-15)).decode().rstrip("=")


RESULT = {"key": "digest", "value": "sha256:1", "type": 1}
ONLY_RESULT = '[{"key":"digest","value":"sha256:1","type":1}]'


@pytest.mark.parametrize(
    ("message", "exit_code", "reason", "kept"),
    [
        (json.dumps(entries(Reason="Skipped")), 0, "Skipped", None),
        (json.dumps([*entries(ExitCode="12"), RESULT]), 12, "Continued", ONLY_RESULT),
        (json.dumps(entries(ExitCode="3", Reason="Cancelled")), 3, "Cancelled", None),
        (compressed(json.dumps([RESULT, *entries(ExitCode="7")])), 7, "Continued", ONLY_RESULT),
        (json.dumps(entries(ExitCode="many")), 0, "Completed", None),
        *(
            (text, 0, "Completed", text)
            for text in ("plain text", "[1]", '[{"key":', "tknz:!", "tknz:é", "[" * 4000, ONLY_RESULT)
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_real_outcome_is_read_from_the_termination_message(message, exit_code, reason, kept):
    run, pod = objects_of("reported-step-timeout")
    ended = {"exitCode": 0, "reason": "Completed", "message": message, "startedAt": None}
    pod["status"]["containerStatuses"][0]["state"] = {"terminated": ended}
    step = plan_for(run, pod).status["steps"][-1]
    assert step["terminationReason"] == reason
    assert step["terminated"] == {"exitCode": exit_code, "reason": "Completed"} | (
        {"message": kept} if kept else {}
    )


def test_a_native_sidecar_gets_its_exit_from_the_init_containers():
    run, pod = objects_of("sidecar-survives-nop")
    ended = {"terminated": {"exitCode": 143, "reason": "Error"}}
    pod["status"] = {"phase": "Succeeded", "initContainerStatuses": [{"name": "sidecar-db", "state": ended}]}
    assert plan_for(run, pod).status["sidecars"][0]["terminated"] == ended["terminated"]


@pytest.mark.parametrize(
    ("name", "switch", "other"),
    [
        ("fail-timeout", "delete_pods", "stop_pods"),
        ("step-oom-next-step-blocked", "stop_pods", "delete_pods"),
    ],
)
def test_each_action_has_its_own_switch_and_a_spared_pod_keeps_its_steps(name, switch, other):
    plan = plan_for(*objects_of(name), **{switch: False})
    assert writes_of(plan) == []
    assert f"KUBEREACTOR_TERMINATION_{switch.upper()} is off" in plan.notices[0].message
    assert writes_of(plan_for(*objects_of(name), **{other: False})) == CASES[name]["writes"]


@pytest.mark.parametrize(
    ("on_run", "on_pod", "writes"),
    [
        ({"annotations": {"kubereactor/ignore": "true"}}, {}, []),
        ({}, {"annotations": {"kubereactor/ignore": "true"}}, []),
        ({"deletionTimestamp": "2024-09-25T12:00:00Z"}, {}, []),
        ({}, {"deletionTimestamp": "2024-09-25T12:00:00Z"}, ["status"]),
        ({"uid": "a-successor"}, {}, ["status"]),
        ({}, {"ownerReferences": None}, ["status"]),
    ],
)
def test_a_pod_that_is_protected_leaving_or_not_ours_is_not_touched(on_run, on_pod, writes):
    run, pod = objects_of("fail-timeout")
    run["metadata"] |= on_run
    pod["metadata"] |= on_pod
    assert writes_of(plan_for(run, pod)) == writes


@pytest.mark.parametrize(
    ("timeout", "wait"),
    [
        ("1h0m0s", 3900),
        ("1.5m", 390),
        *((text, None) for text in ("0", "0s", "", "1 day", "-5s", "9" * 400 + "h")),
    ],
    ids=lambda value: str(value)[:10],
)
def test_an_unfinished_run_is_looked_at_again_after_its_timeout(timeout, wait):
    run, pod = objects_of("noop-overdue-controller-down")
    run["spec"]["timeout"] = timeout
    plan = plan_for(run, pod, TaskRun.model_validate(run).status.start_time)
    assert (plan.look_again, plan.notices) == (wait, ())


STATES = st.sampled_from(
    [
        {},
        {"running": {}},
        {"waiting": {"reason": "PodInitializing"}},
        {"terminated": {"exitCode": 0, "reason": "Completed"}},
        {"terminated": {"exitCode": 137, "reason": "OOMKilled"}},
    ]
)


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(
    states=st.lists(st.tuples(STATES, STATES), max_size=4),
    verdict=st.sampled_from(["True", "False", "False", "Unknown"]),
    reason=st.sampled_from(["Failed", "StepOOM", "TaskRunTimeout", "TaskRunImagePullFailed", "New", ""]),
    phase=st.sampled_from([None, "Pending", "Running", "Unknown", "Succeeded", "Failed"]),
    retries=st.sampled_from([0, 0, 1]),
)
def test_any_run_is_repaired_safely_and_once(states, verdict, reason, phase, retries):
    run = failed_run("ci", "run", reason, {str(index): pair[0] for index, pair in enumerate(states)})
    run["status"]["conditions"][0]["status"] = verdict
    run["spec"]["retries"] = retries
    pod = phase and pod_of(run, phase, {str(index): pair[1] for index, pair in enumerate(states)})
    later = LONG_AFTER + timedelta(days=1000)
    plan = plan_for(run, pod, later)
    before, after = run["status"], run["status"] | plan.status

    if verdict == "Unknown" or (verdict == "False" and retries):
        assert writes_of(plan) == []
        return
    assert without_states(after) == without_states(before)
    for old, new in zip(before["steps"], after["steps"], strict=True):
        if state_of(old) in (None, "terminated"):
            assert new == old
        elif verdict == "False":
            assert state_of(new) == "terminated"
        else:
            assert "Inferred" not in str(new)
    assert bool(plan.action) == (phase in ("Pending", "Running", "Unknown"))
    if "pod-delete" in writes_of(plan):
        assert verdict == "False" and reason in KILL_REASONS
        pod = None
    elif plan.action:
        pod["spec"]["activeDeadlineSeconds"] = 1
    assert writes_of(plan_for(run | {"status": after}, pod, later)) == []
