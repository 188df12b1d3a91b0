"""An approval whose write surely was not made is not spent (P14). Times are virtual."""

import random

import pytest

from bus.model.errors import Unavailable
from tests.simulation.test_approvals import as_a_person
from tests.simulation.world import World


def when_an_approval_is_spent(world, fault):
    def on_stored(subject, data):
        if ".spent." in subject:
            world.nats.on_stored = lambda *_: None
            fault()

    world.nats.on_stored = on_stored


@pytest.mark.parametrize("spec", [{"delete": True}, {"set": 1}, {"drop": ["x"]}], ids=str)
def test_nats_goes_away_before_it_confirms_that_the_approval_is_spent(spec):
    with World() as world, as_a_person(world) as desk:
        desk.cluster.create("a", seen=True, **spec)
        desk.start(asks=True)
        when_an_approval_is_spent(world, lambda: world.nats.restart(9))
        desk.answer(desk.choose("a", "drop"), then=60)
        assert desk.plan() == []
        assert desk.dropped == spec.get("drop", [])


@pytest.mark.parametrize("spec", [{"delete": True}, {"set": 1}], ids=str)
def test_the_replica_dies_before_it_sends_a_write_to_the_cluster(spec):
    with World() as world, as_a_person(world) as desk:
        desk.cluster.create("a", seen=True, **spec)
        desk.start(asks=True)
        when_an_approval_is_spent(world, desk.replicas[0].kill)
        desk.answer(desk.choose("a"))
        assert desk.states() == {"a": "approved"}
        desk.start(asks=True)
        assert desk.plan() == []
        assert desk.cluster.calls["DELETE"] + desk.cluster.calls["PATCH"] == 1


def test_a_write_that_may_have_changed_the_object_is_not_made_again():
    with World() as world, as_a_person(world) as desk:
        desk.cluster.create("a", seen=True, set=1)
        desk.start(asks=True)
        answer = desk.cluster.answer

        def undone_and_unanswered(method, *rest):
            reply = answer(method, *rest)
            if method == "PATCH":
                desk.cluster.edit("a", value=None, at=None)
                raise Unavailable("timed out")
            return reply

        desk.cluster.answer = undone_and_unanswered
        desk.answer(desk.choose("a"))
        assert (desk.cluster.calls["PATCH"], desk.states()) == (1, {"a": "waiting"})


@pytest.mark.parametrize("seed", range(3))
def test_approvals_behind_the_cap_outlast_an_outage_and_a_death(seed):
    choose = random.Random(seed)
    with World(seed, delay=lambda: choose.random() / 100) as world, as_a_person(world) as desk:
        for n in range(50):
            desk.cluster.create(f"w{n}", seen=True, delete=True)
        desk.start(2, asks=True)
        desk.answer(desk.choose(*desk.names()), then=choose.random() / 2)
        world.nats.restart(9)
        desk.replicas[0].kill()
        world.run(300)
        assert (desk.names(), desk.plan()) == ([], [])
