"""Repeats the scenarios within a time limit. One that fails or is cut short does not lose the others."""

import collections
import signal
import time
import traceback
from collections.abc import Callable

from benchmarks.report import Samples
from benchmarks.scenarios import Figures
from bus.cli.output import say
from bus.sandbox import Sandbox

Run = Callable[[Sandbox], Figures]
Runs = dict[str, dict[str, Run]]
"""By scenario and contender."""


class _OutOfTime(BaseException):
    """Not an Exception, so that nothing on the way takes it for a failure of one scenario."""


def _stop(*_: object) -> None:
    raise _OutOfTime


class Rounds:
    def __init__(self, box: Sandbox, deadline: float) -> None:
        self._box, self._deadline = box, deadline
        self.samples: Samples = collections.defaultdict(lambda: collections.defaultdict(list))
        self.notes: list[str] = []
        self.complete = True

    def measure(self, runs: Runs, repeats: int) -> None:
        """Everything runs once. A scenario is then repeated only if it will fit, with another one first."""
        took: dict[str, float] = {}
        signal.signal(signal.SIGALRM, _stop)
        signal.alarm(max(int(self._deadline - time.monotonic()), 1))
        try:
            for turn in range(repeats):
                for name, by_contender in runs.items():
                    if (began := time.monotonic()) + 1.1 * took.get(name, 0) > self._deadline and turn:
                        continue
                    order = collections.deque(by_contender.items())
                    order.rotate(-turn)
                    for contender, run in order:
                        self._take(name, contender, run)
                    took[name] = time.monotonic() - began
                    say(f"{name} took {took[name]:.0f} s", err=True)
        except _OutOfTime:
            if missing := [name for name in runs if name not in took]:
                self.complete = False
                self.notes.append(f"the time ran out before these were finished: {', '.join(missing)}")
        finally:
            signal.alarm(0)

    def _take(self, name: str, contender: str, run: Run) -> None:
        try:
            for figure, value in run(self._box):
                if isinstance(value, str):
                    self.notes.append(f"{contender}: {figure}: {value}")
                    say(self.notes[-1], err=True)
                else:
                    self.samples[figure][contender].append(value)
                    say(f"{contender}: {figure}: {value:.3g}", err=True)
        except Exception as error:
            traceback.print_exc()
            self.complete = False
            self.notes.append(f"{contender}: {name} FAILED: {error}")
