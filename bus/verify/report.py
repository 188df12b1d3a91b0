"""What `verify` found, as data and as a bug report."""

import dataclasses
from collections.abc import Callable, Iterator

from bus.model.text import counted

_FINDINGS_SHOWN, _LONGEST_RUN, _LONGEST_DIFF = 3, 60, 20


@dataclasses.dataclass
class Finding:
    replay: str
    fault: str
    place: str
    run: list[str]
    difference: list[str]
    """From the undisturbed end (-) to this one (+)."""
    runs: int = 1
    """How many went wrong in this way."""


@dataclasses.dataclass
class Report:
    reactor: str
    played: int = 0
    possible: int = 0
    pairs: int = 0
    possible_pairs: int = 0
    findings: list[Finding] = dataclasses.field(default_factory=list)
    repeats: list[str] = dataclasses.field(default_factory=list)
    """The outside writes that some fault makes happen more often."""
    failing: list[str] = dataclasses.field(default_factory=list)
    """The work that ends dead or failing even with no fault."""
    orders: list[str] = dataclasses.field(default_factory=list)
    """Pairs of steps that may be handled in either order, with another end for each."""
    uncounted: list[str] = dataclasses.field(default_factory=list)
    """What has another size in each undisturbed run, and so cannot be compared."""

    def text(self, replay_line: Callable[[str], str], title: str = "") -> str:
        return "\n".join(self._lines(replay_line, title or self.reactor))

    def _lines(self, replay_line: Callable[[str], str], title: str) -> Iterator[str]:
        total, wrong = self.played + self.pairs, sum(each.runs for each in self.findings)
        runs = counted(total, "run with a fault", "runs with faults")
        yield f"{title}: {wrong} of {runs} ended wrongly" if wrong else f"{title}: {runs} ended well"
        if self.played < self.possible:
            yield f"That covers {self.played} of {self.possible} single faults. Raise the budget for all."
        if self.possible_pairs:
            yield f"That covers {self.pairs} of {self.possible_pairs} pairs of faults."
        if self.repeats:
            yield f"These can happen more than once: {', '.join(self.repeats)}"
        yield from (f"The end depends on which is handled first of {each}" for each in self.orders)
        if self.uncounted:
            yield f"Not compared, since its size varies even with no fault: {', '.join(self.uncounted)}"
        yield from (f"Even with no fault, {each}" for each in self.failing)
        for finding in self.findings[:_FINDINGS_SHOWN]:
            yield from ("", f"{finding.place}: it goes wrong in this run", "")
            yield from (f"  {line}" for line in _around_faults(finding.run))
            yield from ("", "  The end, without the fault (-) and with it (+):")
            yield from (f"  {line}" for line in finding.difference[:_LONGEST_DIFF])
            if (more := len(finding.difference) - _LONGEST_DIFF) > 0:
                yield f"  ... and {more} more"
            yield from ("", f"  Replay it: {replay_line(finding.replay)}")
        if rest := self.findings[_FINDINGS_SHOWN:]:
            yield from ("", f"Other ends come of: {', '.join(each.replay for each in rest[:_LONGEST_DIFF])}")


def _around_faults(run: list[str]) -> list[str]:
    if len(run) <= _LONGEST_RUN:
        return run
    start = max(next((i for i, line in enumerate(run) if line.startswith(">>")), 0) - _LONGEST_RUN // 3, 0)
    before, after = start, len(run) - start - _LONGEST_RUN
    return [
        *[f"... {before} earlier lines"] * (before > 0),
        *run[start : start + _LONGEST_RUN],
        *[f"... {after} more lines"] * (after > 0),
    ]
