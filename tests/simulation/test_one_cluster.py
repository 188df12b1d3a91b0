"""P11 on a virtual clock: what happens before a process knows its cluster, and when the owner changes."""

import asyncio

import pytest

from bus import Again, Reactor
from bus.model import envelope
from bus.model.cluster import ClusterIdentity
from bus.preflight.cluster_identity import WrongCluster
from tests.simulation.cluster import API, KIND, Cluster, Transport
from tests.simulation.test_watches import on_bus, recording
from tests.simulation.world import World


def test_a_wrong_replica_that_starts_at_once_makes_no_cluster_call(monkeypatch):
    reactor, starts, headers_of = Reactor("sim"), [], Transport.headers_of

    @reactor.on(API, KIND)
    async def handle(event, ctx):
        starts.append(event.name)
        await ctx.live()
        return Again(after=0.1)

    async def slowly(self, path):
        await asyncio.sleep(3)
        return await headers_of(self, path)

    with pytest.raises(WrongCluster), World() as world:
        world.cluster.create("a")
        _, replica = world.start(reactor)
        replica.stopping.set()
        world.run(2)
        starts.clear()
        monkeypatch.setattr(Transport, "headers_of", slowly)
        world.cluster = Cluster(world.loop)
        world.cluster.uid = "second"
        world.replica(reactor)
        world.run(10)
        letters = world.letters()
    assert starts
    assert not world.cluster.calls
    assert not letters


@pytest.mark.parametrize(
    ("stored", "afterwards"),
    [
        (None, {"priority-level:first"}),
        ((), {"priority-level:first"}),
        (("priority-level:first", "signing-key:k"), {"priority-level:first", "signing-key:k"}),
        (("signing-key:k",), {"signing-key:k"}),
    ],
)
def test_a_bridge_carries_on_unless_marks_differ_and_adds_its_own_only_where_it_is_sure(stored, afterwards):
    seen = {}
    with World() as world:
        world.with_store(lambda store: store.ready())
        if stored is not None:
            world.with_store(
                lambda store: store.control.cluster.write(ClusterIdentity("https://a.test", stored))
            )
        world.cluster.create("a")
        world.start(recording(seen))
        assert list(seen.values()) == [("a", "live")]
        assert set(world.with_store(lambda store: store.control.cluster.read()).value.marks) == afterwards


@pytest.mark.parametrize("change", ["the store has another owner", "another cluster has the address"])
def test_a_running_bridge_that_meets_another_cluster_ends_and_infers_no_deletion(change):
    seen = {}
    with pytest.raises(WrongCluster, match="priority-level:second"), World() as world:
        world.cluster.create("a")
        world.start(recording(seen))
        if change == "the store has another owner":
            other = ClusterIdentity("https://other.test", ("priority-level:second",))
            world.with_store(lambda store: store.control.cluster.write(other))
            world.nats.restart(0.5)
        else:
            world.cluster.uid = "second"
            world.cluster.go_away(1, forget=True)
        world.cluster.objects.clear()
        world.run(20)
        after = on_bus(world)
    assert after == {"default/a": envelope.CHANGED}
    assert list(seen.values()) == [("a", "live")]


@pytest.mark.parametrize("found_there", ["nothing", "a twin"])
def test_a_running_replica_shows_no_handler_what_another_cluster_answers(found_there):
    reactor, seen = Reactor("sim"), []
    reactor.writes(API, KIND, "delete")

    @reactor.on(API, KIND)
    async def handle(event, ctx):
        seen.append(found := await ctx.get(API, KIND, "target", "default"))
        if found and found["spec"].get("unused"):
            await ctx.delete(found, reason="it is unused")
        return Again(after=1)

    with pytest.raises(WrongCluster, match="priority-level:second"), World() as world:
        world.cluster.create("target")
        bridge, _ = world.start(reactor)
        bridge.kill()
        seen.clear()
        world.cluster.uid = "second"
        world.cluster.objects.clear()
        if found_there == "a twin":
            world.cluster.create("target", unused=True)
        world.run(10)
    assert (seen, world.cluster.calls["DELETE"]) == ([], 0)
