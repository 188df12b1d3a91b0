import pytest

from examples.reloader import STAMP, reactor

MOUNTED = {"volumes": [{"name": "menu", "configMap": {"name": "menu"}}]}
VARIABLE = {"name": "TEA", "valueFrom": {"configMapKeyRef": {"name": "menu", "key": "tea"}}}


def deployment(pod=MOUNTED, annotations=("example.com/reload",)):
    metadata = {"name": "shop", "annotations": dict.fromkeys(annotations, "true")}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata,
        "spec": {"template": {"spec": pod}},
    }


def menu(price, name="menu", **metadata):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, **metadata},
        "data": {"tea": str(price)},
    }


def rollouts(world, seconds=60):
    return sum(write.verb == "update" for result in world.advance(seconds) for write in result.writes)


@pytest.mark.parametrize(
    "pod",
    [
        MOUNTED,
        {"containers": [{"env": [VARIABLE]}]},
        {"containers": [{"envFrom": [{"configMapRef": {"name": "menu"}}]}]},
    ],
)
def test_twenty_quick_edits_give_one_rollout(harness, pod):
    world = harness(reactor, [menu(0)])
    assert world.deliver(deployment(pod)).outcome == "skipped"
    assert rollouts(world) == 1
    for price in range(1, 21):
        world.deliver(menu(price))
        assert rollouts(world, 1) == 0
    assert rollouts(world) == 1


def test_other_edits_give_none(harness):
    world = harness(reactor, [menu(0)])
    world.deliver(deployment())
    world.advance(60)
    world.deliver(menu(0, labels={"edited": "yes"}))
    world.deliver(menu(1, name="unused"))
    assert rollouts(world) == 0


def test_it_takes_the_annotation(harness):
    world = harness(reactor, [deployment(annotations=())])
    world.deliver(menu(1))
    assert rollouts(world) == 0


def test_no_fault_leaves_pods_on_an_old_config(verify):
    def story(world):
        world.deliver(deployment())
        world.advance(10)
        for price in (1, 2, 3):
            world.deliver(menu(price))
        world.advance(60)
        return world.get("apps/v1", "Deployment", "shop")["spec"]["template"]["metadata"]["annotations"][
            STAMP
        ]

    verify(reactor, story, [menu(0)])
