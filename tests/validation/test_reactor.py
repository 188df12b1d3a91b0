from datetime import UTC, datetime

import pytest

from bus.files import read_paths
from bus.model.masking import A_NUMBER, masked
from reactors.validation import flag
from reactors.validation.reactor import reactor
from reactors.validation.rules import validate
from tests.validation.jobs import CASES, conditions, job, role, trainjob

GOOD = job(Worker=role())
BAD = job(Worker=role("tensorlow"))


def having(manifest, *types, status="True"):
    return manifest | {"status": {"conditions": [{"type": type_, "status": status} for type_ in types]}}


def stored(world, manifest=BAD):
    return world.get(manifest["apiVersion"], manifest["kind"], manifest["metadata"]["name"], "default")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_each_case_is_flagged_or_left_alone(harness, case):
    world = harness(reactor)
    result = world.deliver(case["object"])
    is_job = case["object"]["kind"] != "ShinyProxy"
    assert result.outcome == ("done" if is_job else "again")
    flagged = ["report", "status"] if is_job else ["report"]
    assert [write.verb for write in result.writes] == ([] if case["valid"] else flagged)
    world.advance(60)
    assert world.deliver(stored(world, case["object"])).writes == []


@pytest.mark.parametrize(
    ("manifest", "verbs", "types"),
    [
        (having(BAD, "Created"), ["report", "status"], ["Created", "InvalidSpec"]),
        (having(BAD, "Running", status="False"), ["report", "status"], ["Running", "InvalidSpec"]),
        (
            having(BAD, "InvalidSpec", "Created", "InvalidSpec"),
            ["report", "status"],
            ["InvalidSpec", "Created"],
        ),
        (having(BAD, "Created", "Running"), ["report"], ["Created", "Running"]),
        (having(BAD, "Running", "InvalidSpec"), ["report", "status"], ["Running"]),
        (having(BAD, "Succeeded"), [], ["Succeeded"]),
        (having(BAD, "Failed"), [], ["Failed"]),
        (having(GOOD, "Created"), [], ["Created"]),
        (having(GOOD, "InvalidSpec", "Created"), ["status"], ["Created"]),
        (job(spec={"runPolicy": {"managedBy": "kueue.x-k8s.io/multikueue"}}), ["report"], []),
        (BAD | {"status": {"conditions": "odd"}}, ["report", "status"], ["InvalidSpec"]),
    ],
)
def test_what_is_written(harness, manifest, verbs, types):
    world = harness(reactor)
    assert [write.verb for write in world.deliver(manifest).writes] == verbs
    assert [each["type"] for each in stored(world).get("status", {}).get("conditions", [])] == types


NO_NODES = trainjob(trainer={"numNodes": 0})


@pytest.mark.parametrize(
    ("manifest", "verbs", "types"),
    [
        (having(NO_NODES, "Suspended"), ["report", "status"], ["Suspended", "InvalidSpec"]),
        (having(NO_NODES, "Complete"), [], ["Complete"]),
        (having(NO_NODES, *"abcdefgh"), ["report"], list("abcdefgh")),
        (NO_NODES | {"status": {"jobsStatus": [{"active": 1, "ready": 1}]}}, ["report"], []),
        (
            NO_NODES | {"status": {"jobsStatus": [{"active": 1, "ready": 0}]}},
            ["report", "status"],
            ["InvalidSpec"],
        ),
        (trainjob(trainer={"numNodes": 0}, managedBy="kueue.x-k8s.io/multikueue"), ["report"], []),
        (having(trainjob(), "InvalidSpec"), ["status"], []),
    ],
)
def test_what_is_written_on_a_trainjob(harness, manifest, verbs, types):
    world = harness(reactor)
    assert [write.verb for write in world.deliver(manifest).writes] == verbs
    assert list(conditions(stored(world, manifest))) == types
    assert world.deliver(stored(world, manifest)).writes == []


def test_a_trainjob_gets_only_fields_that_its_crd_has():
    patch = flag.status_patch(NO_NODES, validate(NO_NODES), datetime(2030, 1, 1, tzinfo=UTC))
    assert list(patch) == ["conditions"]
    assert set(patch["conditions"][0]) == {"type", "status", "reason", "message", "lastTransitionTime"}


def test_a_deleted_job_gets_no_write(harness):
    assert harness(reactor, [BAD]).deliver(BAD, deleted=True).writes == []


def test_a_value_that_is_invalid_only_when_masked_is_not_flagged(harness):
    result = harness(reactor).deliver(job(Worker=role(pod={"nodeSelector": {"token": "abc"}})))
    assert (result.outcome, result.writes) == ("done", [])


@pytest.mark.parametrize(("value", "verbs"), [(123456, ["report", "status"]), ("123456", [])])
def test_an_unquoted_numeric_password_is_flagged_although_its_mask_is_text(harness, value, verbs):
    manifest = job(Worker=role(container={"env": [{"name": "DB_PASSWORD", "value": value}]}))
    writes = harness(reactor).deliver(manifest).writes
    assert [write.verb for write in writes] == verbs
    assert "123456" not in str(writes)


def test_masking_changes_no_verdict_so_valid_jobs_need_no_live_read(upstream):
    examples = [document.value for document in read_paths([str(upstream / "kubeflow/examples")])]
    for manifest in examples + [case["object"] for case in CASES]:
        found = set()
        public = masked(manifest, found)
        if A_NUMBER in found:
            # The event says so, and the job is read live. It must be one that has a finding anyway.
            assert validate(manifest)
        else:
            assert validate(public) == validate(manifest)


def test_new_findings_keep_the_time_of_the_transition():
    first = BAD | {"status": flag.status_patch(BAD, validate(BAD), datetime(2030, 1, 1, tzinfo=UTC))}
    second = flag.status_patch(first, validate(job()), datetime(2030, 1, 2, tzinfo=UTC))
    condition = conditions({"status": second})["InvalidSpec"]
    assert (condition["lastTransitionTime"], condition["lastUpdateTime"]) == (
        "2030-01-01T00:00:00Z",
        "2030-01-02T00:00:00Z",
    )


@pytest.mark.parametrize("roles", [{f"é{n}": role() for n in range(500)}, {"é" * 5000: role()}])
def test_a_summary_fits_and_counts_what_it_leaves_out(roles):
    findings = validate(job(**roles))
    text = flag.summary(findings, flag.EVENT_BYTES)
    assert len(text.encode()) <= flag.EVENT_BYTES
    assert f"and {len(findings) - text.count(chr(10))} more" in text
