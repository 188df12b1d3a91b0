"""The readers that only the console uses, on a real NATS, and what it keeps in memory."""

import asyncio
import time

from bus.admin.health.rates import AttemptCounts, RateReader
from bus.admin.journal import activity
from bus.admin.journal.log_writers import LogWriters
from bus.admin.plans import approvals, plan
from bus.admin.plans.plan import PlanFilter, PlanTotals, WriteState
from bus.admin.plans.plan_index import PlanIndex
from bus.console import charts
from bus.console.actions import Action, Actions
from bus.console.addresses import ROOT, handled_url
from bus.console.sampler import Point
from bus.model.stored import Record
from bus.process.tasks import end_all
from tests.console.filling import ROUTE, add_to_journal, for_each, key_of, plan_of, store_of

FILTERS = [
    PlanFilter(),
    PlanFilter(kind="cm", destructive=True),
    PlanFilter(namespace="team-3"),
    *(PlanFilter("big", states=frozenset([state])) for state in WriteState),
]


async def require_agreement(store, index):
    for wanted in FILTERS:
        totals, found = PlanTotals(), await index.find(wanted)
        assert await index.whole(found.writes) == [each async for each in plan.entries(store, wanted, totals)]
        assert found.totals == totals
    return (await index.find(PlanFilter())).writes


def test_the_index_of_plans_agrees_with_the_command_and_reads_only_what_is_new(stack):
    async def check():
        async with store_of(stack.env) as store:
            index, plans = PlanIndex(store), store.plans
            await for_each(range(10), lambda n: plans.write(key_of(n, dry_run=True), plan_of(n), 0))
            await for_each([0, 2], lambda n: plans.write(key_of(n), plan_of(n), 0))
            found = await require_agreement(store, index)
            assert len(found) == 10 and not any(each.entry.diff for each in found)

            await approvals.answer(store, found[:1], approved=True, by="one")
            await approvals.answer(store, found[1:2], approved=False, by="another")
            cleared, swept = key_of(3, dry_run=True), key_of(4, dry_run=True)
            for key in (cleared, swept):
                await plans.write(key, None, (await plans.read(key)).revision)
            await store.state.delete((await plans.read(swept)).revision)
            await plans.write(key_of(11, dry_run=True), plan_of(11), 0)
            assert len(await require_agreement(store, index)) == 9

            read, scan = [], plans.scan

            async def counting(**options):
                async for each in scan(**options):
                    read.append(each.key)
                    yield each

            plans.scan = counting
            await plans.write(key_of(12), plan_of(12), 0)
            assert len((await index.find(PlanFilter())).writes) == 10
            assert read == [key_of(12)]
            plans.scan = scan

            await store.forget("big_dry-run")
            assert len(await require_agreement(store, index)) == 3

    asyncio.run(check())


def test_the_log_skips_a_dry_runs_entries_and_keeps_those_of_a_forgotten_reactor(stack):
    async def every_page(store, writers):
        found, cursor = [], None
        while cursor or not found:
            page = await activity.page(store, activity.LogFilter(), cursor=cursor, limit=7, writers=writers)
            found, cursor = found + page.writes, page.next
        return found

    async def check():
        async with store_of(stack.env) as store:
            writers = LogWriters(store)
            await for_each(range(1, 20, 2), lambda n: add_to_journal(store, n))
            assert await writers.instances() == {"big"}
            await for_each(range(21, 40, 2), lambda n: add_to_journal(store, n, "forgotten"))
            await for_each(range(600), lambda n: add_to_journal(store, n, dry_run=True))
            expected, read, between = await every_page(store, ()), [], store.journal.between

            async def counting(*span, **options):
                async for each in between(*span, **options):
                    read.append(each.entry.dry_run)
                    yield each

            store.journal.between = counting
            assert await every_page(store, await writers.instances()) == expected
            assert len(expected) == 20 and read and not any(read)

    asyncio.run(check())


def test_an_attempt_counts_once_even_if_its_record_is_replaced_or_stored_again(stack):
    async def check():
        async with store_of(stack.env) as store:
            await store.records.write(key_of(0), Record(format=1, outcome="done", at=time.time(), took=9), 0)
            reader, revision, total = RateReader(store), 0, AttemptCounts()
            following = asyncio.create_task(reader.follow())
            while reader.news() is None:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            failed = Record(format=1, outcome="failed", at=time.time(), took=2)
            for record in (failed, failed, Record(format=1, outcome="done", at=time.time() + 0.1, took=1)):
                _, revision = await store.records.write(key_of(1), record, revision)
                await asyncio.sleep(0.2)
            while not total.succeeded:
                total.add(reader.news().get(("big", ROUTE.id), AttemptCounts()))
                await asyncio.sleep(0.05)
            await end_all([following])
            assert total == AttemptCounts(attempts=2, succeeded=1, failed=1, took=3)

    asyncio.run(asyncio.wait_for(check(), 60))


def test_a_handled_title_leads_to_the_page_that_why_would_show():
    assert handled_url("Role ci/a b&c") == f"{ROOT}/object?kind=Role&name=ci%2Fa+b%26c"
    assert handled_url("schedule/report 2026-01-01T06:00:00Z") == f"{ROOT}/object?kind=schedule&name=report"


def test_a_chart_has_a_gap_where_there_were_no_samples():
    points = [
        Point(at - 2, at, AttemptCounts(4, 4, 0, 1.0), at) for at in (*range(2, 30, 2), *range(90, 121, 2))
    ]
    rate, backlog, took = charts.charts_of(points, 7, now=120, span=120)
    assert (rate.figure, backlog.figure, backlog.peak, took.figure) == ("2.0/s", "7", "120", "250 ms")
    assert [each.line.count("M") for each in (rate, backlog, took)] == [2, 2, 2]
    assert [each.figure for each in charts.charts_of([], 0, now=120, span=120)] == ["-", "0", "-"]


def test_an_action_runs_once_and_unanswered_ones_do_not_pile_up():
    actions, runs = Actions(), []

    async def work(action):
        runs.append(action)
        return "done"

    async def confirm_twice(action):
        await asyncio.gather(actions.start(action, 1), actions.start(action, 1))

    offered = [actions.offer(Action(title="", back="/", work=work, size=40_000)) for _ in range(5)]
    assert [bool(actions.get(each.id)) for each in offered] == [False, False, False, True, True]
    asyncio.run(confirm_twice(offered[-1]))
    assert runs == offered[-1:]
    for each in offered:
        each.offered_at -= 1000
    assert [bool(actions.get(each.id)) for each in offered[-2:]] == [False, True]
