"""What `approve`, `deny`, `plan` and `why` say when the world has moved on. Times are virtual."""

import pytest

from bus.admin import instances
from bus.admin.journal import history
from bus.admin.plans import approvals, plan
from bus.admin.steering import control
from bus.model.objects import merged
from bus.model.text import timestamp
from tests.simulation.cluster import API, KIND
from tests.simulation.test_approvals import SLOW, as_a_person
from tests.simulation.world import World


@pytest.fixture
def desk():
    with World(**SLOW | {"destructive_per_minute": 2}) as world, as_a_person(world) as found:
        yield found


def causes(left_out):
    return {each.entry.name: each.cause for each in left_out}


def why(desk, name="a"):
    return desk.world.with_store(lambda store: history.object_history(store, KIND, f"default/{name}"))


def create(desk, name="a", **spec):
    """With the time of its creation, which the simulated cluster leaves out."""
    made = desk.cluster.create(name, seen=True, **spec)
    stamped = {"metadata": {"creationTimestamp": timestamp(desk.world.clock.now())}}
    return desk.cluster._change(made, merged(made, stamped))


def test_a_denial_of_an_approved_write_is_in_time_or_says_that_it_is_not(desk):
    for name in "abcde":
        desk.cluster.create(name, delete=True)
    desk.start(asks=True)
    desk.answer(desk.choose(*"abcde"), then=10)
    behind_the_cap = desk.choose(*desk.names())
    assert [each.entry.state for each in behind_the_cap] == ["approved"] * 3
    desk.world.run(60)
    [spared] = desk.names()
    late = causes(desk.answer(behind_the_cap, approved=False, by="bob", then=600))
    expected = {each.entry.name for each in behind_the_cap} - {spared}
    assert late == dict.fromkeys(expected, "too late, it was already made, approved by ada")
    assert desk.states() == {spared: "denied"}
    assert not any(each.outcome == "denied" for name in late for each in why(desk, name).journal)


@pytest.mark.parametrize("head_start", [step / 500 for step in range(20)])
def test_a_denial_that_crosses_its_write_is_never_wrongly_reported(head_start):
    with World(delay=lambda: 0.001, **SLOW) as world, as_a_person(world) as desk:
        desk.cluster.create("a", delete=True)
        desk.start(asks=True)
        shown = desk.choose("a")
        desk.answer(shown, then=head_start)
        is_too_late = bool(desk.answer(shown, approved=False, by="bob"))
        assert is_too_late == (desk.names() == [])


def test_an_approval_lifts_only_a_denial_that_its_giver_saw(desk):
    desk.cluster.create("a", delete=True)
    desk.start(asks=True)
    shown = desk.choose("a")
    desk.answer(shown, approved=False, by="bob")
    assert causes(desk.answer(shown)) == {"a": "bob denied it meanwhile"}
    assert desk.states() == {"a": "denied"}
    assert desk.answer(desk.choose("a")) == [] and desk.names() == []


def test_a_second_approval_tells_a_write_that_was_made_from_one_that_was_spared(desk):
    for name in "ab":
        desk.cluster.create(name, delete=True)
    desk.cluster.create("c", drop=["orders"])
    desk.start(asks=True)
    shown = desk.choose("a", "b", "drop")
    desk.answer(desk.choose("a", "drop"), by="bob")
    desk.cluster.edit("b", delete=False)
    desk.world.run(30)
    made = "too late, it was already made, approved by bob"
    spared = "it was not made, and the reactor no longer wants it"
    assert causes(desk.answer(shown)) == {"a": made, "drop": made, "b": spared}
    assert desk.dropped == ["orders"]


def test_whoever_gives_work_to_a_reactor_that_is_not_running_is_told_so(desk):
    def delays():
        return desk.world.with_store(lambda store: instances.delays(store, ["sim"]))

    desk.cluster.create("a", delete=True)
    desk.start(asks=True)
    assert delays() == []
    desk.world.with_store(lambda store: control.set_paused(store, "sim", True))
    desk.world.run(100)
    shown = desk.choose("a")
    desk.answer(shown)
    outlook = desk.world.with_store(lambda store: approvals.outlook(store, shown, []))
    # A simulated replica answers no ping.
    assert outlook == [
        "sim is paused and has no replica, so nothing runs until it is resumed and a replica starts"
    ]
    assert "waits for approval" not in why(desk).answer
    desk.world.with_store(lambda store: control.set_paused(store, "sim", False))
    desk.start(0)
    assert delays() == ["sim has no replica, so nothing runs until a replica starts"]


def test_a_dry_runs_plan_says_that_it_has_stopped_and_ends_when_the_reactor_is_armed(desk):
    desk.cluster.create("a", delete=True)
    desk.cluster.create("b", set=1)
    desk.start(dry_run=True)
    assert [each.stopped for each in desk.plan()] == [False, False]
    desk.start(0)
    assert [each.stopped for each in desk.plan()] == [True, True]
    desk.start()
    assert (desk.names(), desk.spec("b")["value"], desk.plan()) == (["b"], 1, [])
    [of_dry_run] = (each for each in why(desk, "b").decisions if each.dry_run)
    assert of_dry_run.pending == "nothing until the dry run runs again"

    desk.world.run(3600)
    desk.start(0)
    desk.cluster.create("c", delete=True)
    desk.start(dry_run=True)
    desk.start(0)
    assert [(each.name, each.stopped) for each in desk.plan()] == [("c", True)]


@pytest.mark.parametrize("pause", [0.1, 5, 3600])
def test_an_object_that_is_created_again_is_not_said_to_be_deleted(desk, pause):
    desk.start()
    create(desk, delete=True)
    desk.world.run(pause)
    assert why(desk).answer.startswith("sim deleted it")
    uid = create(desk)["metadata"]["uid"]
    desk.world.run(1)
    past = why(desk)
    assert past.answer.startswith("sim is done with it") and "created again" in past.answer
    assert (past.uid, past.before_creation) == (uid, len(past.journal))
    assert {each.uid for each in past.decisions if not each.gone} == {uid}
    desk.cluster.delete("a")
    desk.world.run(1)
    assert why(desk).answer.startswith("it was deleted")


@pytest.mark.parametrize("is_running", [True, False])
def test_an_object_that_a_person_deleted_no_longer_waits_for_approval(desk, is_running):
    create(desk, delete=True)
    desk.start(asks=True)
    assert "waits for approval" in why(desk).answer
    if not is_running:
        desk.start(0)
    desk.cluster.delete("a")
    desk.world.run(1)
    assert why(desk).answer.endswith("but not directly by a reactor")
    desk.world.run(660)
    assert "approval" not in why(desk).answer and "directly" in why(desk).answer


def test_what_waits_for_a_deleted_object_is_told_after_its_deletion(desk):
    create(desk)

    @desk.reactor.on(API, KIND)
    async def on_deletion(event, ctx):
        if event.deleted:
            await ctx.call("drop", desk.dropped.append, event.name, destructive="its owner is gone")

    desk.start(asks=True)
    desk.cluster.delete("a")
    desk.world.run(5)
    assert why(desk).answer.startswith("it was deleted") and "sim waits for approval" in why(desk).answer


def test_a_journal_that_has_dropped_entries_says_so(desk):
    @desk.reactor.on(API, KIND)
    async def copy(event, ctx):
        live = await ctx.live()
        await ctx.update(live, {"spec": {"copy": live["spec"]["n"]}})

    create(desk, n=0)
    desk.start()
    assert not why(desk).is_cut_short
    for number in range(1, 13):
        desk.cluster.edit("a", n=number)
        desk.world.run(60)
    assert (len(why(desk).journal), why(desk).is_cut_short) == (10, True)


def test_relays_and_clean_ups_that_had_nothing_to_do_are_not_listed(desk):
    @desk.reactor.finalizer(API, KIND, name="example.test/sim")
    async def clean_up(event, ctx):
        raise RuntimeError("the disk is busy")

    desk.reactor.follows(API, KIND, by="spec.peer")
    create(desk, "a")
    create(desk, "b", peer="a")
    desk.start()
    desk.cluster.edit("a", n=1)
    desk.world.run(5)
    assert [each.handler for each in why(desk, "b").decisions] == ["handle"]
    assert [each.explanation for each in why(desk, "a").decisions if each.handler != "handle"] == [
        f"woke {KIND} default/b"
    ]
    desk.cluster.delete("b")
    desk.world.run(5)
    assert "the disk is busy" in why(desk, "b").answer


@pytest.mark.parametrize(
    ("wanted", "names"),
    [
        ({"namespace": "prod "}, ["job-3"]),
        ({"verb": "Delete"}, ["job-3", "job-4"]),
        ({"name": "prod/job-3"}, ["job-3"]),
        ({"name": f" {KIND} prod/job-3"}, ["job-3"]),
        ({"name": "ci/job-3"}, []),
        ({"namespace": " "}, []),
        ({"kind": " "}, []),
    ],
)
def test_a_filter_takes_what_people_paste(desk, wanted, names):
    desk.cluster.create("job-3", "prod", delete=True)
    desk.cluster.create("job-4", "ci", delete=True)
    desk.start(asks=True)
    chosen = desk.world.with_store(lambda store: approvals.choose(store, (), plan.PlanFilter(**wanted)))
    assert sorted(each.entry.name for each in chosen) == names
