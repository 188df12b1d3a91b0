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
    closed_between,
    expected_summary,
    now_of,
    objects_of,
    recorded,
    state_of,
    summary,
    without_states,
)

DEFAULTS = TerminationSettings()


def plan_for(run, pod, now=LONG_AFTER, **overrides):
    chosen = DEFAULTS.model_copy(update=overrides)
    pods = pod if isinstance(pod, list) else [pod] if pod else []
    return decide(TaskRun.model_validate(run), [Pod.model_validate(each) for each in pods], now, chosen)


def writes_of(plan):
    on_pod = [{"delete": "pod-delete", "stop": "pod-deadline"}[action.verb] for action in plan.actions]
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
    if "event" in CASES[name]:
        assert reasons_of(plan) == [CASES[name]["event"]]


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


def ended(run, seconds):
    return TaskRun.model_validate(run).ended_at + timedelta(seconds=seconds)


def container(pod, name):
    return next(each for each in pod["status"]["containerStatuses"] if each["name"] == name)


def actions_of(plan):
    return {action.pod: action.verb for action in plan.actions}


@pytest.mark.parametrize(
    ("first", "last", "verbs"),
    [
        ("StepOOM", "TaskRunTimeout", ["stop", "delete"]),
        ("TaskRunTimeout", "StepOOM", ["delete", "stop"]),
        ("TaskRunTimeout", "Succeeded", ["delete", "stop"]),
    ],
)
def test_each_attempts_pod_goes_by_its_own_verdict(first, last, verbs):
    run, pods = recorded("oom-retries")
    run["status"]["retriesStatus"][0]["conditions"][0]["reason"] = first
    run["status"]["conditions"][0] |= {"reason": last, "status": str(last == "Succeeded")}
    assert actions_of(plan_for(run, pods)) == {
        pod["metadata"]["name"]: verb for pod, verb in zip(pods, verbs, strict=True)
    }


def test_an_earlier_attempts_pod_has_its_grace_is_named_and_tells_nothing_of_the_steps():
    run, [earlier, last] = recorded("oom-retries")
    last["status"]["phase"] = "Failed"
    container(earlier, "step-after")["state"] = {"terminated": {"exitCode": 0, "reason": "Completed"}}
    assert plan_for(run, [earlier, last], ended(run, 299)).look_again == 1
    plan = plan_for(run, [earlier, last])
    assert actions_of(plan) == {"oom-retries-a-pod": "stop"}
    assert "stopping the pod oom-retries-a-pod:" in plan.explanation
    assert plan.status["steps"][-1]["terminationReason"] == "Skipped"


def test_a_run_cancelled_between_attempts_does_not_close_the_sidecar_of_a_pod_that_lives_on():
    run, [pod, _] = recorded("oom-retries")
    run["spec"]["status"] = run["status"]["conditions"][0]["reason"] = "TaskRunCancelled"
    run["status"] |= {"podName": "", "sidecars": [{"name": "db", "running": {}}]}
    plan = plan_for(run, pod)
    assert (list(plan.status), actions_of(plan)) == (["steps"], {"oom-retries-a-pod": "stop"})


def test_one_protected_pod_does_not_protect_another():
    run, pods = recorded("oom-retries")
    pods[0]["metadata"]["annotations"]["kubereactor/ignore"] = ""
    plan = plan_for(run, pods)
    assert (writes_of(plan), reasons_of(plan)) == (["status", "pod-deadline"], ["PodLeftRunning"])
    assert actions_of(plan) == {"oom-retries-a-pod-retry1": "stop"}


@pytest.mark.parametrize(
    "owner",
    [{"uid": "an-earlier-run"}, {"controller": False}, {"kind": "Job"}, {"apiVersion": "other.test/v1"}],
)
def test_labels_alone_do_not_make_a_pod_the_runs(owner):
    run, pod = objects_of("duplicate-pod")
    pod["metadata"]["ownerReferences"][0] |= owner
    assert writes_of(plan_for(run, pod)) == []


def test_a_pod_that_another_run_controls_is_not_touched_even_if_this_one_names_and_owns_it():
    run, pod = objects_of("timeout-delete-failed")
    [owner] = pod["metadata"]["ownerReferences"]
    pod["metadata"]["ownerReferences"] = [owner | {"controller": False}, owner | {"uid": "another"}]
    assert writes_of(plan_for(run, pod)) == []


def test_a_refused_deletion_falls_back_to_a_stop_only_if_that_is_on_and_still_to_do():
    run, [pod] = recorded("cancel-delete-refused")
    plan = plan_for(run, pod)
    assert (plan.status, plan.actions[0].if_refused.verb) == ({}, "stop")
    assert plan_for(run, pod, stop_pods=False).actions[0].if_refused is None
    pod["spec"]["activeDeadlineSeconds"] = 1
    assert [(action.verb, action.if_refused) for action in plan_for(run, pod).actions] == [("delete", None)]


def before_tekton_closed_the_sidecar(name):
    """The recorded run with its sidecar open again, its pod, and what Tekton went on to write."""
    run, [pod] = recorded(name)
    [sidecar] = run["status"]["sidecars"]
    tektons = sidecar.pop("terminated")
    sidecar["running"] = {"startedAt": tektons["startedAt"]}
    return run, pod, tektons


@pytest.mark.parametrize(("name", "code"), [("healthy-sidecar", 0), ("sidecar-ignores-term", 137)])
@pytest.mark.parametrize("nop", [None, {"waiting": {"reason": "ImagePullBackOff"}}, {"running": {}}])
def test_a_sidecar_that_tekton_stopped_is_recorded_as_tekton_did(name, code, nop):
    run, pod, tektons = before_tekton_closed_the_sidecar(name)
    real = tektons | {"exitCode": code, "reason": "Error" if code else "Completed", "message": "its own"}
    status = container(pod, "sidecar-db")
    status |= {"lastState": {"terminated": real}, "state": nop or status["state"]}
    assert plan_for(run, pod).status["sidecars"][0]["terminated"] == tektons


def test_the_nop_images_start_error_is_not_the_sidecars_even_when_its_real_exit_is_lost():
    run, pod, _ = before_tekton_closed_the_sidecar("healthy-sidecar")
    closed = plan_for(run, pod).status["sidecars"][0]["terminated"]
    assert (closed["exitCode"], closed["reason"]) == (0, "Completed")
    assert closed["message"].startswith("Inferred by kubereactor")
    container(pod, "sidecar-db")["restartCount"] = 0
    assert plan_for(run, pod).status["sidecars"][0]["terminated"]["reason"] == "StartError"


def test_a_slow_controller_has_the_grace_period_to_close_a_sidecar_unless_it_never_would():
    run, pod, _ = before_tekton_closed_the_sidecar("healthy-sidecar")
    plan = plan_for(run, pod, ended(run, 10))
    assert (writes_of(plan), plan.look_again) == ([], 290)
    run, _ = recorded("cancel-sidecar")
    assert writes_of(plan_for(run, None, ended(run, 1))) == ["status"]


def test_a_sidecar_that_runs_again_under_the_nop_image_stays_open():
    run, pod, _ = before_tekton_closed_the_sidecar("sidecar-survives-nop")
    assert writes_of(plan_for(run, pod)) == ["pod-deadline"]


def test_a_native_sidecar_that_crashed_is_open_while_its_pod_lives_and_keeps_its_own_exit():
    run, pod, _ = before_tekton_closed_the_sidecar("native-sidecar-healthy")
    crash = {"terminated": {"exitCode": 3, "reason": "Error"}}
    pod["status"]["initContainerStatuses"][-1] |= {"state": crash, "lastState": crash, "restartCount": 4}
    assert plan_for(run, pod).status["sidecars"][0]["terminated"] == crash["terminated"]
    pod["status"]["phase"] = "Running"
    assert writes_of(plan_for(run, pod)) == ["pod-deadline"]


@pytest.mark.parametrize(
    "killed",
    [
        {"exitCode": 2, "reason": "Error"},
        {"exitCode": 137, "reason": "Error"},
        {"exitCode": 137, "reason": "ContainerStatusUnknown", "message": "could not be located"},
    ],
)
@pytest.mark.parametrize(("reason", "outcome"), [("StepOOM", "Skipped"), ("TaskRunCancelled",) * 2])
def test_a_step_that_never_ran_gets_the_same_outcome_before_and_after_the_stop(killed, reason, outcome):
    run, [pod] = recorded("oom")
    run["status"]["conditions"][0]["reason"] = reason
    status_first = plan_for(run, pod).status
    pod["spec"]["activeDeadlineSeconds"], pod["status"]["phase"] = 1, "Failed"
    container(pod, "step-after")["state"] = {"terminated": killed}
    assert plan_for(run, pod).status == status_first
    assert closed_between(run["status"], run["status"] | status_first) == (("step-after", 1, outcome),)


def test_a_step_that_did_run_after_a_forgiven_failure_keeps_its_real_exit():
    run, [pod] = recorded("oom")
    run["status"]["steps"][1]["terminationReason"] = "Continued"
    container(pod, "step-after")["state"] = {"terminated": {"exitCode": 137, "reason": "Error"}}
    assert closed_between(run["status"], run["status"] | plan_for(run, pod).status) == (
        ("step-after", 137, "Error"),
    )


@pytest.mark.parametrize(
    ("ended_as", "step", "is_blocked"),
    [
        ({"exitCode": 255, "reason": "Unknown"}, {}, True),
        ({"exitCode": 2, "reason": "Error", "finishedAt": None}, {}, True),
        ({"exitCode": 128, "reason": "ContainerCannotRun", "finishedAt": "1970-01-01T00:00:00Z"}, {}, True),
        ({"exitCode": 1, "reason": "Error"}, {"terminationReason": "Error"}, False),
        ({"exitCode": 12, "reason": "Completed"}, {}, False),
        ({"exitCode": 0, "reason": "Completed"}, {}, False),
    ],
)
def test_any_step_that_died_without_its_message_blocks_later_ones(ended_as, step, is_blocked):
    run, pod = objects_of("step-start-error")
    first = run["status"]["steps"][0]
    first |= step | {"terminated": first["terminated"] | ended_as}
    assert reasons_of(plan_for(run, pod, now_of("step-start-error"))) == ["StepsBlocked"] * is_blocked
    assert reasons_of(plan_for(run, pod, TaskRun.model_validate(run).status.start_time)) == []


def test_the_steps_that_a_retry_has_not_replaced_yet_block_nothing():
    run, _ = recorded("oom-retries")
    run["spec"]["timeout"] = "0s"
    run["status"] |= {"conditions": [], "startTime": run["status"].pop("completionTime")}
    assert reasons_of(plan_for(run, None)) == []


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
    assert bool(plan.actions) == (phase in ("Pending", "Running", "Unknown"))
    if "pod-delete" in writes_of(plan):
        assert verdict == "False" and reason in KILL_REASONS
        pod = None
    elif plan.actions:
        pod["spec"]["activeDeadlineSeconds"] = 1
    assert writes_of(plan_for(run | {"status": after}, pod, later)) == []
