"""The leader's bookkeeping: progress, gauges, its report on the bus, and the turns of the sweep."""

import asyncio
from collections.abc import Callable

import msgspec

from bus.bridge.cleanup import Cleanup
from bus.bridge.gauges import Gauges
from bus.model.declarations import Registration
from bus.model.errors import ApiError
from bus.model.stored import BridgeReport, WatchReport, WatchState
from bus.process import health
from bus.process.clock import Clock
from bus.process.tasks import first_to_end
from bus.rpc import progress
from bus.store.backlog import Backlog
from bus.store.streams import Store
from bus.telemetry.log import log

_BEATS_PER_ROUND = 5
_MOST_WATCHES_STORED = 100


class Reporter:
    def __init__(
        self,
        store: Store,
        reports: dict[str, WatchReport],
        found_on_bus: Callable[[set[str]], None],
        clock: Clock,
        process: str,
    ) -> None:
        self._store, self._reports, self._found_on_bus = store, reports, found_on_bus
        self._settings = store.settings
        self._due: dict[str, int] = {}
        self._last_record: int = 0
        self._backlog = Backlog(store, ())
        self._built_for: object = None
        self._reading = asyncio.Lock()
        self._clock, self._process, self._cleanup = clock, process, Cleanup(store, clock)
        self._gauges = Gauges(store, reports, clock)

    async def run(self) -> None:
        try:
            await self._gauges.take_over()
            await first_to_end(
                self._keep_reporting(),
                self._keep_house(),
                progress.answer(self._store, self._progress),
                self._gauges.keep_showing(),
            )
        finally:
            health.retire("sweep")
            self._gauges.end()

    async def _keep_reporting(self) -> None:
        reported, reported_at = None, 0.0
        while True:
            watches = self._watches_to_store()
            news = ([(each.id, each.state, each.reason, each.relists) for each in watches], self._due)
            if news != reported or self._clock.monotonic() - reported_at > self._settings.lease:
                report = BridgeReport(
                    at=self._clock.now(), leader=self._process, watches=watches, due=self._due
                )
                while (
                    report.watches and len(msgspec.json.encode(report)) > self._store.connection.largest_body
                ):
                    report.watches = report.watches[: len(report.watches) // 2]
                await self._store.control.report.write(report)
                reported, reported_at = news, self._clock.monotonic()
            await asyncio.sleep(self._settings.heartbeat / 2)

    def _watches_to_store(self) -> list[WatchReport]:
        watches = list(self._reports.values())
        if len(watches) <= _MOST_WATCHES_STORED:
            return watches
        usual = (WatchState.WATCHING, WatchState.ABSENT)
        troubled = [each for each in watches if each.state not in usual]
        stored = {each.id: each for each in troubled[:_MOST_WATCHES_STORED]}
        # The next leader needs their `current_at`, to tell which ticks concern an object that it finds.
        for declaration in self._backlog.declarations.values():
            for route in declaration.routes:
                if route.schedule and route.watch and (report := self._reports.get(route.watch.id)):
                    stored[report.id] = report
        return list(stored.values())

    async def _progress(self) -> progress.Progress:
        backlog, _ = await self._catch_up()
        return progress.Progress(backlog.tallies(self._clock.now()), list(self._reports.values()))

    async def _keep_house(self) -> None:
        is_failing = False
        while True:
            health.beat("sweep", next_within=3600)
            await asyncio.sleep(_BEATS_PER_ROUND * self._settings.heartbeat)
            try:
                await self._round()
                is_failing = False
            except ApiError as error:
                if not is_failing:
                    log.warning("cannot measure or sweep the bus; trying again", cause=str(error))
                is_failing = True

    async def _catch_up(self) -> tuple[Backlog, dict[str, Registration]]:
        async with self._reading:
            await self._store.ready()
            registrations = await self._store.control.registrations()
            # A reactor that was forgotten and started again has a new time, and no records.
            installed = {name: (each.declaration, each.installed_at) for name, each in registrations.items()}
            if await self._records_were_lost() or installed != self._built_for:
                self._backlog = Backlog(self._store, [each.declaration for each in registrations.values()])
                self._built_for = installed
            await self._backlog.catch_up()
            return self._backlog, registrations

    async def _round(self) -> None:
        if await self._cleanup.sweep_thoroughly_if_due():
            self._built_for = None
        backlog, registrations = await self._catch_up()
        self._found_on_bus(backlog.watch_ids)
        backlog.watch_ids.clear()
        tallies = backlog.tallies(self._clock.now())
        # Of a reactor and its dry run, the one that ran last is the one that is deployed.
        by_age = sorted(registrations.values(), key=lambda each: (not each.is_guest, each.seen_at))
        self._due = {each.declaration.name: tallies[each.declaration.instance].backlog for each in by_age}
        self._gauges.note(backlog.declarations.values(), tallies)
        await self._cleanup.sweep_if_due(backlog, registrations)

    async def _records_were_lost(self) -> bool:
        before, self._last_record = self._last_record, await self._store.records.last_sequence()
        return bool(self._last_record < before)
