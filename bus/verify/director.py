"""Takes a story's steps, and makes the planned faults happen between them."""

from collections.abc import Callable

from bus.model.objects import Ref
from bus.model.outcomes import Result
from bus.verify import faults
from bus.verify.faults import Fault
from bus.verify.replica import PATIENCE, Replica
from bus.verify.trace import Disturbance, Step

_HOLDING = ("skip", "unseen", "stale-event", "stale-cache", "late-deletion")


class Director:
    def __init__(self, replica: Replica, plan: faults.Plan, script: list[Step], is_patient: bool) -> None:
        """`script` has the steps of the undisturbed run.

        With `is_patient`, timers and retries run out within the last step, so the story's result has them.
        """
        self.replica, self._trace = replica, replica.trace
        self._plan, self._script, self._is_patient = plan, script, is_patient
        self._held_by = ""
        self._swapped: Callable[[], None] | None = None
        self._has_run_out = self._is_only_delayed = False

    @property
    def is_behind(self) -> bool:
        """Whether a fault has let the story go on before the reactor dealt with a step."""
        return self.replica.is_held or bool(self._swapped)

    def note_look(self, ref: Ref | None) -> None:
        # A stub may use the world too, and is no part of the story's own course.
        if self._trace.steps and not self.replica.loop.is_running():
            self._trace.steps[-1].looked_at.add(ref)

    def take(self, step: Step, act: Callable[[], None]) -> list[Result]:
        """Returns the results of the undisturbed run, so that a story which looks at them plays the same."""
        replica, trace = self.replica, self._trace
        usual = self._script[len(trace.steps)] if len(trace.steps) < len(self._script) else step
        if step.action == "advance" and not (usual.is_idle and self.is_behind):
            self._end_hold()
        if step.subject == replica.queue.passed_over and self._is_only_delayed:
            self.catch_up()
        trace.steps.append(step)
        trace.lines.append(step)
        if step.action == "advance" and self.is_behind:
            replica.now, step.is_idle = replica.now + step.seconds, True
            return list(usual.result)
        if step.subject == replica.queue.passed_over:
            replica.queue.passed_over = ""
        number, replica.results, first_effect = len(trace.steps), [], len(trace.effects)
        planned = {
            each.name: each
            for each in self._plan
            if each.at == number and each.name in (*faults.OF_STEPS, faults.SWAP, faults.DELAY)
        }
        if planned.keys() & {"passed-over", faults.DELAY}:
            replica.queue.passed_over, self._is_only_delayed = step.subject, faults.DELAY in planned
        if "passed-over" in planned:
            self._mark(planned["passed-over"])
        if faults.SWAP in planned:
            self._swapped = act
        else:
            self._act(step, act, planned)
            self._finish(step, number, planned)
        for each in trace.effects[first_effect:]:
            if each.is_watched:
                step.written_kinds[each.effect.subject.kind] = None
        has_written = any(each.effect.writes and each.place for each in trace.effects[first_effect:])
        # Being down for long would make the timers late.
        is_harmless = step.seconds <= PATIENCE or not step.unfinished
        step.is_idle = step.action == "advance" and is_harmless and not has_written
        step.result = list(replica.results)
        if number == len(self._script) and self._is_patient:
            self.end()
        return list(usual.result)

    def _act(self, step: Step, act: Callable[[], None], planned: dict[str, Fault]) -> None:
        replica, bridge = self.replica, self.replica.bridge
        held_by, self._held_by, replica.is_held = self._held_by, "", False
        if lag := planned.get("lag"):
            self._mark(lag)
        if lag and step.action == "advance":
            bridge.lagging.add(lag.kind)
        act()
        holding = next((planned[name] for name in _HOLDING if name in planned), None)
        lags = held_by == "stale-event" or (holding and holding.name == "stale-cache")
        if lags and isinstance(step.subject, Ref):
            bridge.lagging.add(step.subject.kind)
        if held_by == "unseen":
            replica.take(bridge.relist())
        if not holding or holding.name != "unseen":
            replica.take(bridge.publish())
        if lag:
            bridge.lagging.add(lag.kind)
        if holding:
            self._mark(holding)
            self._held_by, replica.is_held = holding.name, True
            if holding.name == "late-deletion":
                replica.postponed = {work for work in replica.queue.unfinished() if not work.can_be_relisted}

    def _finish(self, step: Step, number: int, planned: dict[str, Fault]) -> None:
        replica = self.replica
        self._settle(number)
        if not faults.can_overlap(self._script, number) or self._swapped:
            self._end_hold()
        if replica.is_held:
            return
        # A wipe also loses deletions and webhooks that are waiting, and no reactor can help that.
        waiting = replica.queue.unfinished()
        would_lose = replica.holds_only_copy or replica.queue.passed_over
        step.can_wipe = not would_lose and all(work.can_be_relisted for work in waiting)
        if "wipe" in planned and step.can_wipe:
            self._mark(planned["wipe"])
            self._wipe()
            self._settle(number)
        if "repeat" in planned:
            self._mark(planned["repeat"])
            replica.memory.reset()
            replica.lose_time()
            for route, event in replica.bridge.everything():
                if route.source.follows_code:
                    replica.queue.arrive(route, event, again=True)
            self._settle(number)
        step.unfinished = {work.label for work in replica.queue.unfinished()}

    def _wipe(self) -> None:
        replica = self.replica
        replica.lose_time()
        replica.cluster.wipe_store()
        replica.queue.forget()
        if all(each.name != faults.SAME_INSTALL for each in self._plan):
            replica.cluster.installed_at = replica.cluster.now()
        replica.take(replica.bridge.everything())

    def _settle(self, number: int) -> None:
        self.replica.settle()
        if self._plan and 0 < number <= len(self._script):
            self.replica.recover(self._script[number - 1].unfinished)

    def catch_up(self) -> None:
        """Ends whatever keeps the reactor behind the story."""
        self._end_hold()
        if self.replica.queue.passed_over:
            self.replica.queue.passed_over = ""
            self._settle(len(self._trace.steps))

    def _end_hold(self) -> None:
        while self.is_behind:
            swapped, self._swapped = self._swapped, None
            self._held_by, self.replica.is_held = "", False
            if swapped:
                swapped()
            self._settle(len(self._trace.steps))

    def end(self) -> None:
        self.catch_up()
        self.replica.settle()
        if not self._has_run_out:
            self._has_run_out = True
            self.replica.run_out()
        self.catch_up()

    def _mark(self, fault: Fault) -> None:
        self._trace.lines.append(Disturbance(fault.text))
