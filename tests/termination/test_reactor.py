"""The handlers with no servers, on a clock that the test moves."""

from datetime import UTC, datetime, timedelta

import pytest

from bus.model.masking import MASK
from reactors.termination.reactor import reactor
from tests.termination.cases import (
    CASES,
    DUE,
    LONG_AFTER,
    RECORDED,
    Due,
    closed_between,
    now_of,
    objects_of,
    recorded,
    without_states,
)


def verbs(*results):
    return [write.verb for result in results for write in result.writes]


@pytest.mark.parametrize("name", CASES)
def test_a_second_delivery_writes_nothing(harness, name):
    run, pod = objects_of(name)
    harness(reactor, [pod] if pod else [], now=now_of(name)).assert_idempotent(run)


@pytest.mark.parametrize("name", RECORDED)
def test_what_a_real_tekton_left_comes_out_right_and_only_once(harness, name):
    run, pods = recorded(name)
    world = harness(reactor, pods, now=datetime(2024, 9, 25, 12, 30, tzinfo=UTC))
    writes = world.deliver(run).writes
    after = world.get("tekton.dev/v1", "TaskRun", run["metadata"]["name"], "runs")
    on_pods = {w.name: {"update": "stop"}.get(w.verb, w.verb) for w in writes if w.kind == "Pod"}
    events = {w.body["reason"] for w in writes if w.verb == "report"} - {"DeletingPod", "StoppingPod"}

    assert Due(closed_between(run["status"], after["status"]), tuple(on_pods.values()), *events) == DUE[name]
    assert without_states(after["status"]) == without_states(run["status"])
    assert verbs(world.deliver(after)) == []


def test_a_sidecar_is_closed_only_after_its_pods_deletion(harness):
    run, pods = recorded("cancel-delete-refused")
    assert verbs(harness(reactor, pods, now=LONG_AFTER).deliver(run)) == ["report", "delete", "status"]


@pytest.mark.parametrize(("name", "verb"), [("duplicate-pod", "update"), ("pod-name-never-saved", "delete")])
def test_a_pod_that_its_run_does_not_name_is_found_on_the_bus(harness, name, verb):
    run, pod = objects_of(name)
    world = harness(reactor, [run], now=LONG_AFTER)
    assert verbs(world.deliver(pod), *world.advance(0)) == ["wake", "report", verb, "wake"]


@pytest.mark.parametrize(
    ("name", "verb", "reason", "why"),
    [
        ("fail-timeout", "delete", "DeletingPod", "Tekton meant to delete the pod"),
        ("step-oom-next-step-blocked", "update", "StoppingPod", "kept for its logs"),
    ],
)
def test_both_actions_are_destructive_and_explained(harness, name, verb, reason, why):
    run, pod = objects_of(name)
    status, event, action = harness(reactor, [pod], now=LONG_AFTER).deliver(run).writes
    assert (status.verb, status.reason) == ("status", None)
    assert (event.kind, event.body["reason"], action.verb) == ("TaskRun", reason, verb)
    assert why in event.body["message"] and why in action.reason


def test_a_live_pod_is_spared_until_the_grace_period_ends(harness):
    name = "reported-within-grace"
    run, pod = objects_of(name)
    world = harness(reactor, [pod], now=now_of(name), settings={"grace": "1m"})
    assert verbs(world.deliver(run), *world.advance(57)) == []
    assert verbs(*world.advance(1)) == ["status", "report", "update", "wake"]


def test_a_run_from_before_the_install_is_left_until_its_live_pod_wakes_it(harness):
    run, pod = objects_of("timeout-delete-failed")
    world = harness(reactor, [pod], now=LONG_AFTER, installed_at=LONG_AFTER)
    assert verbs(world.deliver(run)) == []
    assert verbs(world.deliver(pod), *world.advance(0)) == ["wake", "report", "delete", "wake"]


def test_open_steps_from_before_the_install_are_closed(harness):
    run, _ = objects_of("timeout-pod-gone")
    assert verbs(harness(reactor, now=LONG_AFTER, installed_at=LONG_AFTER).deliver(run)) == ["status"]


def test_an_idle_pod_wakes_its_run_again(harness):
    run, pod = objects_of("timeout-delete-failed")
    retrying = run | {"spec": {"retries": 1}}
    world = harness(reactor, [retrying], now=LONG_AFTER)
    assert verbs(world.deliver(pod), *world.advance(599)) == ["wake"]
    world.put(run)
    assert "delete" in verbs(*world.advance(1))


def test_an_unfinished_run_is_reported_once_it_is_overdue(harness):
    run, pod = objects_of("noop-overdue-controller-down")
    world = harness(reactor, [pod], now=now_of("reported-within-grace"))
    assert verbs(world.deliver(run)) == []
    [result] = world.advance(timedelta(days=1).total_seconds())
    assert [(write.verb, write.body["reason"]) for write in result.writes] == [("report", "RunOverdue")]


def test_a_secret_looking_result_is_written_back_unmasked(harness):
    run, _ = objects_of("timeout-pod-gone")
    results = [{"name": "token", "type": "string", "value": "abcdef"}]
    run["status"]["steps"][0]["results"] = results
    [write] = harness(reactor, now=LONG_AFTER).deliver(run).writes
    assert write.body["status"]["steps"][0]["results"] == results


def test_a_status_that_cannot_be_written_back_does_not_keep_the_pod_alive(harness):
    run, pod = objects_of("fail-timeout")
    run["status"]["steps"][0]["results"] = [{"name": "note", "type": "string", "value": MASK}]
    result = harness(reactor, [pod], now=LONG_AFTER).deliver(run)
    assert (result.outcome, verbs(result)) == ("rejected", ["report", "delete"])
