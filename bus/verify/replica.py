"""Runs the handlers of one run, by the same transitions as a real replica, on a clock of its own."""

import asyncio
import collections
import inspect
from collections.abc import Iterable
from typing import NamedTuple

from bus.api.bound import BoundReactor
from bus.backends.fake import trial
from bus.model import ticks
from bus.model.declarations import Route
from bus.model.effects import SetState
from bus.model.envelope import Envelope
from bus.model.outcomes import Outcome, Result
from bus.model.transitions import on_death, on_result
from bus.verify import faults
from bus.verify.bridge import Bridge
from bus.verify.cluster import Cluster
from bus.verify.injector import Injector
from bus.verify.loop import Loop
from bus.verify.memory import Memory
from bus.verify.queue import Queue, Work
from bus.verify.trace import Attempted, Trace

PATIENCE = 600.0
"""How long timers and retries go on after the story's last step."""
_TIMERS_AT_THE_END, _TIMERS_WITH_FAULTS = 20, 6
_MOST_RUNS_AT_ONE_INSTANT = 100
_AN_ATTEMPT_TAKES = 0.001


class NeverSettles(AssertionError):
    """A handler keeps setting itself off."""


class Start(NamedTuple):
    now: float
    installed_at: float
    dry_run: bool
    shift: float = 0
    """Seconds that each handler takes more. With any, the clock and the versions start elsewhere too.

    Such a run shows which values are made of times, durations and versions.
    """


class _Running(NamedTuple):
    work: Work
    injector: Injector
    task: asyncio.Task[None]


class Replica:
    def __init__(
        self, bound: BoundReactor, start: Start, plan: faults.Plan, loop: Loop, memory: Memory
    ) -> None:
        self.bound, self.loop, self.memory, self.trace = bound, loop, memory, Trace()
        self.now, self._shift = start.now, start.shift
        self._lost = bound.core.lease + 1 if start.shift else 0.0
        """What `ctx.now()` is ahead of the story's clock, since attempts and faults take time."""
        self.cluster = Cluster(
            bound,
            lambda: self.now + self._lost,
            start.installed_at,
            dry_run=start.dry_run,
            first_version=7000 if start.shift else 100,
        )
        self.bridge, self.queue = (
            Bridge(bound, self.cluster),
            Queue(bound.declaration().version, lambda: self.now),
        )
        self.faults_of_effects = {
            each.at: each.name for each in plan if each.name in (*faults.OF_EFFECTS, faults.SLOW)
        }
        self.has_fresh_cache = any(each.name == faults.FRESH_CACHE for each in plan)
        self._waits_longer = any(each.name == faults.LONGER for each in plan)
        self.is_held = False
        """Nothing runs until the story's next step."""
        self.postponed: set[Work] = set()
        self.results: list[Result] = []
        self.holds_only_copy = False
        """`ctx.state` has something from a webhook, an emitted event or a tick: no relist brings it back."""
        self._paused: list[_Running] = []
        self._is_late = False
        self._next_ticks = {
            route: ticks.first_after(route.schedule, self.now) for route in bound.routes if route.schedule
        }

    def lose_time(self) -> None:
        self._lost += self.bound.core.lease

    def has_rivals(self) -> bool:
        return bool(self.cluster.wakes or self.cluster.emitted or self.bridge.has_news() or self._due())

    def take(self, deliveries: Iterable[tuple[Route, Envelope]]) -> None:
        for route, event in deliveries:
            self.queue.arrive(route, event)

    def tick(self, route: Route, *, woken: bool = False) -> None:
        """It takes the place of what is left of the tick before."""
        self.take(self.bridge.publish())
        self.queue.forget(route)
        tick = ticks.clock_event(self.bound.name)
        for event in trial.at_tick(route, tick, self.now, self.bridge.objects.values()):
            self.queue.arrive(route, event, woken=woken)

    def settle(self) -> None:
        """Runs all that is due. What a fault holds back gets its turn when nothing else is left."""
        runs = collections.Counter[Work]()
        while not self.is_held:
            self._take_news()
            if due := self._due():
                runs[work := due[0]] += 1
                if runs[work] > _MOST_RUNS_AT_ONE_INSTANT + 2 * len(self.queue.all) or len(runs) > 10_000:
                    raise NeverSettles(f"{work.label} keeps being set off with no time passing")
                self._start(work)
            elif self._paused:
                self._go_on(self._paused.pop())
            elif self.postponed or self.bridge.lagging:
                self.postponed.clear()
                self.bridge.lagging.clear()
            else:
                return

    def advance(self, seconds: float) -> None:
        end = self.now + seconds
        while True:
            self.settle()
            timers = (work.record.due for work in self.queue.unfinished())
            moment = min([*timers, *self._next_ticks.values()], default=end + 1)
            self.now = max(self.now, min(moment, end))
            if moment > end or self.is_held:
                return
            for route, tick in self._next_ticks.items():
                if route.schedule and tick <= self.now:
                    self._next_ticks[route] = ticks.first_after(route.schedule, tick)
                    self.tick(route)

    def recover(self, waiting: set[str]) -> None:
        """Lets time pass for the retries and timers that only a fault has caused: those not in `waiting`."""
        for _ in range(_TIMERS_AT_THE_END):
            behind = [work for work in self.queue.unfinished() if work.label not in waiting]
            work = min(behind, key=lambda each: each.record.due, default=None)
            if self.is_held or not work or work.record.due > self.now + PATIENCE:
                return
            self._lost += max(work.record.due - self.now, 0)
            work.record.due = work.record.not_before = 0
            self.settle()

    def run_out(self) -> None:
        """Lets retries and short timers finish. One that never ends is cut off."""
        end, fired = self.now + PATIENCE, collections.Counter[Work]()
        self.settle()
        while left := [
            work
            for work in self.queue.unfinished()
            if work.record.due <= end and fired[work] < _TIMERS_AT_THE_END and not self.is_held
        ]:
            fired[work := min(left, key=lambda each: each.record.due)] += 1
            self._is_late = fired[work] > _TIMERS_WITH_FAULTS
            self.now = max(self.now, work.record.due)
            self.settle()
        if self._waits_longer:
            self.now = max([self.now, *(work.record.due for work in self.queue.unfinished())])
            self.settle()
        if self._shift:
            # What one more round changes, such as a count of polls, depends on when a run was cut off.
            for work in self.queue.unfinished():
                if fired[work] and work.record.outcome == Outcome.AGAIN and work.record.due <= end + PATIENCE:
                    self.now = max(self.now, work.record.due)
            self.settle()

    def _due(self) -> list[Work]:
        return [
            work
            for work in self.queue.unfinished()
            if work.record.due <= self.now and not work.is_running and work not in self.postponed
        ]

    def _take_news(self) -> None:
        cluster = self.cluster
        cluster.collect_orphans()
        self.take(self.bridge.publish())
        emitted, wakes, cluster.emitted, cluster.wakes = cluster.emitted, cluster.wakes, [], []
        self.take((route, event) for event in emitted for route in self.bound.routes_taking(event.type))
        for route, ref, uid in wakes:
            if event := trial.of_wake(route, self.bridge.objects.get(cluster.placed(ref)), uid):
                self.queue.arrive(route, event, woken=True)
            elif ref.kind in self.bridge.lagging:
                cluster.wakes.append((route, ref, uid))

    def _start(self, work: Work) -> None:
        code = getattr(inspect.unwrap(self.bound.handlers.get(work.route, print)), "__code__", None)
        place = f"{code.co_filename}:{code.co_firstlineno}" if code else "?" * work.route.source.has_code
        self.trace.lines.append(attempted := Attempted(work.label, place, self._is_late))
        self._lost += _AN_ATTEMPT_TAKES + self._shift * bool(place)
        work.is_running, injector = True, Injector(self, attempted)
        task = self.loop.create_task(self._attempt(work, injector, attempted))
        task.add_done_callback(injector.stop)
        self._wait_for(_Running(work, injector, task))

    def _go_on(self, running: _Running) -> None:
        running.injector.stopped = self.loop.create_future()
        running.injector.resumed.set()
        if running.task.done():
            # It has passed its deadline while the others slept.
            running.injector.stop()
        self._wait_for(running)

    def _wait_for(self, running: _Running) -> None:
        with self.memory.watching():
            self.loop.run_until_complete(running.injector.stopped)
        if not running.task.done():
            self._paused.append(running)
            return
        running.task.result()
        if running.injector.has_crashed:
            self.memory.reset()
        if self.cluster.mistakes:
            raise AssertionError(self.cluster.mistakes.pop())

    async def _attempt(self, work: Work, injector: Injector, attempted: Attempted) -> None:
        bound, record = self.bound, work.record
        try:
            result, _ = await trial.simulate(bound, injector, work.route, work.event, woken=record.woken)
        except BaseException:
            if not injector.has_crashed:
                raise
        if not work.route.source.changes_of:
            self.holds_only_copy |= any(isinstance(each.effect, SetState) for each in attempted.effects)
        if injector.has_crashed:
            attempted.outcome = "crashed"
            self.queue.finish(work, on_death(record))
            return
        attempted.outcome = f"{result.outcome}: {result.error}" if result.error else result.outcome
        record = on_result(record, result, now=self.now, attempts=bound.attempts, settings=bound.core)
        if injector.was_disturbed and not record.done:
            # The fault has already cost the time that this retry or timer would wait.
            record.due = record.not_before = 0
        if work.route.source.has_code:
            self.results.append(result)
        self.queue.finish(work, record)
