from datetime import UTC, datetime

import pytest

from examples.janitor import TTL, reactor

NOW = datetime(2025, 1, 1, tzinfo=UTC)


@pytest.fixture
def world(harness):
    return harness(reactor, now=NOW)


def thing(ttl, api_version="v1", kind="Namespace", **metadata):
    metadata |= {"name": "preview", "uid": kind, "creationTimestamp": "2025-01-01T00:00:00Z"}
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": metadata | {"annotations": {TTL: ttl} if ttl else {}},
    }


@pytest.mark.parametrize("kind", [("v1", "Namespace"), ("v1", "Secret"), ("acme.dev/v1", "Shop")])
def test_it_is_deleted_when_its_time_is_up(world, kind):
    assert world.deliver(thing("1h", *kind)).after == 3600
    assert world.advance(3599) == []
    result, on_the_deletion = world.advance(1)
    assert on_the_deletion.writes == []
    assert [(write.verb, write.reason) for write in result.writes] == [("delete", "its TTL of 1h ran out")]


@pytest.mark.parametrize("later_ttl", ["2h", None])
def test_a_change_that_has_not_arrived_yet_still_saves_it(world, later_ttl):
    world.deliver(thing("1h"))
    world.put(thing(later_ttl))
    assert [result.writes for result in world.advance(3600)] == [[]]


def test_what_has_a_controller_is_left_to_it(world):
    owners = [{"kind": "Deployment", "name": "shop", "controller": True}]
    assert world.deliver(thing("1s", "apps/v1", "ReplicaSet", ownerReferences=owners)).outcome == "done"
    assert world.advance(60) == []


@pytest.mark.parametrize("ttl", ["soon", "-1h"])
def test_a_bad_ttl_is_a_dead_letter_that_its_author_sees(world, ttl):
    result = world.deliver(thing(ttl))
    assert (result.outcome, [write.verb for write in result.writes]) == ("rejected", ["report"])
    assert ttl in result.error


def test_no_fault_deletes_it_early_or_keeps_it(verify):
    def story(world):
        world.deliver(thing("1h"))
        world.deliver(thing("2h"))
        world.deliver(thing("1h", "acme.dev/v1", "Shop"))
        world.deliver(thing(None, "acme.dev/v1", "Shop"))
        world.advance(7000)
        assert world.get("v1", "Namespace", "preview")
        world.advance(200)
        assert not world.get("v1", "Namespace", "preview")
        assert world.get("acme.dev/v1", "Shop", "preview")

    verify(reactor, story, now=NOW)
