"""`ctx.call`, deadlines, logs and failure reports in the harness."""

import asyncio
import threading
import time

import pytest

from bus import Reactor, Reject
from bus.model.errors import UserError

POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"password": "hunter2"}}


def world_of(harness, behave, reactor=None, **options):
    reactor = reactor or Reactor("test")
    reactor.reads("v1", "Pod", "logs")
    reactor.on("v1", "Pod", deadline=options.pop("deadline", None))(behave)
    return harness(reactor, **options)


def never(*_, **__):
    raise AssertionError("the real function ran")


def test_the_harness_runs_only_stubs_and_records_no_argument(harness):
    answers = []

    async def behave(event, ctx):
        answers.append(await ctx.call("unstubbed", never, "private", destructive="it is old"))
        answers.append(await ctx.call("value", never, read_only=True))
        answers.append(await ctx.call("function", never, 1, name=2))
        answers.append(ctx.resources)

    world = world_of(harness, behave, resources="a pool")
    world.stub("value", 7)
    world.stub(
        "function", lambda first, name: (first, name, threading.current_thread() is threading.main_thread())
    )
    result = world.deliver(POD)
    assert answers == [None, 7, (1, 2, False), "a pool"]
    assert [(each.verb, each.kind, each.name, each.reason) for each in result.writes] == [
        ("call", "never", "unstubbed", "it is old"),
        ("call", "never", "function", None),
    ]
    assert ([each.name for each in result.requests], "private" in repr(result)) == (["value"], False)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda event, ctx: ctx.call(never, "a"), "a name and a function"),
        (lambda event, ctx: ctx.call("a", None), "not its result"),
        (lambda event, ctx: ctx.call("a", never, destructive=" "), "needs a reason"),
        (lambda event, ctx: ctx.call("a", never, destructive="x", read_only=True), "cannot be both"),
        (lambda event, ctx: ctx.call("a", never, [event.object["spec"]]), "holds a masked value"),
        (lambda event, ctx: ctx.logs("a"), "takes a pod"),
        (lambda event, ctx: ctx.logs(event.object, max_bytes=2**30), "max_bytes"),
        (lambda event, ctx: ctx.logs(event.object, lines=0), "at least one line"),
    ],
)
def test_a_mistake_is_rejected_with_its_cause(harness, call, cause):
    async def behave(event, ctx):
        await call(event, ctx)

    result = world_of(harness, behave).deliver(POD)
    assert (result.outcome, result.writes) == ("rejected", [])
    assert cause in result.error


@pytest.mark.parametrize("error", [StopIteration(), SystemExit(3), RuntimeError("for hunter22")])
def test_whatever_a_thread_raises_is_a_failure_without_its_password(harness, error):
    def fail(password):
        raise error

    async def behave(event, ctx):
        await ctx.call("log in", never, password="hunter22")

    world = world_of(harness, behave)
    world.stub("log in", fail)
    result = world.deliver(POD)
    assert (result.outcome, len(result.writes), "hunter22" in result.error) == ("failed", 1, False)


@pytest.mark.parametrize("own_timeout", [None, 0.01])
def test_an_attempt_ends_only_when_its_thread_has(harness, own_timeout):
    ended = []

    async def behave(event, ctx):
        async with asyncio.timeout(own_timeout):
            await ctx.call("slow", never)

    world = world_of(harness, behave, deadline=0.05)
    world.stub("slow", lambda: (time.sleep(0.3), ended.append(True)))
    result = world.deliver(POD)
    assert (result.outcome, ended) == ("failed", [True])
    assert ("its deadline of 0.05s" in result.error) == (own_timeout is None)


def test_a_plain_handler_is_pointed_to_call():
    with pytest.raises(UserError, match=r"async def.*ctx\.call"):
        Reactor("test").on("v1", "Pod")(lambda event, ctx: None)


def test_logs_keep_their_end(harness):
    async def behave(event, ctx):
        ctx.explain(await ctx.logs(event.object, lines=2, max_bytes=6))

    pod = POD | {"metadata": {"name": "a", "annotations": {"kubereactor/test-log": "one\ntwo\nthree"}}}
    assert world_of(harness, behave).deliver(pod).explanation == "\nthree"


@pytest.mark.parametrize(("masked", "end"), [(False, "er2 failed"), (True, "*** failed")])
def test_a_masked_log_is_cut_after_its_secrets_are_found(harness, masked, end):
    found = []

    async def behave(event, ctx):
        found.append(await ctx.logs(event.object, max_bytes=10, masked=masked))

    log = {"kubereactor/test-log": "login with password=hunter2 failed"}
    world_of(harness, behave).deliver(POD | {"metadata": {"name": "a", "annotations": log}})
    assert found == [end]


@pytest.mark.parametrize(
    ("error", "reported_after"), [(Reject("bad hunter2"), 0), (ConnectionError("bad hunter2"), 4)]
)
def test_a_dead_letter_is_reported_once_on_its_object(harness, error, reported_after):
    async def behave(event, ctx):
        await ctx.live()
        raise error

    world = world_of(harness, behave, Reactor("test", report_failures=True))
    results = [world.deliver(POD), *world.advance(600)]
    [(index, write)] = [(index, write) for index, each in enumerate(results) for write in each.writes]
    assert (index, write.verb, write.body["type"]) == (reported_after, "report", "Warning")
    assert write.body["message"].endswith("bad ***masked***")


def test_assert_idempotent_notices_a_change_of_state(harness):
    async def count(event, ctx):
        entry = await ctx.state.get("count")
        await ctx.state.set("count", entry.value + 1 if entry else 1, replaces=entry)

    with pytest.raises(AssertionError, match=r"changed ctx\.state: count"):
        world_of(harness, count).assert_idempotent(POD)
