"""P15 for webhooks and emitted events: renaming, arming and restarting repeat nothing and lose nothing."""

import collections
import random
from unittest import mock

import pytest

from bus import Again, Reactor, Reject
from bus.admin.steering import control, rewind
from bus.model.errors import UserError
from bus.replica import service
from bus.replica.registration import Registrar
from bus.rpc import presence
from tests.seeds import each_seed
from tests.simulation import nats
from tests.simulation.cluster import API, KIND
from tests.simulation.deploying import PING, Site, named


class Previews:
    """Each handler deletes the object that an event names, unless the event is to fail or to wait."""

    def __init__(self, site, webhook=None):
        self.site, self.webhook = site, webhook
        self.runs, self.is_mended = [], False
        site.bridge()

    def version(self, *handlers):
        reactor = Reactor("sim")
        reactor.writes(API, KIND, "delete")
        for name in handlers:

            async def handle(event, ctx, name=name):
                self.runs += [] if ctx.dry_run else [(name, event.id)]
                if not self.is_mended and event.id in ("bad", f"bad-for-{name}"):
                    raise Reject("not like this")
                if not self.is_mended and event.id in ("slow", f"slow-for-{name}"):
                    return Again(after=300)
                if live := await ctx.get(API, KIND, event.id, "default"):
                    await ctx.delete(live, reason="it was closed")
                return None

            (reactor.on_webhook("closed") if self.webhook else reactor.on_emitted(PING))(named(name, handle))
        if not handlers:
            reactor.on_emitted("test.other")(named("other", None))
        return reactor

    def deploy(self, *handlers, **mode):
        self.site.deploy(self.version(*handlers), **mode)

    def send(self, *ids):
        self.site.send(*ids, webhook=self.webhook)

    def news(self):
        runs, self.runs = self.runs, []
        return sorted(runs)


@pytest.fixture
def previews(request):
    with Site() as site:
        yield Previews(site, getattr(request, "param", None))


both_sorts = pytest.mark.parametrize("previews", [None, "sim/closed"], indirect=True)


@both_sorts
def test_a_renamed_handler_repeats_nothing_and_finishes_what_was_left(previews):
    site = previews.site
    site.cluster.create("pr-7")
    previews.deploy("old")
    previews.send("pr-7", "bad", "slow")
    assert (len(previews.news()), site.names()) == (3, [])
    site.cluster.create("pr-7")
    site.stop()
    previews.send("missed")
    previews.is_mended = True
    previews.deploy("new", replicas=2)
    assert (previews.news(), site.names()) == ([("new", "missed")], ["pr-7"])
    tally = site.tally("sim")
    assert (tally.backlog, tally.timers, tally.dead_letters) == (0, 1, 1)
    site.replay()
    site.run(300)
    assert (previews.news(), site.letters()) == ([("new", "bad"), ("new", "slow")], [])


@pytest.mark.parametrize(
    "versions",
    [
        [("a",), ("b",), ("a",)],
        [("a",), ("b",), ("b", "a")],
        [("a",), ("a", "b"), ("b",), ("a", "b")],
        [("a", "b"), ("c", "d"), ("d", "c")],
        [("a", "b"), ("c",), ("a", "b")],
        [("a",), ("b", "c"), ("c",)],
    ],
    ids=str,
)
def test_each_handler_gets_only_the_events_of_its_own_time(previews, versions):
    for number, handlers in enumerate(versions):
        previews.deploy(*handlers)
        previews.send(f"e{number}")
        assert previews.news() == [(name, f"e{number}") for name in sorted(handlers)]
        assert previews.site.tally("sim").backlog == 0
        previews.site.nats.restart(1)


def test_a_handler_that_comes_back_under_another_name_gets_what_it_missed(previews):
    previews.deploy("a")
    previews.send("early")
    previews.deploy()
    previews.send("meanwhile")
    previews.site.run(200)
    previews.deploy("b")
    assert previews.news() == [("a", "early"), ("b", "meanwhile")]


def test_an_added_handler_gets_what_the_reactor_has_not_finished(previews):
    previews.deploy("a")
    previews.send("done", "slow")
    previews.site.stop()
    previews.send("missed")
    previews.news()
    previews.deploy("a", "b")
    assert previews.news() == [("a", "missed"), ("b", "missed"), ("b", "slow")]


def test_merged_handlers_lose_no_work_and_no_dead_letter(previews):
    previews.deploy("a", "b")
    previews.send("done", "bad-for-a", "bad-for-b", "slow-for-b")
    previews.news()
    previews.deploy("both", replicas=2)
    assert (previews.news(), len(previews.site.letters())) == ([], 2)
    previews.site.replay()
    previews.site.run(300)
    assert previews.news() == [("both", each) for each in ("bad-for-a", "bad-for-b", "slow-for-b")]
    assert not previews.site.letters()


def test_a_new_reactor_starts_with_all_that_the_log_holds(previews):
    previews.send("early")
    previews.deploy("a")
    assert previews.news() == [("a", "early")]


@both_sorts
@pytest.mark.parametrize("armed_as", ["a", "renamed"])
def test_arming_starts_where_the_dry_run_stood(previews, armed_as):
    site = previews.site
    previews.deploy("a", dry_run=True)
    previews.send("pr-7", "bad", "slow")
    site.cluster.create("pr-7")
    site.stop()
    previews.send("missed")
    previews.deploy(armed_as, replicas=2)
    assert (previews.news(), site.names()) == ([(armed_as, "missed"), (armed_as, "slow")], ["pr-7"])
    assert site.tally("sim").backlog == 0

    # The dry run is forgotten with its receipts, and NATS with its consumers.
    previews.is_mended = True
    site.run(800)
    site.nats.restart(1)
    site.run(10)
    assert site.registration("sim_dry-run") is None
    assert (previews.news(), site.tally("sim").backlog) == ([(armed_as, "slow")], 0)
    [letter] = [each for each in site.letters() if not each.dry_run]
    assert (letter.name, letter.handler) == ("bad", armed_as)


@pytest.mark.parametrize("was_dry", [False, True])
def test_a_reactor_that_was_forgotten_goes_on_where_it_stood(previews, was_dry):
    site = previews.site
    previews.deploy("a", dry_run=was_dry)
    previews.send("seen")
    site.stop()
    site.with_store(lambda store: store.forget("sim_dry-run" if was_dry else "sim"))
    previews.send("missed")
    previews.news()
    previews.deploy("b")
    assert (previews.news(), site.tally("sim").backlog) == ([("b", "missed")], 0)


def test_a_dry_run_that_is_forgotten_before_arming_again_still_counts(previews):
    site = previews.site
    previews.deploy("a")
    previews.deploy("a", dry_run=True)
    previews.send("seen")
    site.stop()
    with mock.patch.object(presence, "everyone", mock.AsyncMock(return_value=[])):
        site.with_store(lambda store: control.forget(store, "sim", only_dry_run=True))
    previews.send("missed")
    previews.deploy("a")
    assert previews.news() == [("a", "missed")]


def test_a_reactor_that_is_armed_while_paused_outlasts_its_dry_run(previews):
    site = previews.site
    previews.deploy("a", dry_run=True)
    previews.send("seen")
    site.with_store(lambda store: control.set_paused(store, "sim", True))
    previews.deploy("a")
    previews.send("new")
    site.run(800)
    assert (site.registration("sim_dry-run"), site.tally("sim").backlog) == (None, 1)
    site.with_store(lambda store: control.set_paused(store, "sim", False))
    site.run(5)
    assert previews.news() == [("a", "new")]


@pytest.mark.parametrize("asks", [False, True])
def test_arming_makes_the_writes_that_a_person_approved(previews, asks):
    site = previews.site
    for name in ("approved", "denied", "unanswered"):
        site.cluster.create(name)
    previews.deploy("a", dry_run=True)
    previews.send(*site.names())
    site.answer("approved")
    site.answer("denied", approved=False)
    previews.deploy("a", asks=asks)
    assert (previews.news(), site.names()) == ([("a", "approved")], ["denied", "unanswered"])


def test_an_approval_from_the_dry_run_s_plan_also_counts_after_arming(previews):
    site = previews.site
    site.cluster.create("pr-7")
    previews.deploy("a", dry_run=True)
    previews.send("pr-7")
    previews.deploy("a", asks=True)
    site.answer("pr-7")
    assert (previews.news(), site.names()) == ([("a", "pr-7")], [])


@pytest.mark.parametrize("is_rolling", [False, True])
def test_arming_again_passes_over_the_time_as_a_dry_run(previews, is_rolling):
    site = previews.site
    previews.deploy("a")
    previews.send("armed", "slow")
    if is_rolling:
        dry = site.replica(previews.version("a"), dry_run=True)
        site.run(30)
        site.stop()
        site.replicas = [dry]
        site.run(700)
    else:
        previews.deploy("a", dry_run=True)
    previews.send("dry")
    previews.news()
    previews.is_mended = True
    previews.deploy("a")
    previews.send("armed-again")
    site.run(300)
    assert previews.news() == [("a", "armed-again"), ("a", "slow")]


@pytest.mark.parametrize(("together", "outage"), [(5, 5), (700, 5), (700, 700)])
def test_a_dry_run_beside_the_reactor_does_not_stand_in_during_an_outage(previews, together, outage):
    site = previews.site
    previews.deploy("a")
    site.replica(previews.version("a"), dry_run=True)
    site.run(together)
    site.replicas.pop().kill()
    previews.send("missed")
    site.run(outage)
    previews.deploy("a")
    assert previews.news() == [("a", "missed")]


@pytest.mark.parametrize("is_guest", [False, True])
def test_a_dry_run_does_not_take_what_waits_for_a_reactor_that_is_scaled_to_zero(previews, is_guest):
    site = previews.site
    previews.deploy("a")
    site.stop()
    previews.send("waiting")
    with mock.patch.object(service, "Registrar", lambda *args, **_: Registrar(*args, is_guest=is_guest)):
        previews.deploy("a", dry_run=True)
    previews.send("meanwhile")
    site.run(10)
    due = site.with_store(lambda store: store.control.report.read()).value.due
    previews.deploy("a")
    expected = [("a", "meanwhile")] * is_guest + [("a", "waiting")]
    assert (previews.news(), due) == (expected, {"sim": 2 if is_guest else 0})


def test_the_log_makes_room_from_events_that_were_passed_over(previews):
    site = previews.site
    previews.deploy("a", dry_run=True)
    previews.send(*(f"e{n}" for n in range(90)))
    previews.deploy("a")
    log = site.nats.streams["kubereactor_emit"]
    log.config["max_msgs"] = 100
    site.run(10)
    assert (len(log.messages), previews.news()) == (70, [])


def test_rewind_runs_as_many_events_as_it_has_said(previews):
    site = previews.site
    previews.deploy("a", dry_run=True)
    previews.send("too-early")
    since = site.clock.now()
    previews.send("passed-over")
    previews.deploy("a", "b")
    previews.send("handled", "slow")
    site.stop()
    previews.send("missed")
    previews.news()
    chosen = site.with_store(lambda store: rewind.choose(store, "sim", since, handler="a"))
    assert len(chosen) == site.with_store(lambda store: rewind.run_again(store, chosen)) == 2
    assert site.with_store(lambda store: rewind.run_again(store, chosen)) == 0
    assert site.tally("sim").backlog == 4
    previews.deploy("a", "b")
    assert previews.news() == [("a", "handled"), ("a", "missed"), ("a", "passed-over"), ("b", "missed")]
    with pytest.raises(UserError, match="there are: a, b"):
        site.with_store(lambda store: rewind.choose(store, "sim", since, handler="c"))


def test_after_a_restart_of_nats_the_log_is_not_read_again(previews, monkeypatch):
    site, delivered, answer = previews.site, [], nats.Consumer.answer
    previews.deploy("a")
    previews.send(*(f"e{n}" for n in range(300)))
    assert len(previews.news()) == 300
    monkeypatch.setattr(nats.Consumer, "answer", lambda *args: (delivered.append(args[1]), answer(*args)))
    site.nats.restart(1)
    site.run(3)
    previews.send("new")
    assert (delivered, previews.news()) == ([301], [("a", "new")])


@pytest.mark.parametrize("count", [2, 5, 8])
def test_a_log_that_was_recreated_is_read_from_its_start(previews, count):
    site = previews.site
    previews.deploy("a")
    previews.send(*(f"old{n}" for n in range(5)))
    site.stop()
    previews.news()
    del site.nats.streams["kubereactor_emit"]
    site.nats.restart(1)
    site.run(3)
    previews.send(*(ids := [f"new{n}" for n in range(count)]))
    assert site.tally("sim").backlog == count
    previews.deploy("a")
    site.nats.restart(1)
    site.run(3)
    previews.send("last")
    assert previews.news() == sorted(("a", each) for each in (*ids, "last"))


@each_seed(8)
def test_rolling_renames_under_faults_handle_each_event_once(seed):
    choose = random.Random(seed)
    with Site(seed, delay=lambda: choose.random() / 50) as site:
        previews, sent = Previews(site), []
        previews.deploy("first", replicas=2)
        for number in range(10):
            version = previews.version(choose.choice(["first", "second", f"name{number}"]))
            for place in range(2):
                new = site.replica(version)
                site.run(choose.choice([0, 0.1, 2]))
                if choose.random() < 0.3:
                    site.nats.restart(0.1)
                    site.run(0.5)
                sent += (ids := [f"e{number}-{place}-{n}" for n in range(5)])
                previews.send(*ids)
                site.replicas[place].stopping.set()
                site.replicas[place] = new
        site.run(60)
        assert collections.Counter(each for _, each in previews.runs) == dict.fromkeys(sent, 1)
        assert site.tally("sim").backlog == 0


@both_sorts
def test_a_write_that_only_a_dry_run_planned_while_the_reactor_was_down_becomes_a_dead_letter(previews):
    site = previews.site
    site.cluster.create("pr-7")
    previews.deploy("a")
    site.replicas.pop().kill()
    site.run(20)
    previews.deploy("a", dry_run=True)
    previews.send("pr-7", "nothing-to-do")
    previews.deploy("a", replicas=2)
    [letter] = site.letters()
    assert (letter.name, letter.dry_run, "only the dry run" in letter.cause) == ("pr-7", False, True)
    assert (previews.news(), site.names(), site.tally("sim").backlog) == ([], ["pr-7"], 0)
    site.replay()
    assert (previews.news(), site.names(), site.letters()) == ([("a", "pr-7")], [], [])
