import pytest

from examples.alert_enricher import reactor

URL = "https://chat.example/hook"
LOG = {"kubereactor/test-log": "".join(f"line {n}\n" for n in range(30))}
POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web-0", "annotations": LOG}}


@pytest.fixture
def world(harness):
    return harness(reactor, [POD], settings={"url": URL})


def notification(*numbers, status="firing"):
    alerts = [
        {"labels": {"alertname": "Slow", "namespace": "default", "pod": f"web-{n}"}, "fingerprint": str(n)}
        for n in numbers
    ]
    return {"alerts": [alert | {"status": status, "startsAt": "2026-01-05T10:00:00Z"} for alert in alerts]}


def posts(world, seconds):
    return [write.body["text"] for result in world.advance(seconds) for write in result.writes]


def test_an_alert_is_posted_once_with_the_last_lines(world):
    for number, status in enumerate(["firing", "firing", "resolved"]):
        world.deliver_webhook("alerts", notification(0, status=status), id=str(number))
    [post] = posts(world, 600)
    assert post.splitlines()[:2] == ["Slow is firing for default/web-0", "line 10"]


def test_a_password_in_the_log_stays_out_of_the_chat(harness):
    log = {"kubereactor/test-log": "cannot reach postgres://shop:hunter2hunter2@db/orders"}
    world = harness(
        reactor, [POD | {"metadata": {"name": "web-0", "annotations": log}}], settings={"url": URL}
    )
    world.deliver_webhook("alerts", notification(0))
    [post] = posts(world, 600)
    assert post.endswith("cannot reach postgres://shop:(hidden)@db/orders")


def test_a_storm_of_300_is_posted_whole_at_three_a_minute(world):
    world.deliver_webhook("alerts", notification(*range(300)))
    minutes = [posts(world, 60 if minute else 59) for minute in range(101)]
    assert max(map(len, minutes)) == 3
    assert len({post for minute in minutes for post in minute}) == sum(map(len, minutes)) == 300


def test_a_failed_post_is_tried_again(world):
    world.reply("POST", URL, status=503)
    world.deliver_webhook("alerts", notification(0))
    assert [result.outcome for result in world.advance(0)] == ["failed"]
    world.reply("POST", URL, status=200)
    [retry] = world.advance(60)
    assert (retry.outcome, len(retry.writes)) == ("done", 1)


def test_no_fault_loses_an_alert_and_at_worst_one_is_posted_again(verify):
    def story(world):
        world.deliver_webhook("alerts", notification(0, 1, 2))
        world.deliver_webhook("alerts", notification(2, 3))

    assert "POST chat.example" in verify(reactor, story, [POD], settings={"url": URL}).repeats
