"""Medians, spread and ratios: as a table, as JSON and as a chart."""

import operator
import statistics
from typing import Any

from benchmarks.arena import BARE, CONTENDERS, DURABLE, FIRE_AND_FORGET, LIMITS, OURS
from bus.cli.output import say, say_table

Samples = dict[str, dict[str, list[float]]]
"""By figure and contender."""

_WRITER, _CALLS = "status writer: objects a second", "status writer: API calls for each object"
_WRITER_CPU = "status writer: CPU for each object, with the cluster (ms)"
_CREATION, _REPAIR = "website: API calls for a creation", "website: API calls for a repair"
_CAPACITY = "capacity of 1 (changes a second)"
_ALL, _CPU = "start until all are handled (s)", "CPU per event (ms)"
_DELAY, _FIRST = "write to handler, median (ms)", "start until the first event (s)"
_MEMORY = "memory, largest Python process (MB)"
_IDLE_POD, _BUSY_POD = "memory of one pod, idle (MB)", "memory of one pod, with objects (MB)"
_ORDER = (*CONTENDERS, *LIMITS)
_COMPARISONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge}
# What is checked: our figure, what it is divided by, and the bound.
_TARGETS: list[tuple[str, tuple[str, str] | None, str, float]] = [
    (_WRITER, (_WRITER, BARE), ">=", 0.7),
    (_WRITER_CPU, (_WRITER_CPU, BARE), "<=", 1.6),
    (_CALLS, None, "<", 1.05),
    ("status writer: NATS writes for each object", None, "<", 5.1),
    ("status writer, 2 ms for a sync: objects a second", (_WRITER, DURABLE), ">=", 1.5),
    (_CREATION, (_CREATION, DURABLE), "<", 1),
    (_REPAIR, (_REPAIR, DURABLE), "<", 1),
    (_ALL, (_ALL, DURABLE), "<=", 1 / 10),
    (_ALL, (_ALL, FIRE_AND_FORGET), "<", 1),
    (_CPU, (_CPU, DURABLE), "<=", 0.15),
    (_DELAY, (_DELAY, DURABLE), "<=", 1.25),
    (_MEMORY, None, "<=", 100),
    (_IDLE_POD, (_IDLE_POD, DURABLE), "<", 1.5),
    (_BUSY_POD, (_BUSY_POD, DURABLE), "<", 1),
    (_FIRST, (_FIRST, DURABLE), "<=", 0.9),
    ("time per object, many (ms)", ("time per object, few (ms)", OURS), "<=", 1.3),
    ("memory with many, bridge (MB)", None, "<=", 100),
    ("memory with many, reactor (MB)", None, "<=", 100),
    ("events published by a bridge restart", None, "<=", 0),
    ("handler calls after a bridge restart", None, "<=", 0),
    ("events a second, 3 x 8 handlers", ("events a second, 1 x 8 handlers", OURS), ">=", 2.7),
    ("idle with timers, reactor (% of a core)", None, "<", 1),
    ("idle with timers, bridge (% of a core)", None, "<", 1),
    ("status with timers (s)", None, "<=", 2),
    ("validation: API calls for valid jobs", None, "<=", 0),
    ("admission: added to a write, median (ms)", None, "<", 10),
    ("verify: the Website example (s)", None, "<", 2),
    ("followed Secret: memory of the replica (MiB)", None, "<=", 120),
    ("objects of 1 MB: memory of the replica (MiB)", None, "<=", 250),
    ("stopped reactors: memory of the bridge (MiB)", None, "<=", 150),
    ("stopped reactors: memory of work (MiB)", None, "<=", 150),
    ("stopped reactors: idle bridge (% of a core)", None, "<", 3),
    ("restarts: memory of the replica (MiB)", None, "<=", 120),
    ("restarts: a fresh edit after the bridge's (s)", None, "<=", 5),
    ("restarts: a fresh edit after that of NATS (s)", None, "<=", 5),
]


def summary(samples: Samples) -> dict[str, Any]:
    figures = {
        name: {
            contender: {
                "median": statistics.median(runs),
                "min": min(runs),
                "max": max(runs),
                "runs": len(runs),
            }
            for contender, runs in by_contender.items()
        }
        for name, by_contender in samples.items()
    }
    targets = []
    for name, base, sign, bound in _TARGETS:
        if OURS in figures.get(name, ()) and (not base or base[1] in figures.get(base[0], ())):
            value = figures[name][OURS]["median"] / (figures[base[0]][base[1]]["median"] if base else 1)
            relative_to = base and (base[1] if base[0] == name else base[0])
            target = {
                "figure": name,
                "relative_to": relative_to,
                "value": value,
                "bound": f"{sign} {bound:.3g}",
            }
            targets.append(target | {"met": _COMPARISONS[sign](value, bound)})
    return {"figures": figures, "targets": targets}


def say_summary(result: dict[str, Any]) -> None:
    def cell(runs: dict[str, float] | None) -> str:
        if not runs:
            return ""
        return ("{median:.3g}" + (" ({min:.3g} to {max:.3g})" if runs["runs"] > 1 else "")).format_map(runs)

    figures = result["figures"]
    contenders = [who for who in _ORDER if any(who in each for each in figures.values())]
    rows = ([name, *(cell(each.get(who)) for who in contenders)] for name, each in figures.items())
    say_table(("median (least to most)", *contenders), rows)
    for note in result["notes"]:
        say(note)
    say()
    say_table(
        ("target", "divided by", "value", "bound", ""),
        (
            (
                t["figure"],
                t["relative_to"] or "",
                f"{t['value']:.3g}",
                t["bound"],
                "met" if t["met"] else "MISSED",
            )
            for t in result["targets"]
        ),
    )


def chart(result: dict[str, Any]) -> str:
    """An SVG with one group of bars for each of the main figures that was measured."""
    parts, y = [], 8
    for name in (_WRITER, _WRITER_CPU, _CALLS, _CAPACITY, _ALL, _CPU, _DELAY, _MEMORY, _FIRST):
        if name not in result["figures"]:
            continue
        medians = {who: runs["median"] for who, runs in result["figures"][name].items()}
        parts.append(f'<text x="12" y="{y + 16}" font-weight="bold">{name}</text>')
        for who in sorted(medians, key=_ORDER.index):
            y += 22
            width, colour = (
                400 * medians[who] / (max(medians.values()) or 1),
                "#1f6feb" if who == OURS else "#9aa4af",
            )
            parts += [
                f'<text x="12" y="{y + 16}">{who}</text>',
                f'<rect x="160" y="{y + 3}" width="{width:.0f}" height="17" fill="{colour}"/>',
                f'<text x="{166 + width:.0f}" y="{y + 16}">{medians[who]:.3g}</text>',
            ]
        y += 34
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="620" height="{y}" style="font: 13px sans-serif">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
