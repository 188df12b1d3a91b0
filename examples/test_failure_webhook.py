from datetime import UTC, datetime

import pytest

from examples.failure_webhook import reactor

URL = "https://chat.example/hook"


@pytest.fixture
def world(harness):
    return harness(reactor, settings={"url": URL}, installed_at=datetime(2025, 1, 1, tzinfo=UTC))


def task_run(succeeded="False", ended="2025-01-02T00:00:00Z"):
    condition = {"type": "Succeeded", "status": succeeded, "message": "step test exited with code 1"}
    return {
        "apiVersion": "tekton.dev/v1",
        "kind": "TaskRun",
        "metadata": {"name": "build", "uid": "1"},
        "status": {"conditions": [condition], "completionTime": ended},
    }


def test_a_failure_is_posted_once(world):
    [post] = world.deliver(task_run()).writes
    assert (post.kind, post.name) == ("POST", "chat.example")
    assert world.deliver(task_run()).writes == []


@pytest.mark.parametrize("run", [task_run("True"), task_run(ended="2024-12-31T00:00:00Z")])
def test_successes_and_old_failures_are_not_posted(world, run):
    result = world.deliver(run)
    assert (result.outcome, result.writes) == ("done", [])


def test_a_refused_post_is_tried_again(world):
    world.reply("POST", URL, status=503)
    assert world.deliver(task_run()).outcome == "failed"
    world.reply("POST", URL, status=200)
    [retry] = world.advance(2)
    assert (retry.outcome, len(retry.writes)) == ("done", 1)


def test_it_survives_crashes_and_races(verify):
    def story(world):
        world.deliver(task_run("Unknown"))
        world.deliver(task_run())

    assert verify(reactor, story, settings={"url": URL}).repeats == ["POST chat.example"]
