"""Approval together with the other things that a handler can use. Times are virtual."""

import contextlib
import dataclasses

import pytest

from bus import Held, Reactor
from bus.admin.steering import control
from bus.model import keys
from tests.simulation.cluster import API, KIND
from tests.simulation.test_approvals import SLOW, as_a_person
from tests.simulation.test_schedules import move_to_another_cluster
from tests.simulation.world import World


@pytest.fixture
def desk():
    """Its reactor has no handler yet."""
    with World(**SLOW) as world, as_a_person(world) as found:
        found.reactor = Reactor("sim", attempts=1)
        found.reactor.writes(API, KIND, "delete", "update")
        found.cluster.create("a")
        yield found


def test_a_finalizer_stays_while_a_write_of_its_clean_up_waits(desk):
    @desk.reactor.finalizer(API, KIND, name="acme.dev/db")
    async def release(event, ctx):
        with contextlib.suppress(Held):
            await ctx.call("drop", desk.drop, event.name, destructive="it was deleted")

    desk.start(asks=True)
    desk.cluster.delete("a")
    desk.world.run(30)
    assert (desk.names(), desk.states()) == (["a"], {"drop": "waiting"})
    desk.answer(desk.choose("drop"))
    assert (desk.names(), desk.dropped) == ([], ["a"])


def test_previous_does_not_move_on_while_a_write_waits(desk):
    @desk.reactor.on(API, KIND, changes=["spec"])
    async def handle(event, ctx):
        for name in event.previous["spec"].get("tables", ()) if event.previous else ():
            if name not in event.object["spec"]["tables"]:
                with contextlib.suppress(Held):
                    await ctx.call("drop", desk.drop, name, destructive="it left the spec")

    desk.cluster.edit("a", tables=["x", "y"])
    desk.start(asks=True)
    desk.cluster.edit("a", tables=["y"])
    desk.world.run(30)
    desk.answer(desk.choose("drop"))
    assert desk.dropped == ["x"]


def test_two_calls_in_a_row_can_be_approved_to_their_end(desk):
    @desk.reactor.finalizer(API, KIND, name="acme.dev/db")
    async def release(event, ctx):
        await ctx.call("first", desk.drop, "tables", destructive="it was deleted")
        await ctx.call("second", desk.drop, "user", destructive="it was deleted")

    desk.start(asks=True)
    desk.cluster.delete("a")
    desk.world.run(30)
    desk.answer(desk.choose("first"))
    desk.answer(desk.choose("second"))
    assert desk.states() == {"first": "waiting", "second": "approved"}
    desk.answer(desk.choose("first"))
    assert (desk.names(), desk.dropped, desk.plan()) == ([], ["tables", "tables", "user"], [])


def test_writes_leave_the_plan_as_they_are_made_while_the_cap_holds_the_rest(desk):
    @desk.reactor.on(API, KIND)
    async def handle(event, ctx):
        for each in await ctx.list(API, KIND, "default") if event.name == "a" else ():
            try:
                if each["metadata"]["name"] != "a":
                    await ctx.delete(each, reason="it is unused")
            except Held as held:
                if held.reason not in ("Approval", "Denied"):
                    raise

    desk.reactor.reads(API, KIND)
    desk.world.settings = dataclasses.replace(desk.world.settings, destructive_per_minute=5)
    for n in range(12):
        desk.cluster.create(f"w{n}")
    desk.start(asks=True)
    desk.answer(desk.choose(*desk.names()))
    assert len(desk.names()) == 8
    assert desk.states() == dict.fromkeys(desk.names()[1:], "approved")
    desk.world.run(300)
    assert (desk.names(), desk.plan()) == (["a"], [])


def test_a_denial_holds_when_another_event_asks_for_the_same_write(desk):
    @desk.reactor.on(API, KIND)
    async def handle(event, ctx):
        if event.name != "a" and (live := await ctx.get(API, KIND, "a", "default")):
            await ctx.delete(live, reason="an alert names it")

    desk.cluster.create("alert-1")
    desk.start(asks=True)
    desk.answer(desk.choose("a"), approved=False)
    desk.start()
    desk.cluster.create("alert-2")
    desk.world.run(30)
    assert "a" in desk.names()
    assert [each.state for each in desk.plan()] == ["denied", "denied"]


def test_a_plan_that_was_lost_comes_back_with_the_next_run(desk):
    @desk.reactor.on(API, KIND)
    async def handle(event, ctx):
        await ctx.delete(await ctx.live(), reason="it is old")

    desk.start(asks=True)
    desk.world.with_store(lambda store: store.state.purge(keys.EVERY))
    assert desk.plan() == []
    desk.world.with_store(lambda store: control.trigger(store, None, None, None))
    desk.world.run(30)
    assert desk.states() == {"a": "waiting"}


def test_a_dead_letter_has_nothing_waiting_until_it_runs_again(desk):
    is_broken = True

    @desk.reactor.on(API, KIND)
    async def handle(event, ctx):
        with contextlib.suppress(Held):
            await ctx.call("drop", desk.drop, event.name, destructive="it is unused")
        assert not is_broken

    desk.start(asks=True)
    assert (len(desk.world.letters()), desk.plan()) == (1, [])
    is_broken = False
    desk.world.with_store(lambda store: control.trigger(store, None, None, None))
    desk.world.run(60)
    assert desk.states() == {"drop": "waiting"}


def test_a_waiting_write_sleeps_though_the_handler_stamped_the_same_time_itself(desk):
    @desk.reactor.on(API, KIND, changes=["spec.wanted"])
    async def handle(event, ctx):
        now = ctx.now().isoformat()
        live = await ctx.update(await ctx.live(), {"spec": {"checkedAt": now}})
        await ctx.update(live, {"spec": {"stoppedAt": now}}, destructive="it is idle")

    desk.start(asks=True)
    assert (desk.states(), desk.cluster.calls["PATCH"]) == ({"a": "waiting"}, 1)


def test_a_move_to_another_cluster_takes_no_plan_along(desk):
    desk.reactor.on(API, KIND)(desk.handle)
    desk.cluster.edit("a", delete=True)
    desk.start(asks=True)
    assert desk.states() == {"a": "waiting"}
    for each in desk.world.processes:
        each.kill()
    move_to_another_cluster(desk.world)
    assert desk.plan() == []
