import pytest

from bus import ExecResult
from examples.backup import API, reactor

POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "db"}, "status": {"podIP": "10.0.0.7"}}


def backup(name, **spec):
    spec = {"pod": "db", "image": "example/dump:1", "keep": 1} | spec
    return {"apiVersion": API, "kind": "Backup", "metadata": {"name": name}, "spec": spec}


def job_of(world, name):
    return world.get("batch/v1", "Job", f"backup-{world.get(API, 'Backup', name)['metadata']['uid']}")


def take(world, name, ending="Complete"):
    world.deliver(backup(name))
    world.deliver(job_of(world, name) | {"status": {"conditions": [{"type": ending, "status": "True"}]}})
    world.advance(1)


def states(world, names):
    found = {name: world.get(API, "Backup", name) for name in names}
    return {name: each["status"]["conditions"][0]["reason"] for name, each in found.items() if each}


def test_it_flushes_and_then_starts_a_job(harness):
    world = harness(reactor, [POD])
    writes = world.deliver(backup("a")).writes
    assert [(each.verb, each.kind) for each in writes] == [
        ("exec", "Pod"),
        ("apply", "PersistentVolumeClaim"),
        ("apply", "Job"),
        ("status", "Backup"),
    ]
    assert states(world, "a") == {"a": "Running"}


def test_no_job_starts_until_the_flush_succeeds(harness):
    world = harness(reactor, [POD])
    world.stub("exec sync", ExecResult(1))
    world.deliver(backup("a"))
    world.advance(3600)
    assert job_of(world, "a") is None
    world.stub("exec sync", ExecResult(0))
    world.advance(600)
    assert job_of(world, "a")


def test_a_bad_spec_is_refused(harness):
    world = harness(reactor, [POD, backup("a")])
    assert world.admit(backup("b", pod="bd")).refusal == "there is no pod bd in default"
    with pytest.raises(ValueError, match="pin the image"):
        world.deliver(backup("b", image="example/dump:latest"))
    with pytest.raises(ValueError, match="cannot be changed"):
        world.deliver(backup("a", image="example/dump:2"))


def test_a_failed_one_does_not_count(harness):
    world = harness(reactor, [POD])
    take(world, "a")
    take(world, "b", "Failed")
    assert states(world, "ab") == {"a": "Complete", "b": "Failed"}


def test_the_last_one_is_kept_under_every_fault(verify):
    def story(world):
        take(world, "a")
        take(world, "b")
        assert states(world, "ab") == {"b": "Complete"}

    verify(reactor, story, [POD])
