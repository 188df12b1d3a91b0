"""`debounce=`, `ctx.throttle` and `ctx.state.update` on several replicas."""

import collections
from unittest import mock

import pytest

from bus import Again, Reactor
from bus.admin.journal import history
from bus.admin.steering import control
from bus.model import stored
from tests.simulation.cluster import API, KIND
from tests.simulation.deploying import PING, Site


def debouncing(site, runs, behave=lambda event: None, **options):
    reactor = Reactor("sim")

    @reactor.on(API, KIND, debounce=5, **options)
    async def handle(event, ctx):
        runs.append((site.now, "deleted" if event.deleted else event.object["spec"]["size"]))
        return behave(event)

    return reactor


@pytest.fixture
def site():
    with Site() as site:
        site.bridge()
        site.cluster.create("a", size=0)
        yield site


def settled(site, runs, **options):
    site.deploy(reactor := debouncing(site, runs, **options), replicas=2)
    assert [size for _, size in runs] == [0]
    assert [each.cause for each in site.stored("record", stored.Record)] == ["it was first seen"]
    runs.clear()
    return reactor


def edit(site, sizes, pause=1):
    """Returns the time of the last edit."""
    for size in sizes:
        site.cluster.edit("a", size=size)
        site.run(pause)
    return site.now - pause


def test_a_burst_of_edits_is_one_run(site):
    settled(site, runs := [])
    last = edit(site, range(1, 21))
    site.run(60)
    assert runs == [(pytest.approx(last + 5, abs=0.5), 20)]
    assert [each.cause for each in site.stored("record", stored.Record)] == ["spec.size changed"]


def test_why_tells_a_debounced_run_from_a_retry(site):
    settled(site, [])
    edit(site, [1])
    [record] = site.stored("record", stored.Record)
    with mock.patch("time.time", return_value=site.now):
        assert history._pending(record, has_news=False).startswith("debounced until ")


def test_a_burst_of_wakes_is_one_run(site):
    settled(site, runs := [], behave=lambda event: runs.append(event.woken) if event.woken else None)
    for _ in range(10):
        site.with_store(lambda store: control.trigger(store, None, None, "sim"))
        site.run(1)
    site.run(60)
    assert runs[1:] == [True]


def test_an_object_that_is_never_quiet_still_runs(site):
    settled(site, runs := [])
    began = site.now
    edit(site, range(1, 121))
    assert [at - began for at, _ in runs] == [pytest.approx(50, abs=1.5), pytest.approx(101, abs=2.5)]


def test_the_wait_and_its_bound_outlive_restarts(site):
    reactor = settled(site, runs := [])
    began = site.now
    for _ in range(7):
        edit(site, [len(site.cluster.history)] * 1, pause=3)
        for each in site.replicas:
            each.stopping.set()
        site.replicas = [site.replica(reactor)]
        edit(site, [-len(site.cluster.history)], pause=4)
    assert runs == []
    site.run(60)
    assert [at - began for at, _ in runs] == [pytest.approx(50, abs=1)]


def test_a_deletion_does_not_wait(site):
    settled(site, runs := [])
    edit(site, [1, 2])
    site.cluster.delete("a")
    site.run(0.5)
    assert [what for _, what in runs] == ["deleted"]
    site.run(60)
    assert len(runs) == 1


def test_edits_outside_changes_do_not_prolong_the_wait(site):
    settled(site, runs := [], changes=["spec.size"])
    last = edit(site, [1])
    for number in range(20):
        site.cluster.edit("a", color=number)
        site.run(1)
    assert runs == [(pytest.approx(last + 5, abs=0.5), 1)]


def test_timers_and_retries_are_not_put_off(site):
    answers = [None, Again(after=2), ValueError(), None]

    def behave(event):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    settled(site, runs := [], behave=behave)
    last = edit(site, [1], pause=60)
    assert [at - last for at, _ in runs] == pytest.approx([5, 7, 8], abs=0.5)


def posting(site, posts, runs, key=lambda event: event.id):
    reactor = Reactor("sim", attempts=1)

    @reactor.on_emitted(PING)
    async def post(event, ctx):
        async def send():
            await ctx.throttle("chat", limit=3, per=60)
            posts.append((site.now, key(event)))

        runs[event.id] += 1
        await ctx.once(key(event), send)

    return reactor


@pytest.mark.slow
def test_a_storm_passes_a_throttle_at_its_rate_and_none_is_lost():
    with Site(lease=30) as site:
        posts, runs, ids = [], collections.Counter(), [str(each) for each in range(300)]
        site.bridge()
        site.deploy(reactor := posting(site, posts, runs), replicas=2)
        site.send(*ids)
        site.run(1800)
        site.deploy(reactor, replicas=2)
        site.run(4500)
        assert sorted(name for _, name in posts) == sorted(ids) and not site.letters()
        times = [at for at, _ in posts]
        assert min(later - earlier for earlier, later in zip(times, times[3:], strict=False)) > 59.9
        # Running all that wait for each free place would be fifty for each.
        assert runs.total() < 7 * len(ids)


def test_turns_that_nobody_needs_do_not_hold_up_later_work():
    with Site() as site:
        posts, runs = [], collections.Counter()
        site.bridge()
        site.deploy(posting(site, posts, runs, key=lambda event: event.id.partition("-")[0]))
        site.send("a", "b", "c")
        site.send(*(f"repeated-{each}" for each in range(60)))
        site.run(20)
        site.send("late")
        site.run(180)
        assert sorted(name for _, name in posts) == ["a", "b", "c", "late", "repeated"]


def test_updates_of_one_key_all_count_and_run_no_handler_again():
    with Site(delay=lambda: 0.002) as site:
        counts, runs, reactor = [], [], Reactor("sim", attempts=1)

        @reactor.on(API, KIND)
        async def count(event, ctx):
            runs.append(event.name)
            counts.append(await ctx.state.update("count", lambda count: (count or 0) + 1))

        for number in range(100):
            site.cluster.create(f"w{number}")
        site.bridge()
        site.deploy(reactor, replicas=3)
        assert sorted(counts) == list(range(1, 101)) and len(runs) == 100
