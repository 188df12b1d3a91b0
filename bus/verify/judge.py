"""Decides whether a run with a fault ended wrongly. It looks for an innocent cause before it says so."""

import dataclasses
import traceback

from bus.model.errors import UserError
from bus.verify import differences, faults, outside_ids
from bus.verify.patterns import Pattern
from bus.verify.play import Run, Setup
from bus.verify.replica import NeverSettles
from bus.verify.trace import Attempted

_SHIFTS = (1.001, 0.001)
_RUNS_BEFORE_BLAME = 12
"""Of the undisturbed story, since a random choice among few values can come out the same twice."""


class Judge:
    def __init__(self, setup: Setup, ignore: tuple[str, ...]) -> None:
        """Plays the story undisturbed, and raises what that raises."""
        self._setup, self._ignore = setup, ignore
        first = setup.play()
        if first.error:
            raise first.error
        if not any(isinstance(line, Attempted) and line.place for line in first.trace.lines):
            taken = "; ".join(route.source.description for route in setup.bound.routes)
            raise AssertionError(f"the story runs no handler of {setup.bound.name}. They take: {taken}")
        setup.script = first.trace.steps
        self.undisturbed = setup.play()
        if self.undisturbed.error and setup.script and setup.script[-1].unfinished:
            # The story asserts on something that a timer goes on to change.
            setup.is_patient = False
            self.undisturbed = setup.play()
        if error := self.undisturbed.error:
            raise UserError(
                f"the story passed once and then raised {error!r}. It is played many times, "
                "so make what it changes inside it, such as the data behind a stub"
            ) from error
        self._references: dict[faults.Plan, tuple[list[Run], list[Run]]] = {(): ([self.undisturbed], [])}
        self._patterns: dict[faults.Plan, Pattern] = {}
        self.orders: dict[str, None] = {}
        """The steps whose order decides the end."""
        self._learn((), 1)

    def wrongs(self, run: Run) -> list[str]:
        """The lines of a diff. Empty if the run ended well."""
        if run.is_void:
            return []
        if not self._differences(run, ()):
            return []
        # A run made after this one also shows what depends on the real clock.
        self._learn((), max(_RUNS_BEFORE_BLAME - len(self._references[()][0]), 1))
        if not (lines := self._differences(run, ())):
            return []
        end = outside_ids.renumbered(run, self.undisturbed)
        if end and not self._differences(dataclasses.replace(run, end=end), ()):
            return []
        for excuse in faults.excuses(run.plan, run.trace):
            if excuse[-1].name == faults.SAME_INSTALL:
                # A test's objects have made-up dates, which a new `ctx.installed_at` would pass.
                if not self._differences(self._setup.play(excuse), ()):
                    return []
            elif self._learn(excuse, 1 if excuse in self._patterns else 4) and not self._differences(
                run, excuse
            ):
                if excuse[0].name == faults.SWAP:
                    steps, at = run.trace.steps, excuse[0].at
                    first, second = steps[at - 1], steps[faults.next_number(steps, at) - 1]
                    self.orders[f"{first.subject} and {second.subject}"] = None
                return []
        return [] if self._is_healed_by_a_timer(run) else lines

    def uncounted(self) -> list[str]:
        return [differences.name_of(path) for path in self._patterns[()].uncounted()]

    def _is_healed_by_a_timer(self, run: Run) -> bool:
        """By a slow one, such as an hourly resync. One that deletes things would only remove the evidence."""
        longer = (faults.Fault(faults.LONGER, 0),)
        if not (run.has_timers or self.undisturbed.has_timers):
            return False
        later = self._setup.play((*run.plan, *longer))
        if not self._learn(longer, 1 if longer in self._patterns else _RUNS_BEFORE_BLAME):
            return False
        keeps_all = len(self._references[longer][0][0].objects) >= len(self.undisturbed.objects)
        return keeps_all and not self._differences(later, longer)

    def _learn(self, plan: faults.Plan, times: int) -> bool:
        alike, shifted = self._references.setdefault(plan, ([], []))
        runs = [self._setup.play(plan) for _ in range(times)]
        alike += (run for run in runs if not run.error)
        # The first ones show what is random, and the latest what time it is.
        del alike[_RUNS_BEFORE_BLAME:-1]
        for shift in _SHIFTS if alike else ():
            if shifted:
                break
            # If the lost time lets something expire, so much would vary that little is left to compare.
            if not (run := self._setup.play(plan, shift=shift)).error and len(run.objects) == len(
                alike[0].objects
            ):
                shifted.append(run)
        if alike:
            self._patterns[plan] = Pattern([each.end for each in alike], [each.end for each in shifted])
        return bool(alike)

    def _differences(self, run: Run, reference: faults.Plan) -> list[str]:
        if isinstance(run.error, NeverSettles):
            return [f"+ {run.error}"]
        if run.error:
            return [f"+ the story raised {''.join(traceback.format_exception_only(run.error)).strip()}"]
        lines = differences.lines_of(self._patterns[reference].differences(run.end), self._ignore)
        known = self._references[reference][0][0].troubles
        # By their number too, since the label of work on a random name is random.
        if len(run.troubles) > len(known) or not known:
            lines += (f"+ {label} {text}" for label, text in run.troubles.items() if label not in known)
        return lines
