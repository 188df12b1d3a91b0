from datetime import UTC, datetime

from examples.night_sleep import reactor

HOUR = 3600
FRIDAY_NOON_IN_BERLIN = datetime(2025, 1, 3, 11, tzinfo=UTC)


def deployment(name, **metadata):
    metadata = {"name": name, "namespace": "dev", "labels": {"sleep": "nightly"}} | metadata
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"replicas": 3}}


def replicas(world, name):
    return world.get("apps/v1", "Deployment", name, "dev")["spec"]["replicas"]


def test_it_sleeps_through_the_weekend(harness):
    world = harness(reactor, [deployment("web")], now=FRIDAY_NOON_IN_BERLIN)
    assert world.advance(8 * HOUR - 1) == []
    world.advance(1)
    assert replicas(world, "web") == 0
    world.advance(58 * HOUR)
    assert replicas(world, "web") == 0
    world.advance(HOUR)
    assert replicas(world, "web") == 3


def test_an_ignored_deployment_holds_up_no_other(harness):
    ignored = deployment("db", annotations={"kubereactor/ignore": "true"})
    world = harness(reactor, [ignored, deployment("web"), deployment("api", labels={})])
    assert [result.outcome for result in world.trigger("sleep")] == ["ignored", "done"]
    assert [replicas(world, name) for name in ("db", "web", "api")] == [3, 0, 3]


def test_no_fault_loses_the_count(verify):
    def story(world):
        world.advance(9 * HOUR)
        assert replicas(world, "web") == 0
        world.advance(60 * HOUR)
        assert replicas(world, "web") == 3

    verify(reactor, story, [deployment("web")], now=FRIDAY_NOON_IN_BERLIN)
