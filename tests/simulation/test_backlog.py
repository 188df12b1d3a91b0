"""What a first read of the bus holds in memory."""

import collections

from bus import Reactor
from bus.model import envelope
from bus.store.backlog import Backlog
from tests.simulation.cluster import API, KIND
from tests.simulation.world import World


def test_handled_emitted_events_are_never_held_as_open_work():
    reactor = Reactor("sim")

    @reactor.on_emitted("a.b")
    async def hear(event, ctx): ...

    async def send(store, numbers):
        for number in numbers:
            await store.emitted.add(envelope.new("a.b", str(number), "/test", b"{}"))

    async def read(store):
        declarations = [each.declaration for each in (await store.control.registrations()).values()]
        backlog, most = Backlog(store, declarations), 0
        expect = backlog._expect

        def counting(*arguments):
            nonlocal most
            expect(*arguments)
            most = max(most, len(backlog._untouched) + len(backlog._recorded_early))

        backlog._expect = counting
        await backlog.catch_up()
        return most, backlog.tallies(world.clock.now())["sim"].backlog

    with World() as world:
        _, replica = world.start(reactor)
        world.with_store(lambda store: send(store, range(300)))
        world.run(10)
        replica.kill()
        world.with_store(lambda store: send(store, range(300, 303)))
        assert world.with_store(read) == (3, 3)


def test_an_object_is_held_once_however_many_reactors_await_it():
    def reactor_named(name):
        async def handle(event, ctx): ...

        (reactor := Reactor(name)).on(API, KIND)(handle)
        return reactor

    async def read(store):
        return Backlog(store, [each.declaration for each in (await store.control.registrations()).values()])

    def tallies():
        world.with_store(lambda _: backlog.catch_up())
        found = backlog.tallies(world.clock.now())
        due = collections.Counter(each.key.instance for each in backlog.open_work(world.clock.now()))
        assert due == collections.Counter({name: each.backlog for name, each in found.items()})
        return {name: (each.backlog, round(each.oldest_waiting, -1)) for name, each in found.items()}

    with World() as world:
        world.bridge()
        replicas = [world.replica(reactor_named(name)) for name in "abc"]
        world.run(3)
        backlog = world.with_store(read)
        replicas[0].kill()
        for number in range(20):
            world.cluster.create(f"w{number}")
        world.run(30)
        assert tallies() == {"a": (20, 30), "b": (0, 0), "c": (0, 0)}
        replicas[1].kill()
        for number in range(5):
            world.cluster.edit(f"w{number}", n=1)
        world.run(10)
        assert tallies() == {"a": (20, 40), "b": (5, 10), "c": (0, 0)}
        assert len(backlog._untouched) == 20
        world.replica(reactor_named("a"))
        world.run(10)
        assert tallies() == {"a": (0, 0), "b": (5, 20), "c": (0, 0)}
        assert len(backlog._untouched) == 5
