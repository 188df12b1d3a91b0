import pytest

from examples.website import reactor

SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "env"}, "stringData": {"KEY": "1"}}


def website(**spec):
    return {"apiVersion": "acme.dev/v1", "kind": "Website", "metadata": {"name": "blog"}, "spec": spec}


def written(*results):
    return [(write.verb, write.kind) for result in results for write in result.writes]


@pytest.fixture
def world(harness):
    """With a Website that has settled."""
    world = harness(reactor, [SECRET])
    first = world.deliver(website(html="hi", expose=True, secret="env"))
    assert written(first) == [
        ("apply", "ConfigMap"),
        ("apply", "Deployment"),
        ("apply", "Service"),
        ("status", "Website"),
    ]
    assert written(*world.advance(3600)) == []
    return world


def test_drift_is_repaired(world):
    deployment = world.get("apps/v1", "Deployment", "blog")
    deployment["spec"]["replicas"] = 5
    world.deliver(deployment)
    world.deliver(world.get("v1", "ConfigMap", "blog"), deleted=True)
    assert written(*world.advance(0)) == [("apply", "ConfigMap"), ("apply", "Deployment")]
    assert world.get("apps/v1", "Deployment", "blog")["spec"]["replicas"] == 1


def test_the_service_is_pruned(world):
    site = world.get("acme.dev/v1", "Website", "blog")
    site["spec"]["expose"] = False
    assert ("delete", "Service") in written(world.deliver(site))
    assert world.get("v1", "Service", "blog") is None


def test_it_restarts_when_its_secret_changes_and_not_for_another(world):
    world.deliver(SECRET | {"metadata": {"name": "other"}})
    assert world.advance(0) == []
    world.deliver(SECRET | {"stringData": {"KEY": "2"}})
    [[write]] = [result.writes for result in world.advance(0) if result.writes]
    assert "spec.template.metadata.annotations.acme.dev/env" in write.diff


def test_it_is_ready_when_its_pods_are(world):
    def ready():
        return world.get("acme.dev/v1", "Website", "blog")["status"]["conditions"][0]["status"]

    assert ready() == "False"
    world.deliver(world.get("apps/v1", "Deployment", "blog") | {"status": {"readyReplicas": 1}})
    world.advance(0)
    assert ready() == "True"


def test_its_children_go_with_it(world):
    world.deliver(world.get("acme.dev/v1", "Website", "blog"), deleted=True)
    assert written(*world.advance(0)) == []
    assert world.get("apps/v1", "Deployment", "blog") is None


def test_a_repeated_event_writes_nothing(harness):
    harness(reactor).assert_idempotent(website(html="hi"))


def test_it_survives_every_fault(verify):
    def story(world):
        world.deliver(website(html="hi", expose=True, secret="env"))
        world.deliver(website(html="bye", replicas=3, secret="env"))
        world.deliver(SECRET | {"stringData": {"KEY": "2"}})

    verify(reactor, story, [SECRET])


def test_a_successor_gets_its_own_children_under_every_fault(verify):
    def story(world):
        world.deliver(website(html="hi", expose=True))
        world.deliver(website(), deleted=True)
        world.deliver(website(html="again"))

    verify(reactor, story)
