"""Right reactors of shapes that could raise a false alarm."""

import asyncio
import base64
import datetime
import itertools
import secrets

import pytest

from bus import Again, HttpError, Reactor, Reject
from tests.verify.planted import API, KIND, app, core, ensure, get, on_live, outside, status, steps


@pytest.fixture
def reactor():
    reactor = Reactor("right")
    reactor.writes(API, KIND, "update", "status")
    for kind in ("ConfigMap", "Secret", "Pod"):
        reactor.writes("v1", kind, "create", "update", "delete")
        reactor.reads("v1", kind)
    return reactor


def test_replicas_with_random_names_that_the_status_lists(verify, reactor):
    @on_live(reactor)
    async def reconcile(live, ctx):
        pods = await ctx.list("v1", "Pod", "default")
        while len(pods) < live["spec"]["size"]:
            pods.append(await ctx.create(core("Pod", f"web-{secrets.token_hex(4)}", live)))
        while len(pods) > live["spec"]["size"]:
            await ctx.delete(pods.pop(), reason="scaled down")
        found = sorted((each["metadata"]["name"], each["metadata"]["uid"]) for each in pods)
        await ctx.update_status(live, {"pods": found})

    verify(reactor, steps(app(size=2), app(size=4), app(size=3)))


def test_an_hourly_resync_that_makes_up_for_errors_and_for_what_it_does_not_watch(verify, reactor):
    @on_live(reactor, changes=["spec"])
    async def resync(live, ctx):
        try:
            up = (await ctx.http("GET", "https://cloud.example/health")).status == 200
        except HttpError:
            up = False
        live = await ctx.condition(live, "Up", up, reason="Probed")
        await ctx.update_status(live, {"colour": (await get(ctx, "ConfigMap", "theme"))["data"]["colour"]})
        return Again(after=3600)

    def story(world):
        world.deliver(app())
        world.deliver(core("ConfigMap", "theme", colour="blue"))

    verify(reactor, story, [core("ConfigMap", "theme", colour="red")])


def test_a_count_of_webhooks_that_only_the_state_has(verify, reactor):
    @reactor.on_webhook("vote")
    async def vote(event, ctx):
        entry = await ctx.state.get("votes")
        votes = sorted({*(entry.value if entry else ()), event.id})
        await ctx.state.set("votes", votes, replaces=entry)
        shown = await get(ctx, "ConfigMap", "votes")
        await ctx.update(shown, {"data": {"n": str(len((await ctx.state.get("votes")).value))}})

    def story(world):
        for id in ("a", "b", "a", "c"):
            world.deliver_webhook("vote", {}, id=id)
        assert world.get("v1", "ConfigMap", "votes")["data"] == {"n": "3"}

    verify(reactor, story, [core("ConfigMap", "votes")])


def test_the_last_webhook_wins_and_the_report_says_that_order_matters(verify, reactor):
    @reactor.on_webhook("deploy")
    async def deploy(event, ctx):
        await ctx.update(await get(ctx, "ConfigMap", "image"), {"data": event.object})

    def story(world):
        for tag in "12":
            world.deliver_webhook("deploy", {"tag": tag})

    report = verify(reactor, story, [core("ConfigMap", "image")])
    assert report.orders == ["the webhook deploy (id 1) and the webhook deploy (id 2)"]


def test_a_job_that_the_story_finishes_and_its_duration(verify, reactor):
    @on_live(reactor)
    async def reconcile(live, ctx):
        if not (began := status(live).get("began")):
            live = await ctx.update_status(live, {"began": (began := ctx.now().isoformat())})
        await ensure(ctx, core("Pod", "job", live))
        if status(await get(ctx, "Pod", "job")).get("phase") != "Succeeded":
            return Again(after=5)
        if "seconds" not in status(live):
            took = ctx.now() - datetime.datetime.fromisoformat(began)
            await ctx.update_status(live, {"seconds": int(took.total_seconds())})
        return None

    def story(world):
        assert world.deliver(app()).outcome == "again"
        world.advance(12)
        world.deliver(world.get("v1", "Pod", "job") | {"status": {"phase": "Succeeded"}})
        return world.get(API, KIND, "a")

    verify(reactor, story)


def test_an_outside_system_that_is_down_for_a_while_and_a_version_that_is_rejected(verify, reactor):
    @on_live(reactor, changes=["spec"])
    async def reconcile(live, ctx):
        if live["spec"]["size"] < 0:
            raise Reject("the size is negative")
        await ctx.call("resize", outside, live["spec"]["size"])

    def story(world):
        cloud = {}
        world.stub("resize", ConnectionError("it is down"))
        steps(app(size=1), app(size=-1), app(size=2))(world)
        world.advance(20)
        world.stub("resize", lambda size: cloud.update(size=size))
        world.advance(60)
        assert cloud == {"size": 2}

    verify(reactor, story)


def test_a_password_in_two_places_made_in_tasks_and_threads(verify, reactor):
    async def copy(ctx, live, name):
        await asyncio.sleep(30)
        await ensure(ctx, core("Secret", name, live, **(await get(ctx, "Secret", "login"))["data"]))

    @on_live(reactor)
    async def reconcile(live, ctx):
        password = base64.b64encode((await asyncio.to_thread(secrets.token_hex)).encode()).decode()
        await ensure(ctx, core("Secret", "login", live, password=password))
        async with asyncio.TaskGroup() as tasks:
            for name in ("one", "two"):
                tasks.create_task(copy(ctx, live, name))

    verify(reactor, steps(app(), app(size=1), None, app()))


def test_a_list_that_the_handler_shares_with_the_story_is_not_lost_in_a_crash(verify, reactor):
    seen = set()

    @on_live(reactor)
    async def reconcile(live, ctx):
        seen.add(live["metadata"]["name"])
        await ctx.update_status(live, {"seen": True})

    def story(world):
        seen.clear()
        steps(app("a"), app("b"))(world)
        return seen

    verify(reactor, story)


def test_an_edit_keeps_what_the_reactor_wrote_and_drops_what_the_story_left_out(verify, reactor):
    @on_live(reactor)
    async def reconcile(live, ctx):
        if "token" not in live["metadata"].get("annotations", {}):
            await ctx.update(live, {"metadata": {"annotations": {"token": secrets.token_hex()}}})

    def story(world):
        world.deliver(app(size=1, extra=True))
        token = world.get(API, KIND, "a")["metadata"]["annotations"]
        world.advance(1)
        world.deliver(app(size=2))
        after = world.get(API, KIND, "a")
        assert (after["metadata"]["annotations"], after["spec"]) == (token, {"size": 2})

    verify(reactor, story)


def test_machines_that_the_outside_system_numbers(verify, reactor):
    @on_live(reactor)
    async def reconcile(live, ctx):
        await ctx.update_status(live, {"id": await ctx.call("ensure", outside, live["metadata"]["uid"])})

    @reactor.finalizer(API, KIND, name="acme.dev/machine")
    async def clean_up(event, ctx):
        await ctx.call("remove", outside, event.uid)

    def story(world):
        machines, numbers = {}, itertools.count(1)
        world.stub("ensure", lambda uid: machines.get(uid) or machines.setdefault(uid, f"vm-{next(numbers)}"))
        world.stub("remove", lambda uid: machines.pop(uid, None))
        steps(app(), None, app())(world)
        return machines

    verify(reactor, story)
