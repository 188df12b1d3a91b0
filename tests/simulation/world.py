"""The product's bridge and replicas, on an in-memory NATS and cluster and a virtual clock."""

import asyncio
import gc
import itertools
import logging
import random
from unittest import mock

from bus.api.bound import BoundReactor
from bus.bridge.service import Bridge
from bus.kube import client
from bus.model import stored
from bus.model.settings import CoreSettings
from bus.process.clock import Clock
from bus.replica.service import Replica
from bus.store.backlog import Backlog
from bus.store.streams import Store
from tests.simulation import nats
from tests.simulation.cluster import Cluster, Transport
from tests.simulation.loop import Process, VirtualLoop


class Bugs(logging.Handler):
    """The product logs its own bugs and carries on, so a run has to look for them."""

    def __init__(self):
        super().__init__()
        self.found = []

    def handle(self, record):
        if traceback := getattr(record, "fields", {}).get("traceback"):
            self.found.append(f"{record.getMessage()}\n{traceback}")


class World:
    def __init__(self, seed=0, delay=lambda: 0, loses=lambda: False, **settings):
        # For the product's own jitter.
        random.seed(seed)
        self.loop = VirtualLoop()
        self.settings = CoreSettings(**settings)
        self.clock = Clock(lambda: nats.EPOCH + self.loop.now, self.loop.time)
        self.nats = nats.Server(self.loop, delay, loses)
        self.cluster = Cluster(self.loop)
        self.processes = []
        self._numbers = itertools.count(1)
        self._bugs = Bugs()
        self._operator = None

    def __enter__(self):
        gc.disable()
        logging.getLogger("kubereactor").addHandler(self._bugs)
        return self

    def __exit__(self, error, *_):
        logging.getLogger("kubereactor").removeHandler(self._bugs)
        crashed = [each.main for each in self.processes if each.main.done() and each.main.exception()]
        bugs = [*self._bugs.found, *self.loop.errors]
        for connection in self.nats.clients:
            connection.disconnect(float("inf"))
        self.loop.end(self.processes)
        gc.enable()
        if crashed:
            raise crashed[0].exception()
        assert not bugs, bugs[0]

    def _process(self, role, build):
        process = Process(self.loop, f"{role}-{next(self._numbers)}")
        process.connection = nats.Connection(self.nats, process.context)
        process.stopping = asyncio.Event()
        with mock.patch.object(client, "Transport", lambda *_: Transport(self.cluster, self.settings)):
            kube = client.Kube(self.settings, role)
        service = build(Store(process.connection, self.settings), kube, process.name)
        process.main = process.start(service.work_until(process.stopping))
        self.processes.append(process)
        return process

    def bridge(self):
        return self._process("bridge", lambda store, kube, name: Bridge(store, kube, self.clock, name))

    def replica(self, reactor, *, dry_run=False, asks=False):
        bound = BoundReactor(reactor, self.settings)
        bound = bound.requiring_approval() if asks else bound
        return self._process(
            "replica",
            lambda store, kube, name: Replica(store, kube, bound, self.clock, name, dry_run=dry_run),
        )

    def start(self, reactor, replicas=1):
        started = [self.bridge(), *(self.replica(reactor) for _ in range(replicas))]
        self.run(3)
        return started

    def run(self, seconds):
        self.loop.advance(seconds)

    @property
    def now(self):
        return self.loop.now

    def with_store(self, operation):
        """Runs `operation(store)` as a command would, while the world goes on."""
        self._operator = self._operator or Store(nats.Connection(self.nats, self.nats.context), self.settings)
        task = self.loop.create_task(operation(self._operator))
        while not task.done():
            self.run(0.01)
        return task.result()

    def tally(self, instance):
        async def count(store):
            backlog = Backlog(
                store, [each.declaration for each in (await store.control.registrations()).values()]
            )
            await backlog.catch_up()
            return backlog.tallies(self.clock.now())[instance]

        return self.with_store(count)

    def stored(self, kind, shape):
        """What a stream holds, looked at from outside and with no time passing."""
        stream = self.nats.streams.get(f"kubereactor_{kind}")
        found = (stored.decode(each.data, shape) for each in (stream.messages.values() if stream else ()))
        return [each for each in found if each]

    def letters(self):
        return self.stored("dead", stored.DeadLetter)
