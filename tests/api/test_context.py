"""The guards of `ctx`, and the harness that users test with."""

import asyncio

import pydantic
import pytest

from bus import Again, Conflict, Duration, Event, Reactor, Settings, Unavailable
from bus.testing import Harness

CONFIG = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"password": "hunter2"}}


def reactor_of(handler, **options):
    reactor = Reactor("test", **options)
    reactor.writes("v1", "ConfigMap", "create", "update", "delete")
    reactor.writes("v1", "Event", "create")
    reactor.on("v1", "ConfigMap")(handler)
    return reactor


async def writes_a_copy_of_the_event(event, ctx):
    await ctx.update(dict(event.object), {"data": {"a": "b"}})


async def copies_the_mask(event, ctx):
    await ctx.update(await ctx.live(), {"data": {"copy": event.object["data"]["password"]}})


async def reads_undeclared(event, ctx):
    await ctx.get("v1", "Secret", "a", "default")


async def writes_undeclared(event, ctx):
    await ctx.update_status(await ctx.live(), {"a": "b"})


async def generates_a_name(event, ctx):
    await ctx.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "a-"}})


async def creates_a_copy(event, ctx):
    live = await ctx.live()
    await ctx.create(live | {"metadata": live["metadata"] | {"name": "copy"}})


async def gives_no_reason(event, ctx):
    await ctx.delete(await ctx.live(), reason="")


async def returns_a_value(event, ctx):
    return {"status": "ok"}


async def writes_twice_from_one_read(event, ctx):
    live = await ctx.live()
    await ctx.update(live, {"data": {"a": "1"}})
    await ctx.update(live, {"data": {"a": "2"}})


async def exits(event, ctx):
    raise SystemExit(3)


async def cancels_itself(event, ctx):
    raise asyncio.CancelledError


async def fails_in_a_group(event, ctx):
    raise ExceptionGroup("tasks", [Unavailable("away")])


@pytest.mark.parametrize(
    ("handler", "outcome", "error"),
    [
        (writes_a_copy_of_the_event, "rejected", "use `await ctx.live()`"),
        (copies_the_mask, "rejected", "holds a masked value"),
        (reads_undeclared, "rejected", 'add reactor.reads("v1", "Secret", "get")'),
        (writes_undeclared, "rejected", 'add reactor.writes("v1", "ConfigMap", "status")'),
        (generates_a_name, "rejected", "A fixed name"),
        (creates_a_copy, "rejected", "resourceVersion: leave it out"),
        (gives_no_reason, "rejected", "needs a reason"),
        (returns_a_value, "rejected", "not dict"),
        (writes_twice_from_one_read, "conflict", "changed after it was read"),
        (exits, "failed", "SystemExit: 3"),
        (cancels_itself, "failed", "CancelledError"),
        (fails_in_a_group, "outage", "away"),
    ],
)
def test_mistakes_are_refused_with_what_to_change(handler, outcome, error):
    # Not the fixture, which would also find that one of these handlers never settles.
    result = Harness(reactor_of(handler)).deliver(CONFIG)
    assert result.outcome == outcome
    assert error in result.error


def test_a_change_made_in_place_is_written_and_its_diff_is_masked(harness):
    async def rotate(event, ctx):
        live = await ctx.live()
        live["data"]["password"] = "hunter3"
        await ctx.update(live, {"data": live["data"]})
        await ctx.report(live, "Rotated", "from hunter2")

    world = harness(reactor_of(rotate))
    update, report = world.deliver(CONFIG).writes
    assert world.get("v1", "ConfigMap", "a")["data"] == {"password": "hunter3"}
    assert update.diff == '- data.password: "***masked***"\n+ data.password: "***masked***"'
    assert report.body["message"] == "from ***masked***"


def test_an_update_that_changes_nothing_and_a_repeated_report_are_not_sent(harness):
    async def greet(event, ctx):
        await ctx.report(await ctx.update(await ctx.live(), {"data": {"a": "b"}}), "Greeted", "hello")

    world = harness(reactor_of(greet))
    assert [write.verb for write in world.deliver(CONFIG).writes] == ["update", "report"]
    assert world.deliver(world.get("v1", "ConfigMap", "a")).writes == []


def test_assert_idempotent_can_fail(harness):
    async def post(event, ctx):
        await ctx.http("POST", "http://hook.example/a")

    with pytest.raises(AssertionError, match=r"wrote again: http POST hook\.example"):
        harness(reactor_of(post)).assert_idempotent(CONFIG)


def test_an_object_that_does_not_fit_its_model_is_rejected_with_the_field(harness):
    class Data(pydantic.BaseModel):
        replicas: int

    class Config(pydantic.BaseModel):
        data: Data

    async def typed(event: Event[Config], ctx):
        ctx.explain(f"{event.object.data.replicas + 1}")

    world = harness(reactor_of(typed))
    assert world.deliver(CONFIG | {"data": {"replicas": "2"}}).explanation == "3"
    assert "data.replicas: Field required" in world.deliver(CONFIG).error


def test_the_clock_runs_timers_and_retries_and_a_newer_version_cancels_them(harness):
    class Timing(Settings):
        wait: Duration = 1

    async def tick(event, ctx):
        return Again(after=ctx.settings.wait) if "data" in event.object else 1 / 0

    world = harness(reactor_of(tick, settings=Timing, attempts=3), settings={"wait": "1m"})
    world.deliver(CONFIG)
    assert [len(world.advance(seconds)) for seconds in (59, 1, 120)] == [0, 1, 2]
    world.deliver({key: CONFIG[key] for key in ("apiVersion", "kind", "metadata")})
    assert [result.outcome for result in world.advance(3600)] == ["failed", "failed"]


def test_state_is_compare_and_set_and_expires(harness):
    async def remember(event, ctx):
        first = await ctx.state.set("a.b c", [1], replaces=None, ttl=10)
        await ctx.state.set("a.b c", [2], replaces=first, ttl=10)
        for stale in (None, first):
            with pytest.raises(Conflict):
                await ctx.state.set("a.b c", [3], replaces=stale)
        await ctx.state.delete(await ctx.state.set("a2", 0, replaces=None))
        ctx.explain([entry.key for entry in await ctx.state.list("a")])

    world = harness(reactor_of(remember))
    for _ in range(2):
        assert world.deliver(CONFIG).explanation == "['a.b c']"
        assert world.state == {"a.b c": [2]}
        world.advance(10)
        assert world.state == {}


def test_once_repeats_only_an_effect_that_failed(harness):
    async def notify(event, ctx):
        async def post():
            (await ctx.http("POST", "http://hook.example/a")).raise_for_status()

        await ctx.once(event.uid, post)

    world = harness(reactor_of(notify))
    world.reply("POST", "http://hook.example/a", status=500)
    assert world.deliver(CONFIG).error == "hook.example answered 500"
    world.reply("POST", "http://hook.example/a")
    assert [len(result.writes) for result in (*world.advance(1), world.deliver(CONFIG))] == [1, 0]
