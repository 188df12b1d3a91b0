"""An upgrade masks what the bus holds in clear, and that is no change for any handler. Times are virtual."""

from unittest import mock

from bus import Again, Reactor
from bus.bridge import remasking
from bus.model import masking
from bus.model.keys import RecordKey
from bus.model.stored import Plan, PlannedWrite, Write
from tests.simulation.cluster import API, KIND
from tests.simulation.world import World

ENV = [{"name": "FOO", "value": "swordfish"}]


def test_timers_deletions_and_previous_objects_are_masked_and_nothing_runs_twice():
    reactor, runs = Reactor("sim"), []

    @reactor.on(API, KIND, changes=["spec"])
    async def handle(event, ctx):
        is_same = event.previous and event.previous["spec"]["env"] == event.object["spec"]["env"]
        runs.append((event.name, event.deleted, is_same))
        return Again(after=100) if event.name == "timed" and not event.previous else None

    def in_clear():
        streams = world.nats.streams.items()
        return {
            name
            for name, each in streams
            for message in each.messages.values()
            if b"swordfish" in message.data
        }

    with World() as world:
        with (
            mock.patch.object(masking, "masked_quickly", lambda value, *_: value),
            mock.patch.object(remasking, "_RULES", "1"),
        ):
            bridge, replica = world.start(reactor)
            for name in ("plain", "timed", "handled-deletion", "waiting-deletion"):
                world.cluster.create(name, env=ENV)
            world.run(2)
            world.cluster.delete("handled-deletion")
            world.run(2)
            replica.kill()
            world.cluster.delete("waiting-deletion")
            world.run(2)
            bridge.kill()
        assert in_clear() == {"kubereactor_event", "kubereactor_state"}
        runs.clear()
        world.bridge()
        world.run(20)
        assert in_clear() == set()
        world.replica(reactor)
        world.run(200)
        assert runs == [("waiting-deletion", True, True), ("timed", False, True)]
        assert not world.tally("sim").backlog


def test_a_plan_keeps_its_write_and_loses_the_value():
    key, line = RecordKey("sim", "handle", "a"), "+ spec.containers[0].env[0].value: "

    def plan(value):
        write = Write("update", KIND, None, "a", diff=f'{line}"{value}"\n+ spec.replicas: 2')
        return Plan("handle", "a", 0, "", [PlannedWrite("1", write)])

    with World() as world:
        world.with_store(lambda store: store.ready())
        world.with_store(lambda store: store.plans.write(key, plan("swordfish"), 0))
        world.bridge()
        world.run(3)
        assert world.with_store(lambda store: store.plans.read(key)).plan == plan(masking.MASK)
