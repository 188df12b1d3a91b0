"""The harness keeps records as a replica does."""

import contextlib

import pytest

from bus import Reactor

CONFIG = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "labels": {"mine": "yes"}}}


def reactor_of(handler, **watch):
    reactor = Reactor("test", attempts=3)
    reactor.writes("v1", "ConfigMap", "update", "delete")
    reactor.on("v1", "ConfigMap", **watch)(handler)
    return reactor


async def counts(event, ctx):
    live = await ctx.live()
    await ctx.update(live, {"data": {"n": str(int(live.get("data", {}).get("n", 0)) + 1)}})


@pytest.mark.parametrize("dry_run", [False, True])
def test_dry_run_is_false_unless_asked_for(harness, dry_run):
    async def tell(event, ctx):
        ctx.explain(ctx.dry_run)

    world = harness(reactor_of(tell), **({"dry_run": True} if dry_run else {}))
    assert world.deliver(CONFIG).explanation == str(dry_run)


async def stamps(event, ctx):
    await ctx.update(await ctx.live(), {"data": {"at": ctx.now().isoformat()}})


@pytest.mark.parametrize("handler", [counts, stamps])
def test_a_handler_that_its_own_writes_keep_running_is_found_out(harness, handler):
    world = harness(reactor_of(handler))
    with pytest.raises(AssertionError, match="second delivery wrote again"):
        world.assert_idempotent(CONFIG)
    with pytest.raises(AssertionError, match=f"keeps waking itself.*{handler.__name__}"):
        world.advance(1)


def test_such_a_handler_fails_even_a_test_that_never_moves_the_clock(pytester):
    pytester.makepyfile(f"""
        from {__name__} import CONFIG, counts, reactor_of

        def test_counts(harness):
            assert harness(reactor_of(counts)).deliver(CONFIG).outcome == "done"
    """)
    result = pytester.runpytest_inprocess("-p", "no:xdist", "-p", "no:timeout")
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["*keeps waking itself*"])


def add_record(name, *, ttl): ...


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ctx: ctx.call("add", add_record, "a", ttl=1, tll=3), "does not fit add_record.*'tll'"),
        (lambda ctx: ctx.call("find", add_record, "a", ttl=1, read_only=True), "'find' has no stub"),
    ],
)
def test_a_call_that_cannot_be_right_fails_the_test_even_if_the_handler_catches_it(harness, call, message):
    async def calls(event, ctx):
        with contextlib.suppress(Exception):
            await call(ctx)

    world = harness(reactor_of(calls))
    world.stub("add", lambda *_, **__: None)
    with pytest.raises(AssertionError, match=message):
        world.deliver(CONFIG)


@pytest.mark.parametrize("how", ["deleted", "left"])
def test_an_object_that_a_handler_removes_or_unlabels_comes_back_as_such(harness, how):
    async def remove(event, ctx):
        if event.deleted or event.left:
            ctx.explain("deleted" if event.deleted else "left")
        elif how == "deleted":
            await ctx.delete(await ctx.live(), reason="a test")
        else:
            await ctx.update(await ctx.live(), {"metadata": {"labels": None}})

    world = harness(reactor_of(remove, labels="mine"))
    world.deliver(CONFIG)
    assert [result.explanation for result in world.advance(0)] == [how]


def test_a_handlers_own_write_resets_nothing_when_it_fails(harness):
    async def writes_and_fails(event, ctx):
        await counts(event, ctx)
        raise RuntimeError

    world = harness(reactor_of(writes_and_fails))
    world.deliver(CONFIG)
    assert [len(world.advance(seconds)) for seconds in (0.9, 0.2, 2, 3600)] == [0, 1, 1, 0]


def test_a_wake_resets_no_attempts(harness):
    async def fails(event, ctx):
        if event.name == "waker":
            return await ctx.wake("v1", "ConfigMap", "a", "default")
        raise RuntimeError

    world = harness(reactor_of(fails))
    world.deliver(CONFIG)
    world.deliver(CONFIG | {"metadata": {"name": "waker"}})
    assert [len(world.advance(seconds)) for seconds in (0.5, 3600)] == [0, 2]


@pytest.mark.parametrize(("status", "goes_on"), [(0, True), (503, True), (404, False)])
def test_a_passing_failure_goes_on_after_its_dead_letter(harness, status, goes_on):
    async def post(event, ctx):
        (await ctx.http("POST", "http://hook.example/a")).raise_for_status()

    world = harness(reactor_of(post))
    world.reply("POST", "http://hook.example/a", status=status)
    world.deliver(CONFIG)
    world.advance(1000)
    world.reply("POST", "http://hook.example/a")
    assert [result.outcome for result in world.advance(300)] == ["done"] * goes_on


@pytest.mark.parametrize(
    ("kind", "namespaced", "namespace"),
    [("ClusterPlan", True, "default"), ("Region", False, None), ("ClusterIssuer", None, None)],
)
def test_a_declared_scope_decides_where_an_object_is_put(harness, kind, namespaced, namespace):
    reactor = Reactor("test")

    @reactor.on("a.test/v1", kind, namespaced=namespaced)
    async def tell(event, ctx):
        ctx.explain((await ctx.live())["metadata"].get("namespace"))

    obj = {"apiVersion": "a.test/v1", "kind": kind, "metadata": {"name": "a"}}
    assert harness(reactor).deliver(obj).explanation == str(namespace)
