"""P15 for ticks. The schedule is hourly, and tick 0 is the first whole hour."""

import asyncio

import pytest

from bus import Again, Reactor, Reject
from bus.admin.plans import approvals
from tests.simulation.cluster import API, KIND
from tests.simulation.deploying import Site, named
from tests.simulation.test_schedules import HOUR, SLOW

each_or_not = pytest.mark.parametrize("each", [None, (API, KIND)])

STILL_SELECTED = {"fields": "metadata.name!=other"}


class Hourly:
    def __init__(self, site, each=None, deletes=()):
        self.site, self.each, self.deletes, self.ticks = site, each, deletes, []
        self.first = (site.clock.now() // HOUR + 1) * HOUR
        site.cluster.create("a")
        self.bridge = site.bridge()

    def deploy(self, name="tick", selector=None, **mode):
        self.site.deploy(self.version(name, selector), **mode)

    def version(self, name="tick", selector=None):
        async def tick(event, ctx):
            self.ticks += [] if ctx.dry_run else [round((event.tick.timestamp() - self.first) / HOUR)]
            for each in self.deletes:
                if live := await ctx.get(API, KIND, each, "default"):
                    await ctx.delete(live, reason="it is night")
            return await self.then(ctx)

        reactor = Reactor("sim")
        reactor.writes(API, KIND, "delete")
        reactor.on_schedule("0 * * * *", catch_up=600, each=self.each, **selector or {})(named(name, tick))
        return reactor

    async def then(self, ctx):
        """What the handler does last."""

    def until(self, hours):
        self.site.run(self.first + hours * HOUR - self.site.clock.now())

    def missed(self):
        return ["was missed" in each.cause for each in self.site.letters()]


@each_or_not
@pytest.mark.parametrize("was_dry", [False, True])
@pytest.mark.parametrize("stopped_at", [0.99, 1.01])
def test_renaming_or_arming_neither_repeats_nor_skips_a_tick(each, was_dry, stopped_at):
    with Site(**SLOW) as site:
        hourly = Hourly(site, each)
        hourly.deploy("old", dry_run=was_dry)
        hourly.until(stopped_at)
        site.stop()
        hourly.until(1.02)
        hourly.deploy("new", replicas=2)
        hourly.until(2.1)
        first_armed = 0 if not was_dry else 1 if stopped_at < 1 else 2
        assert (hourly.ticks, site.letters()) == (list(range(first_armed, 3)), [])


@each_or_not
def test_arming_again_does_not_run_the_tick_that_the_dry_run_took(each):
    with Site(**SLOW) as site:
        hourly = Hourly(site, each)
        hourly.deploy()
        hourly.until(0.1)
        hourly.deploy(dry_run=True)
        hourly.until(1.02)
        hourly.deploy()
        hourly.until(2.1)
        assert (hourly.ticks, site.letters()) == ([0, 2], [])


def test_a_dry_run_that_had_no_tick_leaves_the_one_that_is_due():
    with Site(**SLOW) as site:
        hourly = Hourly(site)
        hourly.deploy()
        hourly.until(0.9)
        site.stop()
        hourly.until(1.01)
        hourly.deploy(dry_run=True)
        hourly.deploy()
        assert hourly.ticks == [0, 1]


@each_or_not
@pytest.mark.parametrize(("armed_at", "is_late"), [(0.1, False), (0.5, True)])
def test_a_tick_that_waited_for_approval_does_not_run_late_when_armed(each, armed_at, is_late):
    with Site(**SLOW) as site:
        hourly = Hourly(site, each, ["a"])
        hourly.deploy(asks=True)
        hourly.until(armed_at)
        hourly.deploy()
        assert (site.names(), hourly.missed()) == (["a"] * is_late, [True] * is_late)
        site.replay()
        assert (site.names(), site.letters()) == ([], [])


def test_a_late_approval_runs_the_tick_but_does_not_make_the_rest_timely():
    with Site(**SLOW) as site:
        site.cluster.create("b")
        hourly = Hourly(site, None, ["a", "b"])
        hourly.deploy(asks=True)
        hourly.until(0.5)
        site.answer("a")
        assert (site.names(), hourly.missed()) == (["b"], [])
        hourly.deploy()
        assert (site.names(), hourly.missed()) == (["b"], [True])


def test_at_the_ceiling_an_approval_runs_a_late_tick_and_rearming_does_not():
    with Site(destructive_per_hour=1, **SLOW) as site:
        for name in "bc":
            site.cluster.create(name)
        hourly = Hourly(site, None, ["a", "b", "c"])
        hourly.deploy()
        hourly.until(0.5)
        site.answer("b")
        assert (site.names(), hourly.missed()) == (["c"], [])
        site.with_store(lambda store: approvals.rearm(store, "sim"))
        site.run(30)
        assert (site.names(), hourly.missed()) == (["c"], [True])


def test_a_denied_tick_is_not_run_again_by_arming():
    with Site(**SLOW) as site:
        hourly = Hourly(site, None, ["a"])
        hourly.deploy(asks=True)
        hourly.until(0.1)
        site.answer("a", approved=False)
        hourly.ticks.clear()
        hourly.until(0.5)
        hourly.deploy()
        assert (hourly.ticks, site.names(), site.letters()) == ([], ["a"], [])


@each_or_not
@pytest.mark.parametrize("is_approved_first", [True, False])
def test_a_write_that_was_approved_in_the_dry_run_s_tick_is_made(each, is_approved_first):
    with Site(**SLOW) as site:
        hourly = Hourly(site, each, ["a"])
        hourly.deploy(dry_run=True)
        hourly.until(0.5)
        steps = [lambda: site.answer("a"), lambda: hourly.deploy(asks=True)]
        for step in steps if is_approved_first else steps[::-1]:
            step()
        site.run(60)
        assert (hourly.ticks, site.names(), site.letters()) == ([0], [], [])


@each_or_not
def test_a_tick_whose_write_only_the_dry_run_planned_becomes_a_dead_letter(each):
    with Site(**SLOW) as site:
        hourly = Hourly(site, each, ["a"])
        hourly.deploy()
        site.stop()
        hourly.deploy(dry_run=True)
        hourly.until(0.1)
        hourly.deploy()
        [letter] = site.letters()
        assert (hourly.ticks, "only the dry run" in letter.cause, "a" in site.names()) == ([], True, True)
        site.replay()
        assert (hourly.ticks, site.letters(), "a" in site.names()) == ([0], [], False)


@pytest.mark.parametrize("name", ["tick", "renamed"])
@pytest.mark.parametrize("stopped_at", [0.99, 1.01])
def test_other_selectors_neither_repeat_nor_skip_a_tick(name, stopped_at):
    with Site(**SLOW) as site:
        hourly = Hourly(site, (API, KIND))
        hourly.deploy()
        hourly.until(stopped_at)
        site.stop()
        hourly.until(1.02)
        hourly.deploy(name, STILL_SELECTED, replicas=2)
        hourly.until(2.1)
        assert (hourly.ticks, site.letters(), site.tally("sim").backlog) == ([0, 1, 2], [], 0)


def test_arming_without_the_dry_run_s_selector_gives_the_other_objects_no_past_tick():
    with Site(**SLOW) as site:
        site.cluster.create("old", created="2020-01-01T00:00:00Z")
        hourly = Hourly(site, (API, KIND))
        hourly.deploy(selector={"labels": "trial"}, dry_run=True)
        hourly.until(0.05)
        hourly.deploy()
        hourly.until(1.5)
        assert (hourly.ticks, hourly.missed()) == ([1, 1], [])


@pytest.mark.parametrize("has_bridge", [True, False])
def test_a_tick_that_has_a_timer_goes_on_under_other_selectors(has_bridge):
    async def again_once(_):
        return Again(after=200) if len(hourly.ticks) < 3 else None

    with Site(**SLOW) as site:
        site.cluster.create("other")
        hourly = Hourly(site, (API, KIND))
        hourly.then = again_once
        hourly.deploy()
        hourly.until(0.01)
        if not has_bridge:
            hourly.bridge.kill()
        hourly.deploy(selector=STILL_SELECTED)
        hourly.until(0.18)
        site.bridge()
        hourly.until(0.5)
        assert (hourly.ticks, site.letters(), site.tally("sim").backlog) == ([0, 0, 0], [], 0)


def test_a_dead_tick_can_be_replayed_under_other_selectors():
    async def fail_once(_):
        if len(hourly.ticks) == 1:
            raise Reject("not now")

    with Site(**SLOW) as site:
        hourly = Hourly(site, (API, KIND))
        hourly.then = fail_once
        hourly.deploy()
        hourly.until(0.1)
        hourly.deploy(selector=STILL_SELECTED)
        assert (hourly.ticks, len(site.letters())) == ([0], 1)
        site.replay()
        assert (hourly.ticks, site.letters()) == ([0, 0], [])


def test_a_tick_that_waits_for_approval_is_still_asked_for_under_other_selectors():
    with Site(**SLOW) as site:
        hourly = Hourly(site, (API, KIND), ["a"])
        hourly.deploy(asks=True)
        hourly.until(0.1)
        hourly.deploy(selector=STILL_SELECTED, asks=True)
        site.answer("a")
        assert (site.names(), site.letters()) == ([], [])


@pytest.mark.parametrize("began_at", [-0.003, -0.001, -0.0002, 0.001])
def test_a_rolling_update_to_other_selectors_runs_a_tick_once(began_at):
    with Site(**SLOW) as site:
        hourly = Hourly(site, (API, KIND))
        hourly.then = lambda _: asyncio.sleep(20)
        hourly.deploy()
        hourly.until(began_at)
        site.replica(hourly.version(selector=STILL_SELECTED))
        hourly.until(1.1)
        assert (hourly.ticks, site.letters()) == ([0, 1], [])


class LosesACommand(Hourly):
    """The simulation has no pods, so the first tick notes a command as `ctx.exec` would, and then fails."""

    def __init__(self, site, each, until):
        super().__init__(site, each)
        self.may_run_until, self.starts = self.first + until * HOUR, []

    async def then(self, ctx):
        self.starts += [] if ctx.dry_run else [self.site.clock.now()]
        if self.ticks == [0] and not ctx.dry_run:
            await ctx._pipeline._note_command(self.may_run_until)
            raise ConnectionError


@pytest.mark.parametrize(
    ("each", "deploys"),
    [
        (None, []),
        (None, [{"name": "renamed"}]),
        (None, [{"dry_run": True}, {}]),
        ((API, KIND), []),
        ((API, KIND), [{"dry_run": True}, {}]),
        ((API, KIND), [{"selector": STILL_SELECTED}]),
    ],
)
@pytest.mark.parametrize(
    ("until", "ticks", "missed"),
    [(2.1, [0, 2, 3], []), pytest.param(2.5, [0, 3], [True], marks=pytest.mark.slow)],
)
def test_no_tick_starts_beside_a_command_that_may_still_run(each, deploys, until, ticks, missed):
    with Site(**SLOW) as site:
        hourly = LosesACommand(site, each, until)
        hourly.deploy()
        for hours, options in zip((0.5, 1.5), deploys, strict=False):
            hourly.until(hours)
            hourly.deploy(**options)
        hourly.until(2.9)
        assert hourly.missed() == missed
        hourly.until(3.1)
        assert hourly.ticks == ticks and hourly.starts[1] >= hourly.may_run_until
