import pytest

from examples.crash_loop import reactor


@pytest.fixture
def world(harness):
    return harness(reactor, settings={"url": "https://chat.example/hook"})


def pod(name, restarts, deployment="shop", **status):
    metadata = {
        "name": name,
        "labels": {"pod-template-hash": "5d8f"},
        "annotations": {"kubereactor/test-log": "".join(f"line {n}\n" for n in range(30))},
        "ownerReferences": [{"kind": "ReplicaSet", "name": f"{deployment}-5d8f"}],
    }
    statuses = [{"name": "app", "restartCount": restarts, **status}]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "status": {"containerStatuses": statuses},
    }


def test_a_restart_is_posted_with_the_last_lines_and_old_restarts_are_not(world):
    assert world.deliver(pod("a", 7)).writes == []
    assert world.deliver(pod("a", 7, ready=True)).outcome == "skipped"
    [post] = world.deliver(pod("a", 8)).writes
    assert post.body["text"].splitlines()[:2] == [
        "default/shop: app in a has restarted. Its last lines:",
        "line 10",
    ]


def test_each_deployment_is_posted_once_in_ten_minutes(world):
    for name, deployment in (("a", "shop"), ("b", "shop"), ("c", "blog")):
        world.deliver(pod(name, 0, deployment))
    assert world.deliver(pod("a", 1)).writes
    assert not world.deliver(pod("b", 1)).writes
    assert world.deliver(pod("c", 1, "blog")).writes
    world.advance(600)
    assert world.deliver(pod("b", 2)).writes


def test_a_failed_post_is_tried_again_with_the_same_previous(world):
    world.deliver(pod("a", 0))
    world.reply("POST", "https://chat.example/hook", status=503)
    assert world.deliver(pod("a", 1)).outcome == "failed"
    world.reply("POST", "https://chat.example/hook", status=200)
    [retry] = world.advance(1)
    assert (retry.outcome, len(retry.writes)) == ("done", 1)


def test_every_fault_leaves_it_working_and_at_worst_repeats_the_post(verify):
    def story(world):
        for restarts in (0, 1, 2):
            world.deliver(pod("a", restarts))

    assert verify(reactor, story, settings={"url": "https://chat.example/hook"}).repeats == [
        "POST chat.example"
    ]
