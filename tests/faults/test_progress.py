"""What `status` and the bridge's bookkeeping cost when there is much to report."""

import asyncio
import time
from unittest import mock

from bus.admin.health.status import StatusReader
from bus.bridge.reporter import Reporter
from bus.model.declarations import Declaration, Registration, Route, Watch
from bus.model.keys import RecordKey
from bus.model.messages import ProcessState
from bus.model.stored import Record, Wake, WatchReport, WatchState
from bus.process.clock import Clock
from bus.process.tasks import end_all
from bus.rpc import presence
from bus.sandbox import NatsServer
from bus.store.backlog import Backlog
from tests.faults.test_nothing_returns import on_store

ROUTE = Route("look", Watch("v1", "Pod"))


def declared(*routes):
    return Declaration(name="r", version="1", dry_run=False, routes=routes, access=(), bridge_access=())


async def record(store, name, **fields):
    key = RecordKey("r", ROUTE.id, name)
    await store.records.write(
        key, Record(format=1, version="1", **fields), (await store.records.read(key))[1]
    )
    return key


def test_status_asks_the_bridge_is_current_and_fits_thousands_of_watches(tmp_path, monkeypatch):
    watches = [Watch("v1", f"Kind{kind}", f"team-{n}") for kind in range(9) for n in range(500)]
    reports = {each.id: WatchReport(id=each.id, watch=each, state=WatchState.WATCHING) for each in watches}
    reports[watches[-1].id].state = WatchState.WAITING
    declaration = declared(ROUTE, *(Route("look", each) for each in watches))

    async def scenario(store):
        await store.control.registration("r").write(
            Registration(declaration=declaration, installed_at=1, seen_at=1)
        )
        tasks = [
            asyncio.create_task(Reporter(store, reports, lambda _: None, Clock(), "bridge").run()),
            asyncio.create_task(presence.answer_pings(store, "bridge", None, lambda: ProcessState.LEADING)),
            asyncio.create_task(
                presence.answer_pings(store, "one", declaration, lambda: ProcessState.WORKING)
            ),
        ]
        reader = StatusReader(store)
        await record(store, "timer", due=time.time() + 3600, outcome="again")
        assert (await reader.status()).reactors[0].timers == 1
        await record(store, "refused", due=time.time() + 3600, outcome="parked", explanation="no")
        with mock.patch(
            "bus.admin.health.work.WorkReader.backlog", side_effect=AssertionError("it read the bus itself")
        ):
            told = await reader.status()
        assert (told.reactors[0].replicas, told.reactors[0].blocked) == (1, 1)
        assert sum(each.state == "watching" for each in told.watches) == 4499
        assert [each.id for each in (await store.control.report.read()).value.watches] == [watches[-1].id]
        await end_all(tasks[:1])
        assert (await reader.status()).reactors == told.reactors
        await end_all(tasks)

    with NatsServer(tmp_path, "max_payload: 500000") as server:
        monkeypatch.setenv("NATS_URL", server.url)
        on_store(scenario)


def test_an_answer_to_a_ping_fits_whatever_is_declared(server):
    huge = declared(*(Route("look", Watch("v1", "Pod", f"{n:060}")) for n in range(10_000)))

    async def scenario(store):
        task = asyncio.create_task(presence.answer_pings(store, "one", huge, lambda: ProcessState.WORKING))
        await asyncio.sleep(0)
        assert [each.declaration.routes for each in await presence.ping(store)] == [(ROUTE,)]
        await end_all([task])

    on_store(scenario)


def test_an_idle_round_reads_no_waiting_wake_and_looks_at_no_distant_timer(server):
    async def scenario(store):
        backlog, now = Backlog(store, [declared(ROUTE)]), time.time()
        for n in range(200):
            key = await record(store, f"w{n}", due=now + 3600 + n, outcome="again")
            if n < 50:
                await store.inbox.put(key, Wake())
        await backlog.catch_up()
        tally = backlog.tallies(now)["r"]
        assert (tally.timers, tally.backlog, len(backlog._unfinished)) == (150, 50, 0)
        with mock.patch.object(store.connection, "send", wraps=store.connection.send) as send:
            await backlog.catch_up()
        assert send.call_count < 10
        tally = backlog.tallies(now + 3699.5)["r"]
        assert (tally.timers, tally.backlog, tally.late_timers) == (100, 100, 94)

    on_store(scenario)
