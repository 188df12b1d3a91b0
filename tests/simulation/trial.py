"""One seed: random edits and faults, then calm, then the promises P1 to P6 and P13 are checked."""

import asyncio
import collections
import contextvars
import dataclasses
import functools
import json
import random
import types
from unittest import mock

from bus import Again, HttpError, Reactor
from bus.attempt import run as attempt
from bus.bridge import publisher
from bus.model.stored import Record, Wake
from tests.simulation.cluster import API, KIND
from tests.simulation.loop import CURRENT, Process
from tests.simulation.nats import StoredStream
from tests.simulation.world import World

STORM, LONGEST_CALM = 4, 150
SETTINGS = {"concurrency": 3, "retry": 0.2, "parked_retry": 2}
BEHAVIOURS = ("plain", "slow", "slow", "write", "timer", "flaky", "poison", "outside", "wake", "emit")
FAULTS = ("crash", "freeze", "stop", "disconnect", "restart NATS", "API outage", "lag", "detour")
AMBUSHES = ("crash", "freeze", "freeze", "stop", "disconnect", "detour")
RUN = contextvars.ContextVar("run")
# Formatting those of the failing handlers would be much of a run's cost.
NO_TRACEBACKS = mock.patch.object(attempt, "traceback", types.SimpleNamespace(format_exception=lambda _: []))


class BrokenPromiseError(AssertionError):
    pass


@dataclasses.dataclass
class Run:
    process: Process
    version: int
    deleted: bool
    woken: bool
    began: float
    ended: float | None = None
    is_finished: bool = False
    """The handler returned, and asked for no timer."""


@functools.cache
def stream_configs():
    with World() as world:
        world.with_store(lambda store: store.ready())
        return {name: stream.config for name, stream in world.nats.streams.items()}


class Trial:
    def __init__(self, seed):
        self.seed, self.chance = seed, (chance := random.Random(seed))
        self.slow, self.lost = chance.choice((0, 0.03, 0.2)), chance.choice((0, 0, 0.004))
        self.has_killer = chance.random() < 0.04
        if self.has_killer:
            self.lost = 0
        # The race to create the streams would be an eighth of each run's cost.
        existing = stream_configs() if chance.random() < 0.9 else {}
        self.world = World(seed, self.delay, self.loses, sweep=chance.choice((1, 60)), **SETTINGS)
        self.world.nats.streams = {name: StoredStream(config) for name, config in existing.items()}
        self.cluster = self.world.cluster
        self.cluster.before_patch = self.check_write
        self.world.nats.on_stored = self.note_stored
        self.reactor = Reactor("sim", attempts=3)
        self.reactor.writes(API, KIND, "update")
        self.reactor.on(API, KIND)(self.handle)
        self.reactor.on_emitted("sim.said")(self.hear)
        self.runs = collections.defaultdict(list)
        self.published, self.emitted, self.wakes = set(), set(), {}
        self.heard, self.failures = collections.Counter(), collections.Counter()
        self.faults, self.broken = [], []
        self.members = {}
        self.ambushes = 0 if self.has_killer else chance.choice((0, 0, 0, 1, 2))

    def delay(self):
        return self.chance.expovariate(30) if self.slow and self.chance.random() < self.slow else 0

    def loses(self):
        is_lost = self.lost and self.world.now < STORM and self.chance.random() < self.lost
        if is_lost:
            self.faults.append("lost reply")
        return is_lost

    def note_stored(self, subject, data):
        _, stream, *key = subject.split(".")
        if stream == "event" and data:
            self.published.add(key[-1])
        elif key[0] == "sim%2Esaid":
            self.emitted.add(json.loads(data)["id"])
        elif stream == "inbox":
            self.wakes[key[-1]] = self.world.now

    # The reactor

    async def handle(self, event, ctx):
        version = int(event.object["metadata"]["resourceVersion"])
        run, earlier = (
            Run(CURRENT.get(), version, event.deleted, event.woken, self.world.now),
            self.runs[event.uid],
        )
        self.check_start(event.uid, run, earlier)
        earlier.append(run)
        RUN.set((run, earlier))
        # Most of the time nothing is running, so a fault at a random moment would seldom matter.
        if self.ambushes and self.world.now < STORM and self.chance.random() < 0.3:
            self.ambushes -= 1
            self.world.nats.later(self.chance.choice((0, 0.01, 0.3)), self.fault, run.process)
        try:
            result = None if event.deleted else await self.behave(event, ctx, **event.object["spec"])
            run.is_finished = result is None
            return result
        finally:
            run.ended = self.world.now

    async def behave(self, event, ctx, behaviour, n, seconds, until, other):
        if behaviour in ("slow", "write"):
            await asyncio.sleep(seconds)
        if behaviour == "write" and (live := await ctx.live()):
            await ctx.update(live, {"status": {"seen": n}})
        elif behaviour == "slow":
            await ctx.emit("sim.unheard", {}, id=event.uid)
        elif behaviour == "timer" and self.world.now < until:
            return Again(after=until - self.world.now + 0.001)
        elif behaviour == "flaky" and self.failures[event.uid] < 2:
            self.failures[event.uid] += 1
            raise RuntimeError("not yet")
        elif behaviour == "poison":
            raise RuntimeError("never")
        elif behaviour == "outside" and self.world.now < until:
            raise HttpError("the service answered 503", passing=True)
        elif behaviour == "wake" and not event.woken:
            await ctx.wake(API, KIND, other, event.namespace)
        elif behaviour == "emit":
            await ctx.emit("sim.said", {}, id=f"{event.uid} {n // 2}")
        elif behaviour == "killer":
            self.replace(CURRENT.get(), "crash", 0.5)
            await asyncio.Event().wait()
        return None

    async def hear(self, event, ctx):
        self.heard[event.id] += 1

    # P3

    def check_start(self, uid, run, earlier):
        if earlier and (run.version < earlier[-1].version or earlier[-1].deleted > run.deleted):
            self.broken.append(f"P3: {uid} ran on {run} after {earlier[-1]}")
        for other in earlier:
            # A process that stood still learns of its lost lease only with its next heartbeat.
            stood_still = other.process.backlog is not None or self.world.now < other.process.thawed_at + 1
            if other.ended is None and not stood_still:
                self.broken.append(f"P3: {uid} ran on {run.process.name} and {other.process.name} at once")

    def check_write(self):
        run, runs = RUN.get()
        if run is not runs[-1]:
            self.broken.append(f"P3: {run} wrote after its successor had started")

    # The storm

    def edit(self, name=None):
        chance, name = self.chance, name or f"w{self.chance.randrange(4)}"
        behaviour = "killer" if self.has_killer and name == "w0" else chance.choice(BEHAVIOURS)
        spec = {
            "behaviour": behaviour,
            "n": len(self.cluster.history),
            "seconds": chance.choice((0.05, 0.05, 0.5, 0.5, 1.5, 1.5, 1.5, 8)),
            "until": self.world.now + chance.uniform(0.1, 2),
            "other": f"w{chance.randrange(4)}",
        }
        if not (obj := self.cluster.objects.get(("default", name))):
            self.cluster.create(name, **spec)
        elif chance.random() < 0.25:
            self.cluster.delete(name)
        else:
            # It keeps its behaviour, so that a dead letter can be judged by the object's spec.
            self.cluster.edit(name, **spec | {"behaviour": obj["spec"]["behaviour"]})

    def join(self, role):
        process = self.world.bridge() if role == "bridge" else self.world.replica(self.reactor)
        self.members[process] = role
        send = process.connection.send

        def send_checked(subject, *arguments):
            if subject.startswith(("kubereactor.emit.", "kubereactor.inbox.")):
                self.check_write()
            return send(subject, *arguments)

        process.connection.send = send_checked

    def replace(self, process, how, after):
        if role := self.members.pop(process, None):
            self.world.nats.later(after, self.join, role)
        process.kill() if how == "crash" else process.stopping.set()

    def fault(self, victim=None):
        chance, world = self.chance, self.world
        self.faults.append(fault := chance.choice(AMBUSHES if victim else FAULTS))
        victim = victim if victim in self.members else chance.choice(list(self.members) or [None])
        seconds = chance.choice((0.3, 3, 7))
        if fault == "restart NATS":
            world.nats.restart(min(seconds, 2))
        elif fault == "API outage":
            self.cluster.go_away(min(seconds, 5), forget=chance.random() < 0.5)
        elif fault == "lag":
            consumers = [each for stream in world.nats.streams.values() for each in stream.consumers.values()]
            for consumer in chance.sample(consumers, len(consumers) // 2):
                consumer.stall(seconds)
        elif victim and fault == "detour":
            self.detour(victim)
        elif victim and fault == "freeze":
            victim.freeze()
            world.nats.later(seconds, victim.thaw)
        elif victim and fault == "disconnect":
            victim.connection.disconnect(seconds)
        elif victim:
            self.replace(victim, fault, min(seconds, 2))

    def detour(self, victim):
        """For a while its events are slow to arrive, so that replies and records overtake them."""
        connection, ends_at = victim.connection, self.world.now + 2
        receive, free_at = type(connection).receive, collections.defaultdict(float)

        def receive_late(message, inbox):
            now, consumer = self.world.now, inbox.rpartition(".")[0]
            if ".event." in message.subject and now < ends_at:
                free_at[consumer] = max(free_at[consumer], now + 3)
            if free_at[consumer] < now:
                return receive(connection, message, inbox)
            return self.world.loop.call_at(
                free_at[consumer], receive, connection, message, inbox, context=self.world.nats.context
            )

        connection.receive = receive_late
        for seconds in (0.1, 0.2):
            self.world.nats.later(seconds, self.edit, "w1")

    def play(self):
        """Raises BrokenPromiseError. Returns what happened, which a seed always repeats."""
        chance, world = self.chance, self.world
        # A short pipeline fills up, and its fence is cheap.
        with mock.patch.object(publisher, "_IN_FLIGHT", 3), NO_TRACEBACKS, world:
            for role in ["bridge"] * chance.choice((1, 1, 1, 2)) + ["replica"] * chance.choice((1, 2, 2, 3)):
                self.join(role)
            for _ in range(chance.randrange(5, 16)):
                world.nats.later(chance.uniform(0, STORM - 0.5), self.edit)
            for _ in range(0 if self.has_killer else chance.randrange(3)):
                world.nats.later(chance.uniform(0.5, STORM - 0.5), self.fault)
            world.run(STORM)
            while (unmet := self.unmet()) and not self.broken and world.now < STORM + LONGEST_CALM:
                world.run(0.5)
            if problems := self.broken or unmet or self.repeats():
                raise BrokenPromiseError(f"seed {self.seed}, after {self.faults}: {'; '.join(problems)}")
            return [
                (uid, run.process.name, run.version, run.began) for uid in self.runs for run in self.runs[uid]
            ]

    # What must hold in the end

    def unmet(self):
        found = [f"{each.name} is frozen" for each in self.members if each.backlog is not None]
        letters = {letter.uid: letter for letter in self.world.letters()}
        live = {obj["metadata"]["uid"]: obj for obj in self.cluster.objects.values()}
        # Three unlucky faults look like a killer, which is a stated limit.
        blamed = {uid for uid, letter in letters.items() if letter.deaths == 3 and len(self.faults) >= 3}
        for uid in sorted((live.keys() | self.published) - blamed):
            last = self.runs[uid][-1] if self.runs[uid] else None
            behaviour = live[uid]["spec"]["behaviour"] if uid in live else None
            is_doomed = behaviour in ("poison", "killer")
            if not behaviour and not (last and last.deleted and last.is_finished):
                found.append(f"P2: the deletion of {uid} was not handled")
            elif behaviour and not (last and last.version == int(live[uid]["metadata"]["resourceVersion"])):
                found.append(f"P1: the latest state of {uid} was not handled")
            elif is_doomed != (uid in letters):
                found.append(f"P4, P5, P13: {uid} is {behaviour}, and its dead letter is {letters.get(uid)}")
            elif not is_doomed and not last.is_finished:
                found.append(f"P6: the timer or retry of {uid} did not come")
            elif behaviour and last.began < self.wakes.get(uid, 0):
                found.append(f"P6: the wake of {uid} did not come")
        found += [f"the emitted {each} was not handled" for each in sorted(self.emitted - self.heard.keys())]
        records = self.world.stored("record", Record) + self.world.stored("receipt", Record)
        # One that waits for its object was woken just as that object was swept.
        found += [f"unfinished: {each}" for each in records if not each.done and each.sequence]
        return found + ["a wake is waiting" for _ in self.world.stored("inbox", Wake)]

    def repeats(self):
        """Only a fault may have finished work done again."""
        if self.faults or self.has_killer:
            return []
        found = [f"the emitted {each} was handled twice" for each, count in self.heard.items() if count > 1]
        for uid, runs in self.runs.items():
            finished = [(run.version, run.deleted) for run in runs if run.is_finished and not run.woken]
            found += [f"{uid} was handled twice"] * (len(finished) != len(set(finished)))
        return found
