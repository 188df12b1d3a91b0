import pytest

from examples.scale_on_alert import LIMIT, reactor


def deployment(annotations):
    metadata = {"name": "web", "namespace": "shop", "annotations": annotations}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"replicas": 1}}


def notification(status="firing", began="2026-01-05T10:00:00Z"):
    labels = {"alertname": "SlowAnswers", "namespace": "shop", "deployment": "web"}
    return {"alerts": [{"status": status, "labels": labels, "fingerprint": "5f3a", "startsAt": began}]}


def replicas(world):
    return world.get("apps/v1", "Deployment", "web", "shop")["spec"]["replicas"]


def test_each_alert_adds_one_replica_up_to_the_limit(harness):
    world = harness(reactor)
    world.put(deployment({LIMIT: "3"}))
    seen = []
    for number, hour in enumerate([10, 10, 11, 12]):
        world.deliver_webhook("alerts", notification(began=f"2026-01-05T{hour}:00:00Z"), id=str(number))
        seen.append(replicas(world))
    assert seen == [2, 2, 3, 3]


@pytest.mark.parametrize(("annotations", "status"), [({}, "firing"), ({LIMIT: "3"}, "resolved")])
def test_it_takes_a_firing_alert_and_the_annotation(harness, annotations, status):
    world = harness(reactor)
    world.put(deployment(annotations))
    assert world.deliver_webhook("alerts", notification(status)).outcome == "done"
    assert replicas(world) == 1


def test_no_fault_counts_an_alert_twice(verify):
    def story(world):
        for hour in (10, 10, 11):
            world.deliver_webhook("alerts", notification(began=f"2026-01-05T{hour}:00:00Z"))
        assert replicas(world) == 3

    verify(reactor, story, [deployment({LIMIT: "9"})])
