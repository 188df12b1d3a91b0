"""Lays out the overview's diagram: sources, reactors and outcomes in three columns."""

import dataclasses
from typing import NamedTuple

from bus.admin.health.status import ReactorStatus, Sort, Status
from bus.admin.spellings import Kind
from bus.console import charts
from bus.console.addresses import url
from bus.console.sampler import Sample, Sampler
from bus.model.declarations import Route
from bus.model.keys import instance_name
from bus.model.text import counted

WIDTH = 1100
_TOP, _GAP, _WIDEST_GAP = 30, 10, 44
_MOST_SOURCES = 10
_ACTIVE_FOR = 15.0


class _Column(NamedTuple):
    x: int
    width: int
    height: int


_SOURCES, _REACTORS, _OUTCOMES = _Column(1, 180, 46), _Column(261, 578, 82), _Column(919, 180, 46)


@dataclasses.dataclass
class Box:
    column: _Column
    label: str
    detail: str
    href: str
    tone: str = "plain"
    y: float = 0


class Edge(NamedTuple):
    start: Box
    end: Box
    tone: str
    is_active: bool

    @property
    def path(self) -> str:
        left, right = self.start.column, self.end.column
        x1, y1 = left.x + left.width, self.start.y + left.height / 2
        x2, y2 = right.x, self.end.y + right.height / 2
        middle = (x1 + x2) / 2
        return f"M{x1} {y1:.0f}C{middle} {y1:.0f} {middle} {y2:.0f} {x2} {y2:.0f}"


class ReactorBox(NamedTuple):
    node: Box
    status: ReactorStatus
    charts: list[charts.Chart]


class Flow(NamedTuple):
    width: int
    height: float
    sources: list[Box]
    reactors: list[ReactorBox]
    outcomes: list[Box]
    edges: list[Edge]


def flow_of(sample: Sample, sampler: Sampler, now: float) -> Flow:
    status, span = sample.status, charts.span_of(sampler, now)
    unwell = {instance_name(each.reactor, each.dry_run) for each in status.findings if each.reactor}
    reactors = {}
    for each in status.reactors:
        instance = instance_name(each.name, each.dry_run)
        tone = "bad" if instance in unwell else "plain"
        node = Box(_REACTORS, each.name, "", url("/reactors", each.name), tone)
        points = sampler.history.get(instance, ())
        reactors[instance] = ReactorBox(node, each, charts.charts_of(points, each.backlog, now, span))
    sources, inward = _sources(sample, sampler, reactors, now)
    outcomes, outward = _outcomes(sampler, reactors, now)
    columns = [sources, [each.node for each in reactors.values()], outcomes]
    height = max(sum(node.column.height + _GAP for node in column) for column in columns) - _GAP
    for column in filter(None, columns):
        _spread(column, height)
    edges = sorted(inward + outward, key=lambda edge: edge.is_active)
    return Flow(WIDTH, _TOP + height + _GAP, sources, list(reactors.values()), outcomes, edges)


def _spread(column: list[Box], height: int) -> None:
    """Over as much of the height as it can fill, which keeps the edges flat."""
    each, gaps = column[0].column.height, len(column) - 1
    step = each + min((height - each * len(column)) // max(gaps, 1), _WIDEST_GAP)
    for number, node in enumerate(column):
        node.y = _TOP + (height - each - step * gaps) // 2 + number * step


def _sources(
    sample: Sample, sampler: Sampler, reactors: dict[str, ReactorBox], now: float
) -> tuple[list[Box], list[Edge]]:
    """All the watches of a kind are one source. Beyond the first few, all sources are one."""
    takers: dict[tuple[str, str], list[tuple[str, Route]]] = {}
    for each in (each for each in sample.declarations if each.instance in reactors):
        for route in each.routes:
            takers.setdefault(route.source.label, []).append((each.instance, route))
    nodes = {name: _source(name, routes, sample.status) for name, routes in takers.items()}
    # Those in trouble keep a node of their own, and kinds that are not installed are the first to lose it.
    ranked = sorted(nodes, key=lambda name: ("bad", "good", "plain", "absent").index(nodes[name].tone))
    if len(rest := ranked[_MOST_SOURCES - 1 :]) > 1:
        more = Box(_SOURCES, f"{len(rest)} more", "sources", "#watches")
        nodes = {name: node for name, node in nodes.items() if name not in rest} | dict.fromkeys(rest, more)
    edges: dict[tuple[int, str], Edge] = {}
    for name, node in nodes.items():
        for instance, route in takers[name]:
            is_active = now - sampler.last_attempts.get((instance, route.id), 0) < _ACTIVE_FOR
            if is_active or (id(node), instance) not in edges:
                edges[id(node), instance] = Edge(node, reactors[instance].node, "info", is_active)
    return list({id(node): node for node in nodes.values()}.values()), list(edges.values())


def _source(name: tuple[str, str], routes: list[tuple[str, Route]], status: Status) -> Box:
    ids = {watch.id for _, route in routes if (watch := route.source.changes_of)}
    if not (watches := [each for each in status.watches if each.id in ids]):
        reactor = next(
            each for each in status.reactors if instance_name(each.name, each.dry_run) == routes[0][0]
        )
        return Box(_SOURCES, *name, url("/reactors", reactor.name))
    troubled = {each.watch for each in status.findings if each.sort == Sort.WATCH}
    if unwell := next((each for each in watches if each.id in troubled or each.state == "stopped"), None):
        return Box(_SOURCES, name[0], unwell.state, "#watches", "bad")
    if all(each.state == "waiting" for each in watches):
        return Box(_SOURCES, name[0], "not installed", "#watches", "absent")
    events = counted(sum(each.published for each in watches), "event")
    return Box(_SOURCES, name[0], events, url("/objects", kind=Kind(name[1], name[0]).spelling), "good")


def _outcomes(sampler: Sampler, reactors: dict[str, ReactorBox], now: float) -> tuple[list[Box], list[Edge]]:
    nodes, edges = list[Box](), list[Edge]()
    recent = {each: charts.last_minute(sampler.history.get(each, ()), now).ended for each in reactors}

    def add(label: str, unit: str, href: str, tone: str, counts: dict[str, int], *, flows: bool) -> None:
        total = sum(counts.values())
        nodes.append(node := Box(_OUTCOMES, label, f"{total:,} {unit}", href, tone if total else "plain"))
        edges.extend(Edge(reactors[each].node, node, tone, flows) for each, count in counts.items() if count)

    def standing(field: str) -> dict[str, int]:
        return {instance: getattr(each.status, field) for instance, each in reactors.items()}

    def blocked_work() -> str:
        names = {reactors[each].status.name for each, count in blocked.items() if count}
        return url("/reactors", *names, state="blocked") + "#work" if len(names) == 1 else url("/reactors")

    succeeded = {instance: each.succeeded for instance, each in recent.items()}
    failed, blocked = {instance: each.failed for instance, each in recent.items()}, standing("blocked")
    add("Succeeded", "in the last minute", url("/activity"), "good", succeeded, flows=True)
    add("Failed", "in the last minute", url("/failures"), "warn", failed, flows=True)
    add("Blocked", "now", blocked_work(), "bad", blocked, flows=False)
    add(
        "Need approval",
        "now",
        url("/plan", state="waiting"),
        "warn",
        standing("awaiting_approval"),
        flows=False,
    )
    add("Dead letters", "now", url("/dead"), "bad", standing("dead_letters"), flows=False)
    return nodes, edges
