"""What a first read of the bus holds in memory."""

from bus import Reactor
from bus.model import envelope
from bus.store.backlog import Backlog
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
