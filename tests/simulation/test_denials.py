"""A denial holds until a person lifts it (P15). Times are virtual."""

import contextlib

import msgspec
import pytest

from bus import Held, Reactor
from bus.admin.plans import approvals, plan
from bus.model.stored import Answer
from tests.simulation.cluster import API, KIND
from tests.simulation.test_approvals import SLOW, as_a_person
from tests.simulation.world import World


@pytest.fixture
def desk():
    with World(**SLOW) as world, as_a_person(world) as found:
        found.cluster.create("a")
        yield found


def deploy(desk, name, write, **mode):
    """A version of the reactor whose only handler has this name, and awaits `write(ctx, live)`."""

    async def handle(event, ctx):
        if live := await ctx.live():
            await write(ctx, live)

    handle.__name__ = name
    desk.reactor = Reactor("sim")
    desk.reactor.writes(API, KIND, "delete", "update", "status")
    desk.reactor.on(API, KIND)(handle)
    desk.start(**mode)


def deleting(age):
    return lambda ctx, live: ctx.delete(live, reason=f"it is {age} days old")


WRITES = {
    "delete": lambda desk, n: deleting(n),
    "update": lambda desk, n: lambda ctx, live: ctx.update(live, {"spec": {"n": n}}, destructive=f"day {n}"),
    "call": lambda desk, n: lambda ctx, live: ctx.call("drop", desk.drop, n, destructive=f"day {n}"),
}


def is_untouched(desk):
    return desk.names() == ["a"] and not desk.spec("a") and not desk.dropped


@pytest.mark.parametrize("verb", WRITES)
@pytest.mark.parametrize("mode", ["asks", "dry_run"])
def test_it_outlasts_another_reason_change_and_handler_until_it_is_lifted(desk, verb, mode):
    deploy(desk, "old", WRITES[verb](desk, 1), **{mode: True})
    desk.answer(desk.choose("a", "drop"), approved=False)
    deploy(desk, "renamed", WRITES[verb](desk, 2))
    assert is_untouched(desk)
    assert {each.state for each in desk.plan()} == {"denied"}
    desk.answer([each for each in desk.choose("a", "drop") if not each.entry.dry_run])
    assert not is_untouched(desk)


def test_it_holds_for_another_verb_that_changes_the_object(desk):
    deploy(desk, "old", WRITES["update"](desk, 1), asks=True)
    desk.answer(desk.choose("a"), approved=False)
    deploy(desk, "new", lambda ctx, live: ctx.update_status(live, {"n": 2}, destructive="why not"))
    assert (desk.states(), desk.cluster.calls["PATCH"]) == ({"a": "denied"}, 0)


def test_it_does_not_hold_for_a_successor_or_a_neighbour(desk):
    desk.cluster.create("b")
    deploy(desk, "old", deleting(1), asks=True)
    desk.answer(desk.choose("a"), approved=False)
    desk.start()
    assert desk.names() == ["a"]
    desk.cluster.delete("a")
    desk.cluster.create("a")
    desk.world.run(30)
    assert desk.names() == []


def test_it_holds_though_the_write_changed_its_id_while_the_person_was_deciding(desk):
    deploy(desk, "old", WRITES["update"](desk, 1), asks=True)
    shown = desk.choose("a")
    deploy(desk, "renamed", WRITES["update"](desk, 2), asks=True)
    desk.answer(shown, approved=False)
    desk.start()
    assert is_untouched(desk)


def test_it_is_kept_while_nobody_wants_the_write():
    with World(lease=86400, watch_timeout=86400, sweep=86400, resync=86400) as world:
        world.bridge()
        world.run(1)
        for name, approved in (("yes", True), ("no", False)):
            answer = Answer(approved=approved, by=name, at=world.clock.now())
            world.with_store(lambda store, answer=answer: store.plans.give("sim", answer.by, answer))
        world.run(35 * 86400)
        assert [each.by for each in world.stored("control", Answer)] == ["no"]


def test_a_call_that_the_person_saw_beside_the_denied_one_goes_ahead(desk):
    def dropping(*tables):
        async def write(ctx, live):
            for table in tables:
                with contextlib.suppress(Held):
                    await ctx.call("drop", desk.drop, table, destructive="unused")

        return write

    deploy(desk, "old", dropping("x", "y"), asks=True)
    desk.answer(desk.choose("drop")[:1], approved=False)
    deploy(desk, "new", dropping("x", "y", "unseen"))
    assert desk.dropped == ["y"]
    assert [each.state for each in desk.plan()] == ["denied", "denied"]
    desk.answer(desk.choose("drop")[1:])
    assert "unseen" in desk.dropped and "x" not in desk.dropped


def test_a_denial_as_ccaecf3_stored_it_is_widened_by_the_next_bridge(desk):
    deploy(desk, "old", deleting(1), asks=True)
    [(key, *_)] = desk.choose("a")

    async def as_then(store):
        _, stored, revision = await store.plans.read(key)
        [write] = stored.writes = [msgspec.structs.replace(each, target="") for each in stored.writes]
        await store.plans.write(key, stored, revision)
        for its_key in (write.id, write.old_denial_key):
            await store.plans.give("sim", its_key, Answer(approved=False, by="ada", at=1))
        await store.streams["control"].delete((await store.control.migration("plans").read()).revision)

    desk.world.with_store(as_then)
    for each in desk.world.processes:
        each.kill()
    desk.world.bridge()
    desk.world.run(200)
    deploy(desk, "renamed", deleting(2))
    assert (desk.names(), desk.states()) == (["a"], {"a": "denied"})
    desk.answer(desk.choose("a"))
    assert desk.names() == []


def test_a_namespace_filter_takes_the_calls_that_are_made_for_its_objects(desk):
    for name in "bcd":
        desk.cluster.create(name, "team")

    async def clean_up(ctx, live):
        await ctx.call("drop", desk.drop, live["metadata"]["name"], destructive="unused")

    deploy(desk, "old", clean_up, asks=True)
    chosen = desk.world.with_store(
        lambda store: approvals.choose(store, (), plan.PlanFilter(namespace="team"))
    )
    desk.answer(chosen, approved=False)
    desk.start()
    assert (len(chosen), desk.dropped) == (3, ["a"])


def test_a_change_that_the_plan_showed_beside_the_denied_one_can_be_approved(desk):
    async def write(ctx, live):
        for field in ("x", "y"):
            with contextlib.suppress(Held):
                await ctx.update(live, {"spec": {field: 1}}, destructive=field)

    deploy(desk, "both", write, asks=True)
    by_reason = {each.entry.reason: each for each in desk.choose("a")}
    desk.answer([by_reason["x"]], approved=False)
    assert {each.reason: each.state for each in desk.plan()} == {"x": "denied", "y": "waiting"}
    desk.answer([by_reason["y"]])
    assert desk.spec("a") == {"y": 1}
