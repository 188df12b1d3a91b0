"""A store that is restored from an older copy."""

import copy

import pytest

from bus import Again, Reactor
from tests.simulation.cluster import API, KIND
from tests.simulation.world import World


@pytest.mark.parametrize("replica_restarts", [False, True])
def test_no_handler_runs_on_a_restored_event_before_the_bridge_has_compared(replica_restarts):
    reactor, seen = Reactor("sim"), []

    @reactor.on(API, KIND)
    async def handle(event, ctx):
        seen.append((event.name, event.object["spec"]["n"], event.deleted))
        return None if event.deleted else Again(after=1)

    with World() as world:
        for name in ("edited", "deleted"):
            world.cluster.create(name, n=0)
        _, replica = world.start(reactor)
        world.nats.restart(0.1)
        older = copy.deepcopy(world.nats.streams)
        world.cluster.edit("edited", n=1)
        world.cluster.delete("deleted")
        world.run(5)
        assert ("edited", 1, False) in seen

        world.cluster.go_away(20)
        world.nats.restart(1)
        world.nats.streams = older
        if replica_restarts:
            replica.kill()
            world.replica(reactor)
        seen.clear()
        world.run(15)
        assert not seen
        world.run(20)
        assert set(seen) == {("edited", 1, False), ("deleted", 0, True)}
