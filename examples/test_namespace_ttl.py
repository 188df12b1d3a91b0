from datetime import UTC, datetime

import pytest

from examples.namespace_ttl import TTL, reactor


@pytest.fixture
def world(harness):
    return harness(reactor, now=datetime(2025, 1, 1, tzinfo=UTC))


def namespace(ttl):
    metadata = {"name": "preview", "uid": "1", "creationTimestamp": "2025-01-01T00:00:00Z"}
    annotations = {TTL: ttl} if ttl else {}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata | {"annotations": annotations}}


def test_it_is_deleted_when_its_time_is_up(world):
    assert world.deliver(namespace("1h")).after == 3600
    assert world.advance(3599) == []
    result, on_the_deletion = world.advance(1)
    assert on_the_deletion.writes == []
    assert [(write.verb, write.reason) for write in result.writes] == [("delete", "its TTL of 1h ran out")]


@pytest.mark.parametrize("later_ttl", ["2h", None])
def test_a_change_that_has_not_arrived_yet_still_saves_it(world, later_ttl):
    world.deliver(namespace("1h"))
    world.put(namespace(later_ttl))
    assert [result.writes for result in world.advance(3600)] == [[]]


@pytest.mark.parametrize("ttl", ["soon", "-1h"])
def test_a_bad_ttl_is_a_dead_letter(world, ttl):
    result = world.deliver(namespace(ttl))
    assert (result.outcome, result.writes) == ("rejected", [])
    assert ttl in result.error


def test_no_fault_deletes_it_early_or_keeps_it(verify):
    def story(world):
        world.deliver(namespace("1h"))
        world.deliver(namespace("2h"))
        world.advance(7000)
        assert world.get("v1", "Namespace", "preview")
        world.advance(200)
        assert not world.get("v1", "Namespace", "preview")

    verify(reactor, story, now=datetime(2025, 1, 1, tzinfo=UTC))
