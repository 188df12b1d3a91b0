from examples.pull_secret import NAME, SOURCE, reactor

TEAM = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team"}}


def secret(namespace, **data):
    metadata = {"name": NAME, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "Opaque", "data": data}


def copied(world):
    return world.get("v1", "Secret", NAME, "team")["data"]


def test_a_new_namespace_gets_a_copy(harness):
    world = harness(reactor, [secret(SOURCE, auth="b25l")])
    world.assert_idempotent(TEAM)
    assert copied(world) == {"auth": "b25l"}


def test_copies_follow_the_source(harness):
    world = harness(reactor, [secret(SOURCE, auth="b25l", old="b2xk")])
    world.deliver(TEAM)
    world.deliver(secret(SOURCE, auth="dHdv"))
    world.advance(0)
    assert copied(world) == {"auth": "dHdv"}


def test_a_deleted_copy_comes_back(harness):
    world = harness(reactor, [secret(SOURCE, auth="b25l")])
    world.deliver(TEAM)
    world.deliver(world.get("v1", "Secret", NAME, "team"), deleted=True)
    world.advance(0)
    assert copied(world) == {"auth": "b25l"}


def test_a_secret_that_is_not_a_copy_is_left_alone(harness):
    world = harness(reactor, [secret(SOURCE, auth="b25l"), secret("team", auth="b3du")])
    assert world.deliver(TEAM).writes == []
    assert copied(world) == {"auth": "b3du"}


def test_the_copy_is_current_after_every_fault(verify):
    def story(world):
        world.deliver(TEAM)
        world.deliver(secret(SOURCE, auth="dHdv"))
        world.deliver(world.get("v1", "Secret", NAME, "team"), deleted=True)
        assert copied(world) == {"auth": "dHdv"}

    verify(reactor, story, [secret(SOURCE, auth="b25l", old="b2xk")])
