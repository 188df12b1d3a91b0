"""`changes=`, `event.previous`, `unmasked=` and `ctx.live(Model)`."""

import dataclasses
import json

import pytest
from pydantic import BaseModel

from bus import Again, Event, Reactor, Reject
from bus.model.errors import UserError
from bus.model.objects import merged

API = "acme.dev/v1"
SHOP = {
    "apiVersion": API,
    "kind": "Shop",
    "metadata": {"name": "a", "labels": {"app.kubernetes.io/name": "a"}},
    "spec": {"size": 1, "password": "hunter2", "tills": [{"name": "a", "open": True}]},
}


def world_of(harness, behave=None, **options):
    reactor, events = Reactor("test"), []
    reactor.writes(API, "Shop", "update", "status")

    @reactor.on(API, "Shop", **options)
    async def handle(event, ctx):
        events.append(event)
        return behave and await behave(event, ctx)

    return harness(reactor), events


def edit(world, patch, **options):
    return world.deliver(merged(world.get(API, "Shop", "a"), patch), **options)


@pytest.mark.parametrize(
    ("changes", "patch", "runs"),
    [
        (["spec"], {"spec": {"size": 2}}, True),
        (["spec"], {"status": {"phase": "Ready"}}, False),
        (["spec"], {"metadata": {"labels": {"a": "b"}}}, False),
        (["spec"], {"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}, True),
        (["spec"], {"spec": {"password": "another"}}, True),
        (["spec.size"], {"spec": {"password": "another"}}, False),
        (["spec.size"], {"spec": {"size": None}}, True),
        (["spec.size"], {"spec": {"size": True}}, True),
        (["spec.absent.deeper"], {"spec": {"absent": {"other": 1}}}, False),
        (["spec.tills.open"], {"spec": {"tills": [{"name": "b", "open": True}]}}, False),
        (["spec.tills.open"], {"spec": {"tills": [{"name": "a", "open": False}]}}, True),
        (["metadata.labels.app.kubernetes.io/name"], {"metadata": {"labels": {"app": "b"}}}, False),
        (
            ["metadata.labels.app.kubernetes.io/name"],
            {"metadata": {"labels": {"app.kubernetes.io/name": "b"}}},
            True,
        ),
    ],
)
def test_which_edits_run_the_handler(harness, changes, patch, runs):
    world, events = world_of(harness, changes=changes)
    world.deliver(SHOP)
    assert (edit(world, patch).outcome, len(events)) == (("done", 2) if runs else ("skipped", 1))


def test_a_masked_field_that_no_generation_counts_runs_on_every_edit(harness):
    world, _ = world_of(harness, changes=["status"])
    world.deliver(SHOP | {"status": {"token": "first-one"}})
    assert edit(world, {"status": {"token": "second-one"}}).outcome == "done"


def test_deletions_wakes_timers_and_the_end_of_ignore_still_arrive(harness):
    async def behave(event, ctx):
        if live := await ctx.live():
            await ctx.update_status(live, {"runs": len(events)})
        return Again(after=60) if live else None

    world, events = world_of(harness, behave, changes=["spec"])
    world.deliver(SHOP)
    assert (world.advance(30), edit(world, {"status": {"other": 1}}).outcome) == ([], "skipped")
    assert len(world.advance(30)) == 1
    assert edit(world, {}, woken=True).outcome == "again"
    assert edit(world, {"metadata": {"annotations": {"kubereactor/ignore": ""}}}).outcome == "ignored"
    assert edit(world, {"metadata": {"annotations": None}}).outcome == "again"
    edit(world, {}, deleted=True)
    assert [event.deleted for event in events] == [False] * 4 + [True]


def test_an_unwanted_edit_neither_restarts_the_attempts_nor_revives_a_dead_letter(harness):
    async def fail(event, ctx):
        raise RuntimeError("no")

    world, events = world_of(harness, fail, changes=["spec"])
    world.deliver(SHOP)
    for n in range(40):
        edit(world, {"status": {"n": n}})
        world.advance(1)
    assert len(events) == 5


def test_a_change_that_was_read_live_and_then_undone_is_not_skipped(harness):
    acted_on = []

    async def behave(event, ctx):
        if not acted_on:
            world.put(merged(SHOP, {"spec": {"size": 2}}))
        acted_on.append((await ctx.live())["spec"]["size"])

    world, _ = world_of(harness, behave, changes=["spec.size"])
    world.deliver(SHOP)
    world.deliver(SHOP)
    assert acted_on == [2, 1]


class Spec(BaseModel):
    size: int


class Shop(BaseModel):
    spec: Spec


def test_previous_is_the_object_as_the_handler_last_finished_with_it(harness):
    reactor, seen = Reactor("test"), []

    @reactor.on(API, "Shop")
    async def handle(event: Event[Shop], ctx):
        seen.append((event.previous and event.previous.spec.size, event.object.spec.size))
        if event.object.spec.size == 2:
            raise Reject("not two")

    world = harness(reactor)
    for size in (1, 2, 3):
        world.deliver(merged(SHOP, {"spec": {"size": size}}))
        world.advance(10)
    edit(world, {}, deleted=True)
    world.deliver(SHOP)
    assert seen == [(None, 1), (1, 2), (1, 3), (3, 3), (None, 1)]
    assert world.state == {}


def test_previous_is_not_what_the_handler_did_to_its_copy(harness):
    async def behave(event, ctx):
        event.object["spec"].clear()

    world, events = world_of(harness, behave, changes=["spec"])
    world.deliver(SHOP)
    edit(world, {"spec": {"size": 2}})
    assert events[1].previous["spec"] == SHOP["spec"] | {"password": "***masked***"}


def test_previous_says_so_where_it_is_not_kept(harness):
    async def helper(event, ctx):
        return event.previous

    assert "changes=[...]" in world_of(harness, helper)[0].deliver(SHOP).error


def test_only_the_named_fields_are_unmasked(harness):
    world, events = world_of(harness, unmasked=["spec.passwordPolicy", "spec.users.token"])
    secret = {"passwordPolicy": {"pattern": "strong"}, "users": [{"token": "public", "password": "private"}]}
    world.deliver(merged(SHOP, {"spec": secret}))
    assert events[0].object["spec"] == SHOP["spec"] | secret | {
        "password": "***masked***",
        "users": [{"token": "public", "password": "***masked***"}],
    }


def test_a_live_model_can_be_written_to_and_a_misfit_names_its_field(harness):
    async def behave(event, ctx):
        shop = await ctx.live(Shop)
        await ctx.update_status(shop, {"size": shop.spec.size})

    world, _ = world_of(harness, behave)
    assert world.deliver(SHOP).writes[0].body == {"status": {"size": 1}}
    assert edit(world, {"spec": {"size": "big"}}).error.startswith("does not fit Shop: spec.size")


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("Pod", {"changes": "spec"}, r"write changes=\['spec'\]"),
        ("Pod", {"changes": []}, "names no field"),
        ("Pod", {"changes": ["spec.containers[*].image"]}, "through every item of a list"),
        ("Pod", {"changes": [".spec"]}, "is not a field"),
        ("Pod", {"changes": ["spec"], "only": ["status"]}, "add it to only="),
        ("Secret", {"changes": ["data"]}, "of a Secret only metadata"),
        ("Secret", {"unmasked": ["data"]}, "nothing of a Secret"),
        ("Pod", {"deadline": "5m"}, "a number of seconds"),
        ("Pod", {"deadline": 0}, "a number of seconds"),
    ],
)
def test_what_could_never_work_is_refused_at_import(kind, options, message):
    with pytest.raises(UserError, match=f"^reactor test: .*{message}"):
        Reactor("test").on("v1", kind, **options)


def test_an_event_is_still_plain_data(harness):
    world, events = world_of(harness)
    world.deliver(SHOP)
    assert Event(**json.loads(json.dumps(dataclasses.asdict(events[0])))) == events[0]
