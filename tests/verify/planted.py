"""Small reactors with one planted bug each. With `bug=False` each gives its right twin.

A case declares its handlers on the reactor that it is given, and returns its story.
"""

import asyncio
import base64
import contextlib
import os
import random
import secrets
import time
import uuid

from bus import Again, AlreadyExists, ApiError, Conflict, HttpError, Reactor

API, KIND = "acme.dev/v1", "App"
NAMESPACE = os.environ.get("PLANTED_NAMESPACE", "default")
CASES = {}


def case(*faults):
    """Each of these faults alone must show the bug."""

    def add(function):
        CASES[function.__name__] = (function, faults)
        return function

    return add


def build(name, bug):
    reactor = Reactor("planted")
    reactor.writes(API, KIND, "update", "status")
    reactor.reads(API, KIND)
    for kind in ("ConfigMap", "Secret", "Pod"):
        reactor.writes("v1", kind, "create", "update", "delete")
        reactor.reads("v1", kind)
    return reactor, CASES[name][0](reactor, bug)


def app(name="a", **spec):
    return {"apiVersion": API, "kind": KIND, "metadata": {"name": name, "namespace": NAMESPACE}, "spec": spec}


def core(kind, name, owner=None, labels=None, **data):
    metadata = {"name": name, "namespace": NAMESPACE, "labels": labels or {}}
    if owner:
        its = owner["metadata"]
        metadata["ownerReferences"] = [
            {"apiVersion": API, "kind": KIND, "name": its["name"], "uid": its["uid"]}
        ]
    content = {"spec": {"containers": [{"name": "a", "image": "a"}]}} if kind == "Pod" else {"data": data}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **content}


def status(live):
    return live.get("status", {})


def outside(*_):
    raise AssertionError("a real function was called")


async def get(ctx, kind, name, **options):
    return await ctx.get("v1", kind, name, NAMESPACE, **options)


async def ensure(ctx, obj):
    with contextlib.suppress(AlreadyExists):
        await ctx.create(obj)


def on_live(reactor, **options):
    """A handler of Apps that exist, which is given the live object."""

    def add(function):
        async def handle(event, ctx):
            return await function(live, ctx) if (live := await ctx.live()) else None

        handle.__name__ = function.__name__
        reactor.on(API, KIND, **options)(handle)

    return add


def steps(*objects):
    """None deletes the App."""

    def story(world):
        for obj in objects:
            world.deliver(obj or app(), deleted=not obj)

    return story


def with_cloud(story):
    """The outside system is a set of names."""

    def whole(world):
        cloud = set()
        world.stub("add", cloud.add)
        world.stub("drop", cloud.discard)
        story(world)
        return cloud

    return whole


@case("crash-after", "lost-reply", "outage")
def first_child_stands_for_all(reactor, bug):
    @on_live(reactor)
    async def reconcile(live, ctx):
        if bug and await get(ctx, "ConfigMap", "config"):
            return
        await ensure(ctx, core("ConfigMap", "config", live))
        await ensure(ctx, core("Pod", "server", live))

    return steps(app())


@case("crash-after")
def status_before_the_work(reactor, bug):
    @on_live(reactor)
    async def reconcile(live, ctx):
        if status(live).get("phase") != "Ready":
            if not bug:
                await ensure(ctx, core("Pod", "server", live))
            await ctx.update_status(live, {"phase": "Ready"})
            await ensure(ctx, core("Pod", "server", live))

    return steps(app())


@case("crash-after", "conflict", "lost-reply")
def random_name_noted_afterwards(reactor, bug):
    @on_live(reactor)
    async def reconcile(live, ctx):
        if not (name := status(live).get("pod")):
            name = f"job-{secrets.token_hex(4)}"
            if bug:
                await ctx.create(core("Pod", name, live))
            await ctx.update_status(live, {"pod": name})
        await ensure(ctx, core("Pod", name, live))

    return steps(app())


@case("crash-after")
def name_made_of_the_time(reactor, bug):
    @reactor.on_schedule("0 3 * * *")
    async def back_up(event, ctx):
        await ensure(ctx, core("Pod", f"backup-{(ctx.now() if bug else event.tick):%H%M%S}"))

    return lambda world: world.advance(86400)


@case("crash-after")
def create_that_cannot_be_repeated(reactor, bug):
    @on_live(reactor)
    async def reconcile(live, ctx):
        if not status(live):
            await (ctx.create(core("Pod", "server")) if bug else ensure(ctx, core("Pod", "server")))
            await ctx.update_status(live, {"phase": "Ready"})

    return steps(app())


@case("crash-after")
def password_made_again(reactor, bug):
    @on_live(reactor)
    async def reconcile(live, ctx):
        if status(live):
            return
        password = secrets.token_urlsafe()
        await ensure(
            ctx, core("Secret", "login", live, password=base64.b64encode(password.encode()).decode())
        )
        if not bug:
            password = base64.b64decode((await get(ctx, "Secret", "login"))["data"]["password"]).decode()
        await ctx.call("set", outside, password)
        await ctx.update_status(live, {"phase": "Ready"})

    def story(world):
        database = {}
        world.stub("set", lambda password: database.update(password=password))
        world.deliver(app())
        return database

    return story


@case("crash-after", "lost-reply")
def increment_behind_once(reactor, bug):
    @reactor.on_webhook("grow")
    async def grow(event, ctx):
        async def add():
            live = await ctx.get(API, KIND, "a", NAMESPACE)
            if event.id not in (seen := live["spec"].get("seen", [])):
                change = {"size": live["spec"]["size"] + 1} | ({} if bug else {"seen": [*seen, event.id]})
                await ctx.update(live, {"spec": change})

        await ctx.once(event.id, add)

    def story(world):
        world.put(app(size=1))
        world.deliver_webhook("grow", {})
        world.deliver_webhook("grow", {})

    return story


@case("lost-reply", "crash-after")
def charge_without_a_key(reactor, bug):
    @reactor.on_emitted("order")
    async def charge(event, ctx):
        await ctx.call("charge", outside, uuid.uuid4().hex if bug else event.id, event.object["total"])

    def story(world):
        charges = {}
        world.stub("charge", charges.setdefault)
        world.deliver_emitted("order", {"total": 7})
        return sum(charges.values())

    return story


@case("crash-after")
def emit_with_a_random_id(reactor, bug):
    @on_live(reactor, changes=["spec"])
    async def announce(live, ctx):
        if not status(live):
            await ctx.emit("born", {}, id=uuid.uuid4().hex if bug else live["metadata"]["uid"])
            await ctx.update_status(live, {"announced": True})

    @reactor.on_emitted("born")
    async def welcome(event, ctx):
        await ensure(ctx, core("Pod", f"welcome-{event.id}"))

    return steps(app())


@case("crash-after")
def finalizer_off_before_the_clean_up(reactor, bug):
    @on_live(reactor)
    async def reconcile(live, ctx):
        if "deletionTimestamp" not in live["metadata"]:
            await ctx.update(live, {"metadata": {"finalizers": ["acme.dev/bucket"]}})
            await ctx.call("add", outside, "bucket")
            return
        if not bug:
            await ctx.call("drop", outside, "bucket")
        await ctx.update(live, {"metadata": {"finalizers": None}})
        await ctx.call("drop", outside, "bucket")

    return with_cloud(steps(app(), None))


@case("crash-after", "lost-reply")
def clean_up_that_fails_the_second_time(reactor, bug):
    @on_live(reactor)
    async def reconcile(live, ctx):
        await ctx.call("add", outside, "bucket")

    @reactor.finalizer(API, KIND, name="acme.dev/bucket")
    async def clean_up(event, ctx):
        with contextlib.suppress(*([] if bug else [KeyError])):
            await ctx.call("remove", outside, "bucket")

    def story(world):
        cloud = set()
        world.stub("add", cloud.add)
        world.stub("remove", cloud.remove)
        steps(app(), None)(world)

    return story


@case("skip", "unseen")
def clean_up_only_if_the_deletion_is_seen_coming(reactor, bug):
    @reactor.on(API, KIND)
    async def reconcile(event, ctx):
        if not event.deleted and event.object["spec"].get("draining"):
            await ctx.call("drop", outside, "member")
        elif not event.deleted:
            await ctx.call("add", outside, "member")
        elif not bug:
            await ctx.call("drop", outside, "member")

    return with_cloud(steps(app(), app(draining=True), None))


@case("skip")
def waits_for_a_phase_that_passes(reactor, bug):
    @reactor.on(API, KIND)
    async def reconcile(event, ctx):
        if event.object["spec"]["phase"] in (["Running"] if bug else ["Running", "Done"]):
            await ensure(ctx, core("ConfigMap", "started"))

    return steps(app(phase="Pending"), app(phase="Running"), app(phase="Done"))


@case("passed-over")
def misses_a_phase_while_others_are_handled(reactor, bug):
    waits_for_a_phase_that_passes(reactor, bug)
    return steps(app(phase="Running"), app("b", phase="Pending"), app(phase="Done"))


@case("skip", "unseen")
def misses_a_phase_of_a_story_that_pauses(reactor, bug):
    waits_for_a_phase_that_passes(reactor, bug)

    def story(world):
        world.deliver(app(phase="Pending"))
        for phase, pause in (("Running", 3600), ("Done", 0)):
            world.deliver(world.get(API, KIND, "a") | {"spec": {"phase": phase}})
            world.advance(pause)

    return story


@case("crash-after")
def url_has_another_password(reactor, bug):
    @on_live(reactor)
    async def reconcile(live, ctx):
        password = secrets.token_urlsafe()
        await ensure(ctx, core("ConfigMap", "login", password=password))
        if not bug:
            password = (await get(ctx, "ConfigMap", "login"))["data"]["password"]
        await ensure(ctx, core("ConfigMap", "client", url=f"postgres://app:{password}@db"))

    return steps(app())


@case("skip")
def scales_down_by_one(reactor, bug):
    @on_live(reactor, changes=["spec"])
    async def reconcile(live, ctx):
        size = live["spec"]["size"]
        for number in range(size):
            await ensure(ctx, core("Pod", f"member-{number}", live))
        for number in range(size, size + 1 if bug else 3):
            if pod := await get(ctx, "Pod", f"member-{number}"):
                await ctx.delete(pod, reason="scaled down")

    return steps(app(size=3), app(size=2), app(size=1))


@case("late-deletion")
def deletion_hits_the_successor(reactor, bug):
    @reactor.on(API, KIND)
    async def reconcile(event, ctx):
        name = f"volume-{event.name if bug else event.uid}"
        if not event.deleted:
            await ensure(ctx, core("ConfigMap", name))
        elif volume := await get(ctx, "ConfigMap", name):
            await ctx.delete(volume, reason="its App is gone")

    return steps(app(), None, app())


@case("late-deletion", "skip")
def successor_inherits_the_old_data(reactor, bug):
    @on_live(reactor)
    async def reconcile(live, ctx):
        wanted = {"seed": live["spec"]["seed"]}
        if not (found := await get(ctx, "ConfigMap", "data")):
            await ctx.create(core("ConfigMap", "data", **wanted))
        elif not bug:
            await ctx.update(found, {"data": wanted})

    @reactor.on(API, KIND)
    async def tidy(event, ctx):
        found = event.deleted and await get(ctx, "ConfigMap", "data")
        if found and not await ctx.get(API, KIND, "a", NAMESPACE):
            await ctx.delete(found, reason="its App is gone")
            await ctx.wake(API, KIND, "a", NAMESPACE)

    return steps(app(seed="1"), None, app(seed="2"))


@case("stale-event")
def acts_on_the_event_and_records_the_live_generation(reactor, bug):
    @reactor.on(API, KIND)
    async def reconcile(event, ctx):
        live = await ctx.live()
        if (event.object if bug else live)["spec"].get("retired"):
            await ctx.update_status(
                live, {"serving": False, "observedGeneration": live["metadata"]["generation"]}
            )
        elif status(live).get("observedGeneration") != live["metadata"]["generation"]:
            await ctx.update_status(
                live, {"serving": True, "observedGeneration": live["metadata"]["generation"]}
            )

    return steps(app(), app(retired=True), app())


@case("stale-cache")
def collects_by_the_cache(reactor, bug):
    @on_live(reactor)
    async def note(live, ctx):
        pass

    @reactor.on("v1", "Pod")
    async def collect(event, ctx):
        if (pod := await ctx.live()) and not await ctx.get(API, KIND, "a", NAMESPACE, cached=bug):
            await ctx.delete(pod, reason="its App does not exist")

    return steps(app(), core("Pod", "worker"))


@case("lag")
def counts_its_pods_in_the_cache(reactor, bug):
    @reactor.on("v1", "Pod")
    async def watch(event, ctx):
        pass

    @on_live(reactor)
    async def reconcile(live, ctx):
        if not await ctx.list("v1", "Pod", NAMESPACE, cached=bug):
            await ctx.create(core("Pod", f"worker-{uuid.uuid4().hex[:5]}", live))
        await ctx.update_status(live, {"phase": "Ready"})

    return steps(app())


@case("crash-with-stale-bus")
def trusts_the_event_that_its_write_is_missing(reactor, bug):
    @reactor.on(API, KIND)
    async def grant(event, ctx):
        live = await ctx.live()
        if not status(event.object if bug else live).get("granted"):
            await ctx.update_status(live, {"granted": True, "credit": status(live).get("credit", 0) + 10})

    return steps(app())


@case("repeat")
def counts_its_runs_as_edits(reactor, bug):
    @on_live(reactor, changes=["spec"])
    async def reconcile(live, ctx):
        revision = status(live).get("revision", 0) + 1 if bug else live["metadata"]["generation"]
        await ctx.update_status(live, {"revision": revision})

    return steps(app())


@case("wipe")
def remembers_its_child_only_in_the_state(reactor, bug):
    @on_live(reactor)
    async def reconcile(live, ctx):
        fresh = secrets.token_hex(4) if bug else live["metadata"]["uid"]
        entry = await ctx.state.get("pod") or await ctx.state.set("pod", f"pod-{fresh}", replaces=None)
        await ensure(ctx, core("Pod", entry.value, live))

    return steps(app())


@case("wipe")
def takes_no_previous_object_for_a_creation(reactor, bug):
    @reactor.on(API, KIND, changes=["spec"])
    async def reconcile(event, ctx):
        live = await ctx.live()
        if bug and not event.previous:
            await ctx.create(core("ConfigMap", "first-run"))
        elif not bug:
            await ensure(ctx, core("ConfigMap", "first-run"))
        await ctx.update_status(live, {"phase": "Ready"})

    return steps(app())


@case("crash-after", "repeat")
def remembers_in_the_process(reactor, bug):
    started = set()

    @on_live(reactor)
    async def reconcile(live, ctx):
        if (uid := live["metadata"]["uid"]) not in started:
            await ensure(ctx, core("Pod", f"run-{secrets.token_hex(4) if bug else uid}", live))
            started.add(uid)

    return steps(app())


@case("overtake")
def two_take_the_same_port(reactor, bug):
    @on_live(reactor)
    async def reconcile(live, ctx):
        name = live["metadata"]["name"]
        if status(live):
            return
        if bug:
            port = 80 + sum(bool(status(each)) for each in await ctx.list(API, KIND, NAMESPACE))
        else:
            table = await get(ctx, "ConfigMap", "ports")
            port = int(table["data"].get(name, 80 + len(table["data"])))
            await ctx.update(table, {"data": {name: str(port)}})
        await ctx.update_status(live, {"port": port})

    def story(world):
        world.put(core("ConfigMap", "ports"))
        world.deliver(app("a"))
        world.advance(5)
        steps(app("b"), app("a", size=2))(world)

    return story


@case("interleave")
def reads_again_and_overwrites(reactor, bug):
    @on_live(reactor)
    async def reconcile(live, ctx):
        index = await get(ctx, "ConfigMap", "index")
        names = sorted({*index["data"]["names"].split(), live["metadata"]["name"]})
        fresh = await get(ctx, "ConfigMap", "index") if bug else index
        await ctx.update(fresh, {"data": {"names": " ".join(names)}})

    def story(world):
        world.put(core("ConfigMap", "index", names=""))
        world.put(app("a"))
        world.deliver(app("b"))

    return story


@case("conflict")
def swallows_a_conflict(reactor, bug):
    @on_live(reactor)
    async def reconcile(live, ctx):
        with contextlib.suppress(*([Conflict] if bug else [])):
            await ctx.update(await get(ctx, "ConfigMap", "shared"), {"data": {"size": live["spec"]["size"]}})

    def story(world):
        world.put(core("ConfigMap", "shared"))
        world.deliver(app(size="1"))

    return story


@case("outage")
def takes_an_error_for_absence(reactor, bug):
    @on_live(reactor)
    async def reconcile(live, ctx):
        try:
            exists = (await ctx.http("GET", "https://cloud.example/tenant")).status == 200
        except (HttpError, ApiError):
            if not bug:
                raise
            exists = False
        if not exists and (data := await get(ctx, "ConfigMap", "data")):
            await ctx.delete(data, reason="its tenant is gone")

    def story(world):
        world.put(core("ConfigMap", "data"))
        world.deliver(app())

    return story


@case("crash-after")
def replaces_a_child_from_memory(reactor, bug):
    @on_live(reactor)
    async def reconcile(live, ctx):
        if old := await get(ctx, "ConfigMap", "old"):
            if bug:
                await ctx.delete(old, reason="it is renamed")
            await ensure(ctx, core("ConfigMap", "new", **old["data"]))
            await ctx.delete(old, reason="it is renamed")

    def story(world):
        world.put(core("ConfigMap", "old", rows="3"))
        world.deliver(app())

    return story


@case("crash-after")
def phase_moves_on_before_a_later_timer(reactor, bug):
    @on_live(reactor, changes=["spec"])
    async def reconcile(live, ctx):
        phase = status(live).get("phase", 0)
        if phase == 3:
            return None
        if not bug:
            await ensure(ctx, core("Pod", f"stage-{phase}", live))
        await ctx.update_status(live, {"phase": phase + 1})
        if bug and phase < 2:
            await ensure(ctx, core("Pod", f"stage-{phase + 1}", live))
        return Again(after=30)

    return steps(app())


@case("overtake")
def edit_is_marked_as_seen_unseen(reactor, bug):
    @on_live(reactor)
    async def reconcile(live, ctx):
        if status(live).get("observedGeneration") == live["metadata"]["generation"]:
            return
        await ctx.call("set", outside, live["spec"]["size"])
        live = await ctx.live() if bug else live
        await ctx.update_status(live, {"observedGeneration": live["metadata"]["generation"]})

    def story(world):
        cloud = {}
        world.stub("set", lambda size: cloud.update(size=size))
        steps(app(size=1), app(size=2))(world)
        return cloud

    return story


@case("crash-after")
def noisy_poller_loses_a_child(reactor, bug):
    """The twin has what could raise a false alarm: clocks, a count of polls, chance, sleeps and a POST."""

    @on_live(reactor, changes=["spec"])
    async def poll(live, ctx):
        await asyncio.sleep(2)
        if not (bug and await get(ctx, "ConfigMap", "one")):
            await asyncio.gather(ensure(ctx, core("ConfigMap", "one")), ensure(ctx, core("ConfigMap", "two")))
        await ctx.http("POST", "https://chat.example/hook", json={"text": "alive"})
        noise = {"at": ctx.now().isoformat(), "wall": int(time.time()), "zone": random.choice("abc")}
        await ctx.update_status(live, noise | {"polls": status(live).get("polls", 0) + 1})
        return Again(after=200)

    return steps(app())
