"""The state of every watch and reactor, and what is wrong with it."""

import asyncio
import collections
import enum
import time

import msgspec

from bus.admin.lookup import declarations, title
from bus.model.declarations import Declaration, Watch
from bus.model.messages import Presence, ProcessState
from bus.model.outcomes import Outcome
from bus.model.settings import CoreSettings
from bus.model.stored import WatchReport, WatchState
from bus.model.text import span_of_time
from bus.store import presence, progress
from bus.store.backlog import Backlog, Tally
from bus.store.feeds import feeds_of
from bus.store.streams import Store

_CAUSES_SHOWN = 3


class WatchStatus(msgspec.Struct, kw_only=True):
    id: str
    api_version: str
    kind: str
    namespace: str | None
    labels: str
    fields: str
    state: str
    reason: str
    age: float | None
    published: int
    relists: int
    freezes: int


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


class Status(msgspec.Struct, kw_only=True):
    healthy: bool
    problems: list[str]
    bridges: int
    leader: str | None
    watches: list[WatchStatus]
    reactors: list[ReactorStatus]


class StatusReader:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._backlog = Backlog(store, ())
        self._problems: list[str] = []
        self.may_need_roles: set[str] = set()
        """Those of the last status's problems that can come from RBAC."""

    async def status(self) -> Status:
        store, found = self._store, await declarations(self._store)
        alive, known = await asyncio.gather(presence.ping(store), self._progress(found))
        self._problems = [f"{each.process}: {problem}" for each in alive for problem in each.problems]
        self.may_need_roles = set()
        leader = next((each.process for each in alive if each.state == ProcessState.LEADING), None)
        if not leader:
            self._problems.append(
                "no bridge is leading, so changes do not reach the bus: run `kubereactor bridge`"
            )
        reports = {each.id: each for each in known.watches} if leader else {}
        wanted = sorted({watch for each in found for watch in each.watches}, key=str)
        watches = [self._watch(watch, reports.get(watch.id), bool(leader)) for watch in wanted]
        if leader and (unknown := [watch for watch in wanted if watch.is_beyond_first_release]):
            leading = (await store.control.leader.read()).value
            if leading and leading.fence is None:
                self._problems.append(f"the bridge is too old for the watch of {unknown[0]}: upgrade it")
        reactors = [await self._reactor(each, known.tallies[each.instance], alive) for each in found]
        return Status(
            healthy=not self._problems,
            problems=self._problems,
            bridges=sum(not each.instance for each in alive),
            leader=leader,
            watches=watches,
            reactors=reactors,
        )

    async def _progress(self, found: list[Declaration]) -> progress.Progress:
        told = await progress.ask(self._store)
        if told and all(each.instance in told.tallies for each in found):
            return told
        if found != list(self._backlog.declarations.values()):
            self._backlog = Backlog(self._store, found)
        await self._backlog.catch_up()
        report = (await self._store.control.report.read()).value
        return progress.Progress(self._backlog.tallies(time.time()), report.watches if report else [])

    def _watch(self, watch: Watch, report: WatchReport | None, has_bridge: bool) -> WatchStatus:
        report = report or WatchReport(id=watch.id, watch=watch)
        state = WatchState.WAITING if report.state == WatchState.ABSENT else report.state
        # A kind that is not installed is no fault: few clusters have every kind that a reactor knows.
        if report.state in (WatchState.WAITING, WatchState.FULL):
            self._problems.append(f"the watch of {watch} is {report.state}: {report.reason}")
        if report.state == WatchState.WAITING:
            self.may_need_roles.add(self._problems[-1])
        return WatchStatus(
            id=watch.id,
            api_version=watch.api_version,
            kind=watch.kind,
            namespace=watch.namespace,
            labels=watch.labels,
            fields=watch.fields,
            state=state if has_bridge else "stopped",
            reason=report.reason,
            age=round(max(time.time() - report.contact_at, 0), 1) if report.contact_at else None,
            published=report.published,
            relists=report.relists,
            freezes=report.freezes,
        )

    async def _reactor(self, declaration: Declaration, tally: Tally, alive: list[Presence]) -> ReactorStatus:
        name = title(declaration.name, declaration.dry_run)
        replicas = sum(each.instance == declaration.instance for each in alive)
        is_late = tally.oldest_waiting > self._store.settings.abandoned_after
        if await self._store.control.is_paused(declaration.name):
            state = ReactorState.PAUSED
        elif replicas:
            state = ReactorState.RUNNING
            self._problems += problems_of_running(name, tally, self._store.settings)
        elif declaration.dry_run and any(each.instance == declaration.name for each in alive):
            state = ReactorState.REPLACED
        elif not tally.backlog:
            state = ReactorState.IDLE
        else:
            state = ReactorState.ABANDONED if is_late else ReactorState.STOPPED
            forget = f"kubereactor forget {declaration.name}{' --only-dry-run' * declaration.dry_run}"
            self._problems.append(f"{name} is {state}: {_waiting(tally)}; start it, or run `{forget}`")
        blocked = collections.Counter(tally.blocked)
        if state != ReactorState.REPLACED:
            for (outcome, cause), count in blocked.most_common(_CAUSES_SHOWN):
                self._problems.append(f"{name} has {count} waiting ({outcome}): {cause}")
                if outcome == Outcome.PARKED:
                    self.may_need_roles.add(self._problems[-1])
            if tally.dead_letters:
                self._problems.append(
                    f"{name} has {tally.dead_letters} dead letters: `kubereactor dead list`"
                )
        if tally.oldest_finalizing > self._store.settings.abandoned_after:
            self._problems.append(
                f"{name} has kept {tally.finalizing} deleted objects for up to "
                f"{span_of_time(tally.oldest_finalizing)}: their clean-up has not finished"
            )
        return ReactorStatus(
            name=declaration.name,
            dry_run=declaration.dry_run,
            version=declaration.version,
            state=state,
            replicas=replicas,
            backlog=tally.backlog,
            oldest_waiting=round(tally.oldest_waiting, 1),
            timers=tally.timers,
            blocked=blocked.total(),
            dead_letters=tally.dead_letters,
            finalizing=tally.finalizing,
        )


def problems_of_running(name: str, tally: Tally, settings: CoreSettings) -> list[str]:
    if tally.oldest_waiting > settings.abandoned_after:
        return [f"{name} is behind: {_waiting(tally)}"]
    if tally.late_timers:
        overdue = f"{tally.late_timers} are overdue by up to {span_of_time(tally.latest_timer)}"
        return [f"{name} runs its timers late: {overdue}; lengthen them or add replicas"]
    return []


def _waiting(tally: Tally) -> str:
    return f"{tally.backlog} events have waited up to {span_of_time(tally.oldest_waiting)}"


class Planned(msgspec.Struct):
    reactor: str
    verb: str
    namespace: str | None
    count: int


async def plan(store: Store) -> list[Planned]:
    """Totals the writes that each dry run planned in its last look at each object."""
    totals = collections.Counter[tuple[str, str, str]]()
    for declaration in await declarations(store):
        for feed in feeds_of(store, declaration) if declaration.dry_run else ():
            latest = {
                key: known.record.plan
                async for key, known, _ in feed.records.scan(declaration.instance, feed.route.id)
                if known.record
            }
            totals.update((declaration.name, *write) for writes in latest.values() for write in writes)
    return [
        Planned(name, verb, place or None, count) for (name, verb, place), count in sorted(totals.items())
    ]
