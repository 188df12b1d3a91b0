"""The cap on destructive writes, pause, and kubereactor/ignore."""

import json
import time

import pytest

from bus.sandbox import wait_until
from tests.rig import API, KIND, logged, wait_for_log

IGNORE = {"kubereactor/ignore": "true"}
RBAC = "rbac.authorization.k8s.io"


def test_the_cap_holds_across_replicas_and_the_rest_wait_visibly(rig):
    capped = {"KUBEREACTOR_DESTRUCTIVE_PER_MINUTE": "3"}
    rig.start(**capped)
    wait_for_log(rig.probe(**capped), "working")

    def remaining():
        return [each for each in rig.api.list(API, KIND, rig.namespace) if "destroy" in each["spec"]]

    for n in range(6):
        rig.create(f"w{n}", destroy=f"w{n}")
    rig.problem(r"3 waiting \(held\): the cap")
    assert len(remaining()) == 3
    a_minute_ago = json.dumps({"spent_at": [time.time() - 61] * 3}).encode()
    rig.publish("control.budget.probe", a_minute_ago)
    wait_until(lambda: not remaining(), "the rest to be deleted")
    assert rig.letters(0) == []


@pytest.mark.slow
def test_a_pause_outlives_the_process_and_stops_a_deletion_under_way(rig):
    _, probe = rig.start()
    victim = rig.create("victim")
    rig.create("a", sleep=4, destroy="victim")
    rig.handled("a", "start")
    rig.publish("control.paused.probe", b'{"value": "paused"}')
    rig.problem(r"\(held\): probe is paused")
    assert rig.cli("pause", "probe").returncode == 0
    probe.kill()
    rig.create("meanwhile")
    wait_for_log(rig.probe(), "paused")
    assert rig.json("status")["reactors"][0]["state"] == "paused"
    assert not rig.calls("meanwhile", "start")
    assert rig.api.refresh(victim)
    rig.cli("resume", "probe")
    rig.handled("meanwhile")
    rig.handled("victim", deleted=True)
    assert "no reactor named 'typo'" in rig.cli("pause", "typo").stderr


@pytest.mark.slow
def test_an_edit_right_after_pause_is_left_alone(rig):
    # So that a heartbeat takes longer than the command does.
    rig.env["KUBEREACTOR_LEASE"] = "30"
    _, probe = rig.start()
    assert rig.cli("pause", "probe").returncode == 0
    assert logged(probe, "paused")
    rig.create("by-hand")
    wait_until(lambda: rig.event_of("by-hand"), "its event")
    assert rig.json("status")["reactors"][0]["backlog"] == 1 and not rig.calls("by-hand", "start")


def test_an_ignored_object_is_neither_handled_nor_written(rig):
    rig.start()
    ignored = rig.create("ignored", None, IGNORE, mark=True)
    rig.create("a", destroy="ignored")
    rig.problem(r"\(held\): .*ignored is annotated kubereactor/ignore")
    assert rig.api.refresh(ignored) == ignored
    assert not rig.calls("ignored", "start")
    rig.api.patch(ignored, {"metadata": {"annotations": None}})
    rig.handled("ignored", deleted=True)


def test_deletions_that_rbac_refuses_leave_the_cap_to_a_permitted_one(rig):
    rules = [
        {"apiGroups": ["example.test"], "resources": ["widgets"], "verbs": ["get"]},
        {
            "apiGroups": ["example.test"],
            "resources": ["widgets"],
            "verbs": ["delete"],
            "resourceNames": ["ok"],
        },
    ]
    rbac = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": "probe", "namespace": rig.namespace}}
    rig.api.create(rbac | {"kind": "Role", "rules": rules})
    account = {"kind": "ServiceAccount", "name": "probe", "namespace": rig.namespace}
    role = {"apiGroup": RBAC, "kind": "Role", "name": "probe"}
    rig.api.create(rbac | {"kind": "RoleBinding", "roleRef": role, "subjects": [account]})
    rig.bridge()
    kubeconfig = str(rig.box.kubeconfig_for(rig.namespace, "probe"))
    wait_for_log(rig.probe(KUBECONFIG=kubeconfig, KUBEREACTOR_DESTRUCTIVE_PER_MINUTE="3"), "working")
    for n in range(12):
        rig.create(f"w{n}", destroy=f"w{n}")
    rig.problem(r"\(parked\)")
    rig.create("ok", destroy="ok")
    rig.handled("ok", deleted=True, within=30)


def test_a_restart_with_a_raised_cap_calls_the_work_that_the_old_process_left_asleep(rig):
    _, probe = rig.start(KUBEREACTOR_DESTRUCTIVE_PER_MINUTE="0")
    for n in range(3):
        rig.create(f"w{n}", destroy=f"w{n}")
    rig.problem(r"3 waiting \(held\): the cap")
    probe.stop()
    assert len(rig.calls(phase="start")) == 3
    wait_for_log(rig.probe(KUBEREACTOR_PARKED_RETRY="1h"), "working")
    for n in range(3):
        rig.handled(f"w{n}", deleted=True, within=30)
