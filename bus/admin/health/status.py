"""The state of every watch and reactor, and what is wrong with it."""

import asyncio
import collections
import enum
import time
from collections.abc import Iterator

import msgspec

from bus.admin.health import schedules
from bus.admin.health.work import WorkReader
from bus.admin.lookup import declarations
from bus.admin.plans import plan as plans
from bus.model import failures, kinds
from bus.model.declarations import Declaration, Watch
from bus.model.messages import Presence, ProcessState
from bus.model.outcomes import Outcome
from bus.model.settings import CoreSettings
from bus.model.stored import WatchReport, WatchState
from bus.model.text import counted, span_of_time, timestamp, title
from bus.rpc import presence, progress
from bus.store.backlog import Tally
from bus.store.streams import Store

_CAUSES_SHOWN = 3


class WatchStatus(msgspec.Struct, kw_only=True):
    id: str
    api_version: str
    kind: str
    namespace: str | None
    labels: str
    fields: str
    annotations: str = ""
    wildcard: str = ""
    """Such as "every kind of apps", if only a wildcard asks for this watch."""
    state: str
    reason: str
    age: float | None
    published: int
    relists: int
    freezes: int

    @property
    def selector(self) -> str:
        annotated = self.annotations and f"annotated {self.annotations}"
        return ",".join(filter(None, (self.labels, self.fields, annotated)))


class ReactorState(enum.StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    REPLACED = "replaced"
    """A dry run whose reactor is now armed."""
    IDLE = "idle"
    """No replica runs, and no work is due."""
    STOPPED = "stopped"
    ABANDONED = "abandoned"
    """Stopped, with work that has been due for long."""


class Mode(enum.StrEnum):
    DRY_RUN = "dry-run"
    APPROVAL = "approval"
    ARMED = "armed"


class ReplicaStatus(msgspec.Struct):
    process: str
    reactor: str
    dry_run: bool
    version: str
    state: ProcessState


class ReactorStatus(msgspec.Struct, kw_only=True):
    name: str
    dry_run: bool
    version: str
    state: ReactorState
    replicas: int
    backlog: int
    oldest_waiting: float
    timers: int
    blocked: int
    dead_letters: int
    finalizing: int
    mode: Mode
    running: int
    longest_running: float
    awaiting_approval: int
    denied: int


class Sort(enum.StrEnum):
    PROCESS = "process"
    BRIDGE = "bridge"
    WATCH = "watch"
    STOPPED = "stopped"
    PAUSED = "paused"
    BEHIND = "behind"
    BLOCKED = "blocked"
    DEAD_LETTERS = "dead_letters"
    FINALIZING = "finalizing"
    APPROVAL = "approval"
    CEILING = "ceiling"
    UNCHECKED = "unchecked"


class Finding(msgspec.Struct):
    sort: Sort
    text: str
    reactor: str | None = None
    dry_run: bool = False
    watch: str | None = None
    """Its id."""
    may_need_roles: bool = False
    """RBAC can be its cause."""


class Status(msgspec.Struct, kw_only=True):
    healthy: bool
    problems: list[str]
    bridges: int
    leader: str | None
    watches: list[WatchStatus]
    reactors: list[ReactorStatus]
    findings: list[Finding]
    """The `problems`, each with what it is about."""
    notes: list[Finding]
    """Worth knowing, but no ill health."""
    replicas: list[ReplicaStatus]
    schedules: list[schedules.ScheduleStatus]


class StatusReader:
    """Asks the leading bridge. Without one it reads the bus itself, and later only what is new."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.work = WorkReader(store)

    async def status(self, reactor: str | None = None, *, with_work: bool = True) -> Status:
        """With a reactor's name, only what concerns that one and its dry run.

        Without `with_work` it is always quick, and counts nothing: all work and dead letters show as zero.
        """
        store, found = self._store, await declarations(self._store, reactor)
        (alive, refusal), known = await asyncio.gather(
            presence.census(store, found), self._progress(found, with_work)
        )
        autoscaled = {name for each in alive for name in each.autoscaled}
        alive = [each for each in alive if not each.declaration or reactor in (None, each.declaration.name)]
        problems = [
            _about(each.declaration, Sort.PROCESS, f"{each.process}: {problem}")
            for each in alive
            for problem in each.problems
        ]
        leader = next((each.process for each in alive if each.state == ProcessState.LEADING), None)
        if not leader:
            text = "no bridge is leading, so changes do not reach the bus: run `kubereactor bridge`"
            problems.append(Finding(Sort.BRIDGE, text))
        reports = {each.id: each for each in known.watches} if leader else {}
        routes = sorted(
            (route for each in found for route in each.routes), key=lambda each: not each.wildcard
        )
        wanted = {route.watch: route.wildcard for route in routes if route.watch}
        watches = [
            _watch(watch, wanted[watch], reports.get(watch.id), bool(leader), problems)
            for watch in sorted(wanted, key=str)
        ]
        reactors, notes, scheduled = [], list[Finding](), []
        if refusal:
            text = (
                "only heartbeats tell what runs, so processes that stand by, and "
                f"the problems that processes report, were not checked: {refusal}"
            )
            notes.append(Finding(Sort.UNCHECKED, text))
        for each in found:
            tally = known.tallies.get(each.instance, Tally())
            reactors.append(await self._reactor(each, tally, alive))
            is_unseen = refusal and not (await store.control.replicas(each.instance).read()).revision
            its_problems = [*_problems_of(each, reactors[-1].state, tally, store.settings)]
            scheduled += (its_schedules := schedules.statuses(each, tally.last_ticks, time.time()))
            if reactors[-1].state == ReactorState.IDLE and its_schedules and each.name not in autoscaled:
                its_problems.append(_will_miss_its_tick(each, min(one.next_tick for one in its_schedules)))
            if each.validates and not (each.dry_run or reactors[-1].replicas):
                its_problems.append(_checks_nothing(each))
            problems += (one for one in its_problems if not (is_unseen and one.sort == Sort.STOPPED))
            problems += await self._ceiling(each)
            problems += _unwatched_finalizers(each, reports)
            notes += _notes_on(each, reactors[-1].state, tally, store.settings)
        return Status(
            healthy=not problems,
            problems=[each.text for each in problems],
            bridges=sum(not each.instance for each in alive),
            leader=leader,
            watches=watches,
            reactors=reactors,
            findings=problems,
            notes=notes,
            schedules=scheduled,
            replicas=[
                ReplicaStatus(each.process, its.name, its.dry_run, its.version, each.state)
                for each in sorted(alive, key=lambda each: each.process)
                if (its := each.declaration)
            ],
        )

    async def _progress(self, found: list[Declaration], with_work: bool) -> progress.Progress:
        told = await progress.ask(self._store) if with_work else None
        if told and all(each.instance in told.tallies for each in found):
            return told
        report = (await self._store.control.report.read()).value
        known = progress.Progress({}, report.watches if report else [])
        if with_work:
            async with self.work.backlog() as backlog:
                known.tallies = backlog.tallies(time.time())
        return known

    async def _ceiling(self, declaration: Declaration) -> list[Finding]:
        name = declaration.name
        if declaration.ceiling is None or not (at := await self._store.control.ceiling_reached_at(name)):
            return []
        text = (
            f"{name} reached its ceiling of {counted(declaration.ceiling, 'destructive write')} an hour at "
            f"{timestamp(at)}, so they wait for approval: `kubereactor plan {name}`, then "
            f"`kubereactor resume {name} --rearm`"
        )
        return [_about(declaration, Sort.CEILING, text)]

    async def _reactor(self, declaration: Declaration, tally: Tally, alive: list[Presence]) -> ReactorStatus:
        replicas = sum(each.instance == declaration.instance for each in alive)
        if await self._store.control.is_paused(declaration.name, declaration.dry_run):
            state = ReactorState.PAUSED
        elif replicas:
            state = ReactorState.RUNNING
        elif declaration.dry_run and any(each.instance == declaration.name for each in alive):
            state = ReactorState.REPLACED
        elif not tally.backlog:
            state = ReactorState.IDLE
        elif tally.oldest_waiting > self._store.settings.abandoned_after:
            state = ReactorState.ABANDONED
        else:
            state = ReactorState.STOPPED
        return ReactorStatus(
            name=declaration.name,
            dry_run=declaration.dry_run,
            version=declaration.version,
            state=state,
            replicas=replicas,
            backlog=tally.backlog,
            oldest_waiting=round(tally.oldest_waiting, 1),
            timers=tally.timers,
            blocked=sum(tally.blocked.values()),
            dead_letters=tally.dead_letters,
            finalizing=tally.finalizing,
            mode=_mode(declaration),
            running=tally.running,
            longest_running=round(tally.longest_running, 1),
            awaiting_approval=tally.awaiting_approval,
            denied=tally.denied,
        )


def _mode(declaration: Declaration) -> Mode:
    if declaration.dry_run:
        return Mode.DRY_RUN
    return Mode.APPROVAL if declaration.requires_approval else Mode.ARMED


def _watch(
    watch: Watch, wildcard: str, report: WatchReport | None, has_bridge: bool, problems: list[Finding]
) -> WatchStatus:
    report = report or WatchReport(id=watch.id, watch=watch)
    state = WatchState.WAITING if report.state == WatchState.ABSENT else report.state
    # A kind that is not installed is no fault: few clusters have every kind that a reactor knows.
    if report.state in (WatchState.WAITING, WatchState.FULL):
        text, is_refused = (
            f"the watch of {watch} is {report.state}: {report.reason}",
            state == WatchState.WAITING,
        )
        problems.append(Finding(Sort.WATCH, text, watch=watch.id, may_need_roles=is_refused))
    return WatchStatus(
        id=watch.id,
        api_version=watch.api_version,
        kind=watch.kind,
        namespace=watch.namespace,
        labels=watch.labels,
        fields=watch.fields,
        annotations=watch.annotations,
        wildcard=wildcard and kinds.described(wildcard, kinds.ANY),
        state=state if has_bridge else "stopped",
        reason=report.reason,
        age=round(max(time.time() - report.contact_at, 0), 1) if report.contact_at else None,
        published=report.published,
        relists=report.relists,
        freezes=report.freezes,
    )


def _unwatched_finalizers(declaration: Declaration, reports: dict[str, WatchReport]) -> Iterator[Finding]:
    for route in (each for each in declaration.routes if each.releases):
        report = reports.get(route.watch.id) if route.watch else None
        if report and report.state == WatchState.WAITING:
            text = (
                f"{declaration.name} cannot look for its former finalizer {route.releases} on {route.watch}, "
                f"so objects may be undeletable: `kubereactor release {declaration.name}` takes it off with "
                "your kubeconfig"
            )
            yield _about(declaration, Sort.FINALIZING, text)


def _about(declaration: Declaration | None, sort: Sort, text: str, may_need_roles: bool = False) -> Finding:
    if not declaration:
        return Finding(sort, text)
    return Finding(sort, text, declaration.name, declaration.dry_run, may_need_roles=may_need_roles)


def _problems_of(
    declaration: Declaration, state: ReactorState, tally: Tally, settings: CoreSettings
) -> Iterator[Finding]:
    name = title(declaration.name, declaration.dry_run)
    if state == ReactorState.RUNNING:
        yield from (
            _about(declaration, Sort.BEHIND, each) for each in problems_of_running(name, tally, settings)
        )
    elif state == ReactorState.PAUSED and tally.oldest_waiting > settings.abandoned_after:
        text = f"{name} is paused: {_waiting(tally)}; run `kubereactor resume {declaration.name}`"
        yield _about(declaration, Sort.PAUSED, text)
    elif state in (ReactorState.STOPPED, ReactorState.ABANDONED):
        yield _stopped(declaration, f"is {state}: {_waiting(tally)}")
    if state != ReactorState.REPLACED:
        yield from _blocked(declaration, tally)
        if tally.dead_letters:
            text = f"{name} has {counted(tally.dead_letters, 'dead letter')}: `kubereactor dead list`"
            yield _about(declaration, Sort.DEAD_LETTERS, text)
    if tally.oldest_finalizing > settings.abandoned_after:
        kept = (
            f"{counted(tally.finalizing, 'deleted object')} for up to {span_of_time(tally.oldest_finalizing)}"
        )
        yield _about(declaration, Sort.FINALIZING, f"{name} has kept {kept}: the clean-up has not finished")


def _will_miss_its_tick(declaration: Declaration, tick: str) -> Finding:
    return _stopped(declaration, f"has no replica and no autoscaler, so it will miss its tick at {tick}")


def _checks_nothing(declaration: Declaration) -> Finding:
    text = (
        f"{declaration.name} has no replica to check {', '.join(declaration.validates)} at admission, so the "
        "API server refuses the kinds that it defines and lets others through; start it"
    )
    return _about(declaration, Sort.STOPPED, text)


def _stopped(declaration: Declaration, what: str) -> Finding:
    name = title(declaration.name, declaration.dry_run)
    forget = f"kubereactor forget {declaration.name}{' --only-dry-run' * declaration.dry_run}"
    return _about(declaration, Sort.STOPPED, f"{name} {what}; start it, or run `{forget}`")


def _blocked(declaration: Declaration, tally: Tally) -> Iterator[Finding]:
    name, counts = title(declaration.name, declaration.dry_run), collections.Counter[tuple[str, str]]()
    examples: dict[tuple[str, str], str] = {}
    # The tally keeps an object apart if its name happens to be a word of the common cause.
    for (outcome, cause), count in tally.blocked.items():
        counts[outcome, examples.setdefault((outcome, failures.pattern(cause)), cause)] += count
    shown = counts.most_common(_CAUSES_SHOWN)
    for (outcome, cause), count in shown:
        text = f"{name} has {count} waiting ({outcome}): {cause}"
        yield _about(declaration, Sort.BLOCKED, text, may_need_roles=outcome == Outcome.PARKED)
    if rest := counts.total() - sum(count for _, count in shown):
        text = f"{name} has {rest} more waiting for other causes: `kubereactor work --state blocked`"
        yield _about(declaration, Sort.BLOCKED, text)


def _notes_on(
    declaration: Declaration, state: ReactorState, tally: Tally, settings: CoreSettings
) -> Iterator[Finding]:
    name = title(declaration.name, declaration.dry_run)
    if state == ReactorState.PAUSED and tally.oldest_waiting <= settings.abandoned_after:
        yield _about(
            declaration, Sort.PAUSED, f"{name} is paused" + f": {_waiting(tally)}" * bool(tally.backlog)
        )
    if tally.awaiting_approval:
        waiting = counted(tally.awaiting_approval, "waits", "wait")
        text = f"{name}: {waiting} for approval: `kubereactor plan {declaration.name}`"
        yield _about(declaration, Sort.APPROVAL, text)
    if tally.finalizing:
        waiting = counted(tally.finalizing, "deleted object waits", "deleted objects wait")
        yield _about(declaration, Sort.FINALIZING, f"{name}: {waiting} for its finalizer")


def problems_of_running(name: str, tally: Tally, settings: CoreSettings) -> list[str]:
    if tally.oldest_waiting > settings.abandoned_after:
        return [f"{name} is behind: {_waiting(tally)}"]
    if tally.late_timers:
        overdue = (
            f"{counted(tally.late_timers, 'is', 'are')} overdue by up to {span_of_time(tally.latest_timer)}"
        )
        return [f"{name} runs its timers late: {overdue}; lengthen them or add replicas"]
    return []


def _waiting(tally: Tally) -> str:
    events = counted(tally.backlog, "event has", "events have")
    return f"{events} waited up to {span_of_time(tally.oldest_waiting)}"


class Planned(msgspec.Struct):
    reactor: str
    verb: str
    namespace: str | None
    count: int


async def plan(store: Store, reactor: str | None) -> list[Planned]:
    """Totals the writes that each dry run planned in its last run on each object."""
    totals = collections.Counter[tuple[str, str, str]]()
    for declaration in await declarations(store, reactor):
        if declaration.dry_run:
            async for _, write, _ in plans.entries_of_instance(store, declaration):
                totals[write.reactor, write.verb, write.namespace or ""] += 1
    return [
        Planned(name, verb, place or None, count) for (name, verb, place), count in sorted(totals.items())
    ]
