"""A world in which a person deploys one version of a reactor after another."""

import contextlib
from unittest import mock

from bus.admin.failures import dead_letters
from bus.admin.failures.replay import Replay
from bus.admin.plans import approvals, plan
from bus.model import envelope
from tests.simulation.world import World

PING = "test.ping"


def named(name, function):
    """The function as a handler of this name."""

    async def handler(event, ctx):
        return await function(event, ctx)

    handler.__name__ = name
    return handler


class Site(World):
    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self.replicas = []

    def __enter__(self):
        self._time = contextlib.ExitStack()
        self._time.enter_context(mock.patch("time.time", self.clock.now))
        return super().__enter__()

    def __exit__(self, *error):
        with self._time:
            super().__exit__(*error)

    def stop(self):
        for each in self.replicas:
            each.stopping.set()
        self.replicas = []
        self.run(1)

    def deploy(self, reactor, replicas=1, **mode):
        """Stops what runs, and then starts this."""
        self.stop()
        self.replicas = [self.replica(reactor, **mode) for _ in range(replicas)]
        self.run(2 * self.settings.lease)

    def send(self, *ids, webhook=None):
        async def add(store):
            await store.ready()
            for each in ids:
                event = envelope.new(envelope.WEBHOOK if webhook else PING, each, "/test", b"{}")
                await (store.emitted.add_webhook(webhook, event) if webhook else store.emitted.add(event))

        self.with_store(add)
        self.run(3)

    def replay(self):
        async def send(store):
            replay = Replay(store, await dead_letters.LetterReader(store).find())
            await replay.send()
            return replay.orphans

        assert not self.with_store(send)
        self.run(5)

    def answer(self, name, *, approved=True):
        async def give(store):
            found = plan.entries(store, plan.PlanFilter(destructive=True))
            ids = [each.entry.id async for each in found if each.entry.name == name]
            assert ids
            chosen = await approvals.choose(store, ids, plan.PlanFilter())
            await approvals.answer(store, chosen, approved=approved, by="ada")

        self.with_store(give)
        self.run(5)

    def registration(self, instance="sim"):
        return self.with_store(lambda store: store.control.registration(instance).read()).value

    def names(self):
        return sorted(name for _, name in self.cluster.objects)
