"""No command is started beside one whose end nobody saw. The kubelet is a stand-in."""

import json
import time
from pathlib import Path

import pytest

from bus.sandbox import wait_until
from tests import progress
from tests.kubelet import Kubelet
from tests.proxies import ApiProxy

FLUSHER = Path(__file__).with_name("flusher.py")
WAITS = "command may still be running"


@pytest.fixture
def kubelet(rig):
    with Kubelet(rig.box) as own:
        yield own


def create_pod(rig, kubelet, timeout, name="db", **labels):
    metadata = {"name": name, "namespace": rig.namespace, "labels": {"timeout": str(timeout), **labels}}
    spec = {"nodeName": kubelet.node, "containers": [{"name": "db", "image": "a"}]}
    return rig.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


def waiting_record(rig, pod):
    def waits():
        [record] = progress.handled(rig, "flusher", pod)
        return WAITS in record.get("explanation", "") and record

    return wait_until(waits, "the handler to wait for the command", 60)


@pytest.mark.parametrize(
    "fault", ["crash", "deadline", "broken connection", pytest.param("stop", marks=pytest.mark.slow)]
)
def test_a_command_that_may_still_run_holds_back_retries_and_edits(rig, kubelet, fault):
    kubelet.answer_exec = lambda *_: None if fault == "broken connection" else ...
    env = {"KUBEREACTOR_DEADLINE": "3" * (fault == "deadline")}
    rig.bridge()
    replica, began = rig.spawn("run", FLUSHER, env=env), time.time()
    pod = create_pod(rig, kubelet, timeout=3600)
    wait_until(lambda: kubelet.commands, "the command to start", 60)
    if fault in ("crash", "stop"):
        replica.kill() if fault == "crash" else replica.stop()
        replica.start()

    due = waiting_record(rig, pod)["due"]
    assert began <= due - 3600 <= time.time()
    assert waiting_record(rig, rig.api.patch(pod, {"metadata": {"labels": {"edit": "1"}}}))["due"] == due
    assert WAITS in rig.cli("why", "pod", f"{rig.namespace}/db").stdout
    assert rig.json("work")["counts"]["sleeping"] == 1
    assert len(kubelet.commands) == 1


def test_a_request_that_gets_no_answer_is_not_sent_again(rig, kubelet):
    def hang_up(method, path):
        if "/exec?" in path:
            raise ConnectionError

    with ApiProxy(rig.box) as proxy:
        proxy.rule = hang_up
        rig.bridge()
        rig.spawn("run", FLUSHER, env=proxy.env)
        waiting_record(rig, create_pod(rig, kubelet, timeout=3600))
        assert sum("/exec?" in path for _, _, path in proxy.requests) == 1


def test_a_clean_up_and_other_objects_that_share_a_once_key_wait_too(rig, kubelet):
    def is_held(name, cause):
        rows = rig.json("work", "--state", "blocked")["work"]
        return any(row["name"] == name and cause in row["explanation"] for row in rows)

    kubelet.answer_exec = lambda *_: None
    rig.bridge()
    rig.spawn("run", FLUSHER, env={"FLUSHER_FINALIZES": "yes"})
    pod = create_pod(rig, kubelet, timeout=3600, once="yes")
    wait_until(lambda: WAITS in rig.cli("why", "pod", f"{rig.namespace}/db").stdout, "the wait", 60)

    create_pod(rig, kubelet, timeout=3600, name="other", once="yes")
    wait_until(lambda: is_held("other", "another handler is running the effect"), "the other to wait", 60)
    rig.api.delete(pod)
    wait_until(lambda: is_held("db", "the clean-up waits, since flush's command"), "the clean-up to wait", 60)
    assert (len(kubelet.commands), rig.api.refresh(pod)["metadata"]["finalizers"]) == (
        1,
        ["example.test/flush"],
    )


@pytest.mark.parametrize("fault", ["crash", "deadline"])
def test_a_once_key_stays_claimed_for_as_long_as_its_command_may_run(rig, kubelet, fault):
    kubelet.answer_exec = lambda *_: ...
    rig.bridge()
    replica = rig.spawn("run", FLUSHER, env={"KUBEREACTOR_DEADLINE": "3" * (fault == "deadline")})
    began, pod = time.time(), create_pod(rig, kubelet, timeout=3600, once="yes")
    wait_until(lambda: kubelet.commands, "the command to start", 60)
    replica.kill() if fault == "crash" else waiting_record(rig, pod)

    [claim] = (json.loads(each.data) for key, each in rig.messages("state").items() if ".once." in key)
    assert began <= claim["expires"] - 3600 <= time.time()


def test_it_is_tried_again_after_its_timeout_and_one_that_ended_holds_nothing_back(rig, kubelet):
    starts = []
    kubelet.answer_exec = lambda *_: starts.append(time.time()) or ((0, "", "") if starts[1:] else None)
    rig.bridge()
    rig.spawn("run", FLUSHER)
    pod = create_pod(rig, kubelet, timeout=4)
    progress.handled(rig, "flusher", pod, outcome="done")
    assert starts[1] - starts[0] > 2

    pod = rig.api.patch(pod, {"metadata": {"labels": {"timeout": "3600"}}})
    [record] = progress.handled(rig, "flusher", pod, outcome="done")
    assert (len(starts), record.get("command_until")) == (3, None)


def test_a_rewind_waits_for_a_command_that_may_still_run(rig, kubelet):
    kubelet.answer_exec = lambda *_: None
    rig.bridge()
    rig.spawn("run", FLUSHER.with_name("asked_flusher.py"))
    create_pod(rig, kubelet, timeout=3600)
    wait_until(lambda: rig.with_store(lambda store: store.control.registrations()), "its registration", 60)
    rig.cli("emit", "flush.requested", "--data", json.dumps({"namespace": rig.namespace}))
    wait_until(lambda: rig.json("dead", "list") and not rig.json("work")["total"], "the dead letter", 60)

    assert "will run 1 event again" in rig.cli("rewind", "flusher", "--since", "1h", "--yes").stdout
    wait_until(lambda: kubelet.commands[1:] or rig.json("work")["counts"]["sleeping"], "the rewind", 60)
    assert len(kubelet.commands) == 1
