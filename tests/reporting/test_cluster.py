"""Both halves and `kubereactor runs`, on real servers."""

import asyncio
import json
import secrets
from pathlib import Path

import nats
import pytest

from bus.model.keys import token
from bus.sandbox import wait_until
from reactors.reporting.reports import REPORT_TYPE
from tests.reporting.armada import exited, pod, report


@pytest.fixture(scope="module")
def running(module_stack):
    module_stack.spawn("bridge")
    module_stack.spawn("run", "reporting")
    create(module_stack, "warm-up", pod(run="warm-up"))
    wait_for(module_stack, "warm-up", ["RUNNING"])
    return module_stack


def create(stack, job, template):
    metadata = {key: template["metadata"][key] for key in ("labels", "annotations")}
    metadata["labels"]["armada_job_id"] = job
    metadata |= {"name": f"armada-{job}-0", "namespace": stack.namespace}
    created = stack.api.create(template | {"metadata": metadata})
    return stack.api.patch(created, {"status": template["status"]}, status=True)


def listed(stack, *args):
    done = stack.cli(*args, "-o", "json")
    return json.loads(done.stdout) if done.returncode == 0 else []


def wait_for(stack, job, states):
    def found():
        runs = sorted(listed(stack, "runs", "--job", job), key=lambda run: run["run_id"])
        return [run["state"] for run in runs] == states and runs

    return wait_until(found, f"the runs of {job} to be {states}", 60)


def send(stack, *payloads):
    """As an outsider would, with a bare client."""

    async def publish():
        client = await nats.connect(stack.box.nats_url)
        for payload in payloads:
            event_id = secrets.token_hex(8)
            event = {"specversion": "1.0", "id": event_id, "source": "/old-executor", "type": REPORT_TYPE}
            subject = f"{stack.prefix}.emit.{token(REPORT_TYPE)}.{event_id}"
            await client.request(subject, json.dumps(event | {"data": payload}).encode(), timeout=10)
        await client.close()

    asyncio.run(publish())


def test_a_retry_under_the_same_pod_name_is_a_run_of_its_own(running):
    failed = pod("Failed", containerStatuses=[exited("token-refresher", 137, "OOMKilled")])
    first = create(running, "retried", failed)
    running.api.delete(first)
    second = create(running, "retried", pod("Succeeded", run="run-2"))
    runs = wait_for(running, "retried", ["FAILED", "SUCCEEDED"])
    assert runs[0] | {"updated_at": None} == {
        **report("FAILED", job_id="retried", pod_uid=first["metadata"]["uid"]),
        "namespace": running.namespace,
        "pod": "armada-retried-0",
        "node": "node-a",
        "cause": "OOMKilled",
        "message": "token-refresher exited with 137 (OOMKilled)",
        "exit_codes": [{"container": "token-refresher", "code": 137}],
        "updated_at": None,
    }
    assert running.api.refresh(second) == second


def test_a_pod_with_an_empty_run_id_draws_one_warning_and_no_report(running):
    old = create(running, "old", pod("Pending", run=""))
    wait_until(lambda: running.events(old), "the warning")
    old = running.api.patch(old, {"status": {"phase": "Running"}}, status=True)
    create(running, "after-old", pod())
    wait_for(running, "after-old", ["RUNNING"])
    [event] = running.events(old)
    assert "metadata.labels[armada_job_run_id] is empty" in event["message"]
    assert "old" not in [run["job_id"] for run in listed(running, "runs")]
    assert running.api.refresh(old) == old


def test_an_outsiders_bad_report_is_dead_lettered_alone(running):
    good = [report(job_id="outside", run_id=f"outside-{number}") for number in range(2)]
    send(running, good[0], report(job_id="outside", run_id=""), good[1])
    wait_for(running, "outside", ["RUNNING", "RUNNING"])
    [letter] = wait_until(lambda: listed(running, "dead", "list"), "the dead letter")
    assert "run_id" in letter["cause"]


def test_runs_masks_what_a_sender_left_in_a_message(running):
    send(running, report("FAILED", job_id="talkative", message="cannot reach mysql://me:swordfish@db/a"))
    [run] = wait_for(running, "talkative", ["FAILED"])
    assert run["message"] == "cannot reach mysql://me:***masked***@db/a"


def test_a_burst_of_reports_on_one_run_ends_at_its_outcome(running):
    states = ["PENDING", "RUNNING", "UNKNOWN", "SUCCEEDED", "UNKNOWN", "RUNNING", "PENDING"] * 3
    send(running, *(report(state, job_id="burst", run_id="burst") for state in states))
    send(running, report(job_id="after-burst", run_id="after-burst"))
    wait_for(running, "after-burst", ["RUNNING"])
    wait_for(running, "burst", ["SUCCEEDED"])


def test_filters_and_the_table(running):
    ours = {"job_id": "filtered", "queue": "queue-f"}
    send(running, report("FAILED", run_id="f1", **ours), report(run_id="f2", job_set="\x1b[2Jset", **ours))
    wait_for(running, "filtered", ["FAILED", "RUNNING"])

    def run_ids(*filters):
        return sorted(run["run_id"] for run in listed(running, "runs", "--queue", "queue-f", *filters))

    assert run_ids() == ["f1", "f2"]
    assert run_ids("--state", "failed") == run_ids("--job-set", "set-a") == ["f1"]
    table = running.cli("runs", "--queue", "queue-f").stdout
    assert len(table.splitlines()) == 3
    assert "\\x1b[2Jset" in table
    refused = running.cli("runs", "--state", "done")
    assert (refused.returncode, "expected one of PENDING" in refused.stderr) == (2, True)


def test_the_ready_example_would_emit_and_keeps_nothing(running, tmp_path):
    example = (Path(__file__).parents[2] / "examples/events/reporting.yaml").read_text()
    (tmp_path / "pod.yaml").write_text(example.replace("default", running.namespace))
    [answer] = listed(running, "publish", tmp_path / "pod.yaml")
    assert [write["verb"] for write in answer["writes"]] == ["emit"]
    assert listed(running, "runs", "--queue", "research") == []


def test_a_deletion_that_nobody_saw_is_unknown_until_a_real_outcome_arrives(stack):
    bridge = stack.spawn("bridge")
    stack.spawn("run", "reporting")
    created = create(stack, "vanishing", pod())
    wait_for(stack, "vanishing", ["RUNNING"])
    bridge.stop()
    stack.api.delete(created)
    bridge.start()
    wait_for(stack, "vanishing", ["UNKNOWN"])
    send(stack, report("SUCCEEDED", job_id="vanishing", pod_uid=created["metadata"]["uid"]))
    wait_for(stack, "vanishing", ["SUCCEEDED"])
