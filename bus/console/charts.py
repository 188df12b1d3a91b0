"""The small charts of a reactor: its rate, backlog and handler time."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bus.admin.health.rates import AttemptCounts
from bus.console.sampler import HISTORY, Point, Sampler

_STEPS, _MOST_STEPS = (4, 10, 30), 35
"""Seconds. They are fixed, so that a line keeps its shape as it moves."""
_WIDTH, _HEIGHT = 100, 30
_RECENT = 60


class Chart(NamedTuple):
    name: str
    label: str
    figure: str
    peak: str
    line: str
    """An SVG path in a box of 100 by 30."""
    area: str


@dataclasses.dataclass
class Total:
    seconds: float = 0
    ended: AttemptCounts = dataclasses.field(default_factory=AttemptCounts)
    backlog: int = 0

    @classmethod
    def of(cls, points: Sequence[Point]) -> "Total":
        total = cls()
        for point in points:
            total.seconds += point.at - point.since
            total.ended.add(point.ended)
            total.backlog = max(total.backlog, point.backlog)
        return total

    def rate(self) -> float | None:
        return self.ended.attempts / self.seconds if self.seconds > 0 else None

    def handler_time(self) -> float | None:
        return self.ended.took / self.ended.attempts if self.ended.attempts else None


def span_of(sampler: Sampler, now: float) -> int:
    """The seconds that all charts cover. It grows while the console runs."""
    known = now - min((points[0].at for points in sampler.history.values() if points), default=now)
    return min(max(round(known), _RECENT), HISTORY)


def last_minute(points: Sequence[Point], now: float) -> Total:
    return Total.of([point for point in points if point.at > now - _RECENT])


def charts_of(points: Sequence[Point], backlog: int, now: float, span: int) -> list[Chart]:
    """A line breaks where the console has no samples."""
    step = next((each for each in _STEPS if span / each <= _MOST_STEPS), _STEPS[-1])
    runs: list[list[Point]] = []
    for point in (each for each in points if each.at > now - span):
        if not runs or runs[-1][-1].at != point.since:
            runs.append([])
        runs[-1].append(point)
    stretches = [
        [
            ((group[-1].at - now + span) / span * _WIDTH, Total.of(group))
            for group in (list(each) for _, each in itertools.groupby(run, lambda point: point.at // step))
        ]
        for run in runs
    ]

    def chart(
        name: str,
        label: str,
        figure: float | None,
        measure: Callable[[Total], float | None],
        shown: Callable[[float], str],
    ) -> Chart:
        lines = [[(x, y) for x, total in each if (y := measure(total)) is not None] for each in stretches]
        peak = max((y for line in lines for _, y in line), default=None)
        drawn, area = "", ""
        for line in filter(None, lines):
            path = "L".join(f"{x:.1f} {_HEIGHT - 1 - y / (peak or 1) * (_HEIGHT - 3):.1f}" for x, y in line)
            # A line of no length is drawn as a dot.
            drawn += f"M{path}h0"
            area += f"M{line[0][0]:.1f} {_HEIGHT}L{path}V{_HEIGHT}z"
        texts = ("-" if each is None else shown(each) for each in (figure, peak))
        return Chart(name, label, next(texts), next(texts), drawn, area)

    recent = last_minute(points, now)
    return [
        chart("rate", "Attempts", recent.rate(), Total.rate, rate_text),
        chart("backlog", "Backlog", backlog, lambda total: total.backlog, "{:,.0f}".format),
        chart("time", "Handler time", recent.handler_time(), Total.handler_time, _duration_text),
    ]


def rate_text(per_second: float) -> str:
    if per_second >= 1:
        return f"{per_second:,.{int(per_second < 10)}f}/s"
    return f"{per_second * 60:.0f}/min"


def _duration_text(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{seconds * 1000:.{int(seconds < 0.01)}f} ms"
