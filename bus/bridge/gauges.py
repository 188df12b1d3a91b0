"""The leader's gauges. They name reactors and watches as `status` does, and pass on to the next leader."""

import asyncio
import collections
import contextlib
from collections.abc import Collection

from bus.kube import measuring
from bus.model import fights
from bus.model.declarations import Declaration
from bus.model.errors import ApiError
from bus.model.outcomes import WAITS
from bus.model.stored import WatchReport, WatchState
from bus.model.text import title
from bus.process.clock import Clock
from bus.rpc import presence
from bus.store.backlog import Tally
from bus.store.streams import Store
from bus.store.tables import Readings
from bus.telemetry import metrics

_OF_A_TALLY = (
    metrics.backlog,
    metrics.oldest_waiting,
    metrics.timers,
    metrics.late_timers,
    metrics.dead_letters,
    metrics.finalizing,
    metrics.oldest_finalizing,
    metrics.awaiting_approval,
    metrics.denied,
)
_HANDED_ON = (
    *_OF_A_TALLY,
    metrics.blocked,
    metrics.fights,
    metrics.replicas,
    metrics.paused,
    metrics.replaced,
    metrics.ceiling_reached,
    metrics.api_up,
    metrics.nats_full,
)
_DOWN = (WatchState.WAITING, WatchState.FULL)
_SERVED = (WatchState.LISTING, WatchState.WATCHING, WatchState.FULL)


class Gauges:
    """For one term of a leader. While metrics are off, it neither reads nor writes anything."""

    def __init__(self, store: Store, reports: dict[str, WatchReport], clock: Clock) -> None:
        self._store, self._reports, self._clock = store, reports, clock
        self._inherited: dict[str, WatchReport] = {}
        self._stored: Readings = {}
        self._latest: list[tuple[Declaration, Tally]] = []
        self._has_news = asyncio.Event()

    async def take_over(self) -> None:
        """Call it before this leader writes its first report."""
        if not metrics.are_on():
            return
        with contextlib.suppress(ApiError):
            report = (await self._store.control.report.read()).value
            self._stored = (await self._store.control.gauges.read()).value or {}
            self._inherited = {each.id: each for each in report.watches} if report else {}
        for gauge in _HANDED_ON:
            gauge.show(self._stored.get(gauge.name, ()))
        self._show_watches(self._inherited.values())
        metrics.measured.show([(0, {})])

    def note(self, declarations: Collection[Declaration], tallies: dict[str, Tally]) -> None:
        if metrics.are_on():
            self._latest = [(each, tallies[each.instance]) for each in declarations]
            self._has_news.set()

    async def keep_showing(self) -> None:
        """Beside the leader's rounds, since it takes a second to count the replicas."""
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            # The leader's own round meets the same outage, and logs it. Readings that are above
            # max_payload are only not handed on.
            with contextlib.suppress(ApiError):
                await self._show()
                readings = {gauge.name: gauge.readings for gauge in _HANDED_ON}
                if readings != self._stored:
                    await self._store.control.gauges.write(readings)
                    self._stored = readings

    def end(self) -> None:
        for gauge in (*_HANDED_ON, metrics.watch_up, metrics.watch_age, metrics.measured):
            gauge.show(())

    async def _show(self) -> None:
        alive, _ = await presence.census(self._store, [declaration for declaration, _ in self._latest])
        running = collections.Counter(each.instance for each in alive)
        readings: Readings = collections.defaultdict(list)
        for declaration, tally in self._latest:
            labels = {"reactor": declaration.instance, "title": title(declaration.name, declaration.dry_run)}
            for name, value in (await self._figures(declaration, tally, running)).items():
                readings[name].append((int(value) if isinstance(value, bool) else value, labels))
            for wait in WAITS:
                count = sum(count for (outcome, _), count in tally.blocked.items() if outcome == wait)
                readings[metrics.blocked.name].append((count, labels | {"outcome": wait.value}))
        readings[metrics.api_up.name] = self._api_up()
        readings[metrics.nats_full.name] = [(int(self._store.reserve.is_short), {})]
        # With no wait in between, so that a scrape sees one moment.
        for gauge in _HANDED_ON:
            gauge.show(readings[gauge.name])
        self._show_watches([self._known_of(each) for each in self._reports.values()])
        metrics.measured.show([(1, {})])

    async def _figures(
        self, declaration: Declaration, tally: Tally, running: collections.Counter[str]
    ) -> dict[str, float]:
        control, name, replicas = self._store.control, declaration.name, running[declaration.instance]
        is_paused = await control.is_paused(name, declaration.dry_run)
        is_at_ceiling = declaration.ceiling is not None and bool(await control.ceiling_reached_at(name))
        return {gauge.name: getattr(tally, gauge.name) for gauge in _OF_A_TALLY} | {
            metrics.replicas.name: replicas,
            metrics.paused.name: is_paused,
            metrics.replaced.name: declaration.dry_run and not (is_paused or replicas) and running[name] > 0,
            metrics.ceiling_reached.name: is_at_ceiling,
            metrics.fights.name: sum(
                count for (outcome, cause), count in tally.blocked.items() if fights.is_fight(outcome, cause)
            ),
        }

    def _known_of(self, report: WatchReport) -> WatchReport:
        """A watch that has had no answer in this term is as the last leader left it."""
        return self._inherited.get(report.id, report) if report.state == WatchState.STARTING else report

    def _api_up(self) -> list[tuple[float, metrics.Labels]]:
        states = {each.state for each in self._reports.values()}
        if states == {WatchState.STARTING}:
            return metrics.api_up.readings or [(1, {})]
        # As long as a watch may take to try again and time out.
        has_failed = measuring.has_failed_within(
            self._store.settings.api_timeout + 2 * self._store.settings.lease
        )
        # A watch that works shows that a failure is of one kind alone, such as an aggregated API.
        is_down = WatchState.WAITING in states and states.isdisjoint(_SERVED) and has_failed
        return [(int(not is_down), {})]

    def _show_watches(self, watches: Collection[WatchReport]) -> None:
        named = [(each, {"watch": each.id, "title": str(each.watch)}) for each in watches]
        metrics.watch_up.show((int(each.state not in _DOWN), labels) for each, labels in named)
        metrics.watch_age.show(
            (self._clock.now() - each.contact_at, labels)
            for each, labels in named
            if each.contact_at and each.state != WatchState.ABSENT
        )
