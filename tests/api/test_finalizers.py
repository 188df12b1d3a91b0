"""Finalizers in the harness. tests/simulation/test_operators.py has their races."""

import contextlib

import pytest
from pydantic import BaseModel

from bus import Again, Event, Reactor, Reject
from bus.model.errors import UserError

API, NAME = "acme.dev/v1", "acme.dev/dns"


def shop(name="a", **metadata):
    return {"apiVersion": API, "kind": "Shop", "metadata": {"name": name, **metadata}, "spec": {}}


def finalizers(world, name="a"):
    found = world.get(API, "Shop", name)
    return found and found["metadata"].get("finalizers", [])


def world_of(harness, clean_up, *, handles=True):
    reactor, calls = Reactor("test", attempts=2), []
    reactor.writes(API, "Shop", "status")

    @reactor.finalizer(API, "Shop", name=NAME)
    async def release(event, ctx):
        calls.append("release")
        return await clean_up(ctx)

    async def handle(event, ctx):
        calls.append("deleted" if event.deleted else (await ctx.live())["metadata"]["finalizers"])

    if handles:
        reactor.on(API, "Shop", labels="!other", changes=["spec"])(handle)
    return harness(reactor), calls


async def succeed(ctx):
    await ctx.update_status(await ctx.live(), {"phase": "Gone"})


def test_it_is_on_before_the_handler_and_off_after_the_clean_up(harness):
    world, calls = world_of(harness, succeed)
    world.deliver(shop())
    world.advance(60)
    assert world.deliver(shop(), deleted=True).outcome == "done"
    assert (world.advance(60), calls, finalizers(world)) == ([], [[NAME], "release", "deleted"], None)


def test_others_finalizers_stay_and_no_handler_runs_meanwhile(harness):
    world, calls = world_of(harness, succeed)
    world.deliver(shop(finalizers=["other.dev/x"]))
    world.deliver(world.get(API, "Shop", "a"), deleted=True)
    world.deliver(world.get(API, "Shop", "a"), woken=True)
    world.advance(60)
    assert (calls, finalizers(world)) == ([["other.dev/x", NAME], "release"], ["other.dev/x"])


@pytest.mark.parametrize("handles", [True, False])
def test_only_handled_objects_get_it_unless_there_is_no_handler(harness, handles):
    world, _ = world_of(harness, succeed, handles=handles)
    world.deliver(shop(labels={"other": ""}))
    assert finalizers(world) == ([] if handles else [NAME])


@pytest.mark.parametrize(
    ("ending", "runs"), [(RuntimeError("no"), 14), (Reject("no"), 1), (Again(after=600), 4)]
)
def test_it_stays_until_the_clean_up_returns(harness, ending, runs):
    async def clean_up(ctx):
        if isinstance(ending, Exception):
            raise ending
        return ending

    world, calls = world_of(harness, clean_up)
    world.deliver(shop(), deleted=True)
    world.advance(1800)
    assert (calls, finalizers(world)) == (["release"] * runs, [NAME])


def test_an_event_that_only_claims_a_deletion_runs_no_clean_up(harness):
    async def fail_once(ctx):
        world.put(shop(finalizers=[NAME], uid="1"))
        raise RuntimeError("no")

    world, calls = world_of(harness, fail_once, handles=False)
    world.deliver(shop(uid="1"), deleted=True)
    world.advance(60)
    assert (calls, finalizers(world)) == (["release"], [NAME])


def test_an_object_that_the_handler_cannot_read_gets_none(harness):
    class Sized(BaseModel):
        size: int

    reactor = Reactor("test")

    @reactor.finalizer(API, "Shop", name=NAME)
    @reactor.on(API, "Shop", labels="!other")
    async def both(event: Event[Sized], ctx): ...

    world = harness(reactor)
    assert (world.deliver(shop()).outcome, finalizers(world)) == ("rejected", [])


@pytest.mark.parametrize(
    "name", ["dns", "acme/dns", "acme.dev/", "acme.dev/a/b", "acme.dev/" + "a" * 64, None]
)
def test_a_name_that_the_server_would_refuse_or_warn_of_is_refused(name):
    with pytest.raises(UserError, match="cannot name a finalizer"):
        Reactor("test").finalizer(API, "Shop", name=name)


def test_an_object_that_went_without_its_finalizer_runs_no_clean_up(harness):
    world, calls = world_of(harness, succeed, handles=False)
    assert (world.deliver(shop(), final_state_unknown=True).outcome, calls) == ("done", [])


@pytest.mark.parametrize(
    ("api_version", "namespace", "is_refused"),
    [
        ("a.dev/v1", None, True),
        ("a.dev/v2", "shop", True),
        ("a.dev/v1", "ci", False),
        ("b.dev/v1", "shop", False),
    ],
)
def test_two_clean_ups_may_share_a_name_only_for_different_objects(api_version, namespace, is_refused):
    reactor = Reactor("clusters")

    async def first(event, ctx): ...

    async def second(event, ctx): ...

    reactor.finalizer("a.dev/v1", "Cluster", name="acme.dev/dns", namespace="shop")(first)
    refusal = pytest.raises(UserError, match="first and second both clean up for")
    with refusal if is_refused else contextlib.nullcontext():
        reactor.finalizer(api_version, "Cluster", name="acme.dev/dns", namespace=namespace)(second)
    assert len(reactor._handlers) == 2 - is_refused
