"""Chooses the runs to play, and gathers what they show."""

import collections
import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from bus.model.effects import Call, Http
from bus.model.errors import UserError
from bus.model.masking import Scrubber
from bus.verify import faults, telling
from bus.verify.faults import Plan
from bus.verify.judge import Judge
from bus.verify.play import Run, Setup
from bus.verify.report import Finding, Report


class Options(NamedTuple):
    ignore: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    pairs: int = 0
    budget: int = 5000
    seed: int = 0
    replay: str = ""


_RUNS_WITH_PAIRS = 500


def explore(setup: Setup, options: Options, progress: Callable[[int, int], None] = lambda *_: None) -> Report:
    for name in options.without:
        faults.require_known(name)
    pairs = _RUNS_WITH_PAIRS if options.pairs is True else options.pairs
    if options.budget < 1 or pairs < 0:
        raise UserError("budget is a number of runs from 1, and pairs one from 0")
    if options.replay:
        return _replay(setup, options)
    search = _Search(setup, options)
    plans, chance = search.allowed(faults.singles(search.undisturbed.trace)), random.Random(options.seed)
    report = search.report
    report.possible = len(plans)
    if len(plans) > options.budget:
        plans = chance.sample(plans, options.budget)
    seconds: dict[Plan, list[Plan]] = {}
    for plan in plans:
        run = search.judged(setup.play(plan))
        report.played += 1
        progress(report.played, len(plans) + pairs)
        if pairs and len(plan) == 1 and not run.error:
            seconds[plan] = search.allowed(faults.after(plan[0], run.trace))
    if pairs and not report.findings:
        first = search.allowed(faults.crashes_with_downtime(search.undisturbed.trace))
        others = [(*plan, *second) for plan, found in seconds.items() for second in found]
        report.possible_pairs = len(first) + len(others)
        for plan in [*first, *chance.sample(others, min(pairs, len(others)))][:pairs]:
            search.judged(setup.play(plan))
            report.pairs += 1
            progress(report.played + report.pairs, len(plans) + pairs)
    report.findings.sort(key=lambda each: (each.replay.count("+"), len(each.run)))
    return report


def _replay(setup: Setup, options: Options) -> Report:
    plan = faults.parse(options.replay)
    with _without_debugger():
        search = _Search(setup, options)
    run = setup.play(plan)
    if not telling.has_fault(run.trace):
        raise UserError(f"this story has no {options.replay}: the story or the reactor has changed since")
    with _without_debugger():
        search.judged(run)
    search.report.played = search.report.possible = 1
    return search.report


@contextlib.contextmanager
def _without_debugger() -> Iterator[None]:
    """So that breakpoints stop only in the run that is replayed, and not in those it is compared with."""
    tracer, hook = sys.gettrace(), sys.breakpointhook
    sys.settrace(None)
    sys.breakpointhook = lambda *_, **__: None
    try:
        yield
    finally:
        sys.settrace(tracer)
        sys.breakpointhook = hook


class _Search:
    def __init__(self, setup: Setup, options: Options) -> None:
        self._options, self._judge = options, Judge(setup, options.ignore)
        self._scrub = Scrubber(setup.bound.secrets)
        self.undisturbed = self._judge.undisturbed
        failing = [self._scrub(f"{label} {text}") for label, text in self.undisturbed.troubles.items()]
        self.report = Report(setup.bound.name, failing=failing, uncounted=self._judge.uncounted())
        self._usual = _outside_writes(self.undisturbed)
        self._found: dict[object, Finding] = {}

    def allowed(self, plans: Iterator[Plan]) -> list[Plan]:
        without = self._options.without
        return [plan for plan in plans if not any(faults.is_of(plan[0].name, each) for each in without)]

    def judged(self, run: Run) -> Run:
        repeats = self.report.repeats
        repeats += (
            each for each in _outside_writes(run) - self._usual if each in self._usual and each not in repeats
        )
        if wrongs := self._judge.wrongs(run):
            self._note(run, wrongs)
        self.report.orders = list(self._judge.orders)
        return run

    def _note(self, run: Run, wrongs: list[str]) -> None:
        """Of the runs that go wrong in the same places, the shortest is kept."""
        finding = Finding(
            replay=faults.spelled(run.plan),
            fault="; then ".join(each.text for each in run.plan),
            place=telling.place_of(run.trace),
            run=[self._scrub(line) for line in telling.lines_of(run.trace)],
            difference=[self._scrub(line) for line in wrongs],
        )
        # The sign, the kind and the field of each line. Names and values may be random.
        named = (line.partition(": ")[0].split() for line in wrongs)
        key = frozenset((*words[:2], *words[3:4]) for words in named)
        if earlier := self._found.get(key):
            finding.runs = earlier.runs = earlier.runs + 1
            if (earlier.replay.count("+"), len(earlier.run)) <= (len(run.plan) - 1, len(finding.run)):
                return
            self.report.findings.remove(earlier)
        self._found[key] = finding
        self.report.findings.append(finding)


def _outside_writes(run: Run) -> collections.Counter[str]:
    return collections.Counter(
        telling.described(each.effect)
        for each in run.trace.effects
        if each.was_made and each.effect.writes and isinstance(each.effect, Http | Call)
    )
