"""`ctx.update`, `update_status` and `condition` with `event.object`."""

import copy
import functools
import random

import pytest
from pydantic import BaseModel

from bus import Again, Event, Reactor
from bus.api.inspection import may_pass_event_on
from bus.model import stored as stored_values
from bus.model.objects import merged
from bus.sandbox import wait_until
from bus.testing import Harness
from tests.progress import handled
from tests.proxies import ApiProxy
from tests.simulation.cluster import API as SIM_API
from tests.simulation.cluster import KIND as SIM_KIND
from tests.simulation.deploying import Site

API = "acme.dev/v1"
COPY = "kubectl.kubernetes.io/last-applied-configuration"
SHOP = {
    "apiVersion": API,
    "kind": "Shop",
    "metadata": {"name": "a", "namespace": "default", "labels": {"on": "y"}, "annotations": {COPY: "{}"}},
    "spec": {
        "size": 1,
        "ports": [80],
        "password": "correct-horse-battery",
        "config": "retries: 3\nurl: postgres://app:hunter2hunter2@db/shop\n",
        "containers": [{"name": "web", "env": [{"name": "TOKEN", "value": "s3cr3t-t0ken-value"}]}],
    },
    "status": {"phase": "New", "conditions": [{"type": "Other", "status": "True", "reason": "Set"}]},
}


def world_of(body, finalizer=False, **options):
    reactor = Reactor("test")
    reactor.writes(API, "Shop", "update", "status", "delete")

    @reactor.on(API, "Shop", **options)
    async def handle(event, ctx):
        await body(event, ctx)

    if finalizer:

        @reactor.finalizer(API, "Shop", name="acme.dev/shop")
        async def clean_up(event, ctx):
            await ctx.update_status(event.object, {"phase": "Closing"})

    return Harness(reactor)


def stored(world):
    return world.get(API, "Shop", "a", "default")


def patching(patch):
    return lambda event, ctx: ctx.update(event.object, patch)


@pytest.mark.parametrize(
    ("patch", "options", "error"),
    [
        ({"spec": {"containers": [{"name": "web"}]}}, {}, "spec.containers, which in event.object is masked"),
        ({"spec": {"config": "retries: 3\n"}}, {}, "spec.config, which in event.object is masked"),
        (
            {"spec": {"ports": [443]}},
            {"only": ["spec.size"]},
            "spec.ports, which in event.object is left out",
        ),
        ({"status": {"new": []}}, {"only": ["spec"]}, "status.new, which in event.object is left out"),
    ],
)
def test_a_value_that_the_event_shows_only_in_part_is_not_replaced(patch, options, error):
    result = (world := world_of(patching(patch), **options)).deliver(SHOP)
    assert result.outcome == "rejected" and error in result.error and "ctx.live()" in result.error
    assert stored(world)["spec"] == SHOP["spec"]


@pytest.mark.parametrize(
    "write",
    [
        lambda event, ctx: ctx.update(event.object, {"spec": {"size": 0}}, destructive="it is idle"),
        lambda event, ctx: ctx.update_status(event.object, {"phase": "Over"}, destructive="it is idle"),
        lambda event, ctx: ctx.delete(event.object, reason="it is idle"),
    ],
)
def test_a_destructive_write_needs_a_live_read(write):
    result = world_of(write).deliver(SHOP)
    assert (result.outcome, result.writes) == ("rejected", []) and "ctx.live()" in result.error


LEAVES = [
    ("spec", "size"), ("spec", "ports"), ("spec", "password"), ("spec", "absent"), ("spec", "containers"),
    ("spec", "config"), ("status", "phase"), ("status", "conditions"), ("status",),
    ("metadata", "labels", "x"), ("metadata", "annotations", COPY), ("metadata", "annotations"),
]  # fmt: skip


def random_patch(chance):
    patch = {}
    for path in chance.sample(LEAVES, chance.randint(1, 3)):
        current = functools.reduce(lambda value, key: value.get(key), path, SHOP)
        is_text = path[0] == "metadata" and len(path) == 3
        others = [] if isinstance(current, dict) else ["new"] if is_text else ["new", [443], 7]
        *parents, leaf = path
        branch = patch
        for key in parents:
            branch[key] = branch = branch.get(key) or {}
        branch[leaf] = copy.deepcopy(chance.choice([None, current, *others]))
    return patch


def test_whatever_the_event_hides_the_write_is_refused_or_is_that_of_a_live_read():
    made = 0
    for seed in range(120):
        chance = random.Random(seed)
        patch = random_patch(chance)
        options = chance.choice([{}, {"only": ["spec.size"]}, {"only": ["spec"]}, {"changes": ["spec"]}])

        async def with_live(event, ctx, patch=patch):
            await ctx.update(await ctx.live(), patch)

        ours, theirs = world_of(patching(patch), **options), world_of(with_live, **options)
        result, expected = ours.deliver(SHOP), theirs.deliver(SHOP)
        if result.outcome == "rejected":
            assert "the patch replaces all of" in result.error and not result.writes, seed
            continue
        made += bool(result.writes)
        assert [each.diff for each in result.writes] == [each.diff for each in expected.writes], (
            seed,
            result.error,
        )
        assert {**stored(ours), "metadata": 0} == {**merged(SHOP, patch), "metadata": 0}, seed
    assert made > 45


@pytest.mark.parametrize("options", [{}, {"only": ["spec.size"]}])
def test_writes_build_on_each_other_and_keep_the_conditions_of_others(options):
    async def body(event, ctx):
        await ctx.update(event.object, {"spec": {"size": 2}})
        await ctx.condition(event.object, "Ready", True, reason="Open")
        await ctx.condition(event.object, "Busy", False, reason="Empty")
        await ctx.update_status(event.object, {"phase": "Open"})

    world = world_of(body, **options)
    assert world.deliver(SHOP).outcome == "done"
    shop = stored(world)
    assert [each["type"] for each in shop["status"]["conditions"]] == ["Other", "Ready", "Busy"]
    assert (shop["spec"], shop["status"]["phase"]) == (SHOP["spec"] | {"size": 2}, "Open")
    assert [result.writes for result in world.advance(60)] == [[]]


def test_a_list_from_the_event_does_not_drop_the_finalizer_that_was_just_added():
    async def body(event, ctx):
        names = event.object["metadata"].get("finalizers", [])
        await ctx.update(event.object, {"metadata": {"finalizers": sorted({*names, "acme.dev/mine"})}})

    world = world_of(body, finalizer=True)
    assert world.deliver(SHOP).outcome == "conflict"
    world.advance(60)
    assert len(stored(world)["metadata"]["finalizers"]) == 2


def test_a_clean_up_that_writes_to_its_event_still_lets_go():
    world = world_of(patching({"spec": {"size": 2}}), finalizer=True)
    result = world.deliver(SHOP, deleted=True)
    assert (result.outcome, stored(world)) == ("done", None)
    assert [write.verb for write in result.writes] == ["status", "update"]


def test_a_model_and_a_copy_that_was_changed_in_place():
    class Shop(BaseModel):
        spec: dict

    reactor = Reactor("test")
    reactor.writes(API, "Shop", "update")

    @reactor.on(API, "Shop", changes=["metadata.name"])
    async def handle(event: Event[Shop], ctx):
        event.object.spec["ports"].append(443)
        await ctx.update(event.object, {"spec": {"ports": event.object.spec["ports"]}})

    (world := Harness(reactor)).deliver(SHOP)
    assert stored(world)["spec"]["ports"] == [80, 443]


def test_a_deleted_object_gets_no_write_and_one_that_left_is_read_first():
    world = world_of(patching({"spec": {"size": 2}}), labels="on=y")
    result = world.deliver(SHOP, deleted=True)
    assert (result.outcome, result.writes) == ("done", [])
    assert world.deliver(SHOP, left=True).outcome == "done" and stored(world)["spec"]["size"] == 2
    result = world_of(patching({"spec": {"ports": []}}), labels="on=y").deliver(SHOP, left=True)
    assert "has left the selector" in result.error


def test_it_survives_stale_events_and_crashes(verify):
    reactor = Reactor("test")
    reactor.writes(API, "Shop", "status")

    @reactor.on(API, "Shop", changes=["spec"])
    async def handle(event, ctx):
        await ctx.update_status(event.object, {"size": event.object["spec"]["size"]})
        await ctx.condition(event.object, "Ready", True, reason="Open")

    def story(world):
        for size in (1, 2, 1):
            world.deliver(merged(stored(world) or SHOP, {"spec": {"size": size}}))

    verify(reactor, story)


def mirroring(wanted, **options):
    reactor = Reactor("sim", attempts=1)
    reactor.writes(SIM_API, SIM_KIND, "update")

    @reactor.on(SIM_API, SIM_KIND, **options)
    async def handle(event, ctx):
        await ctx.update(event.object, {"status": {"phase": wanted[0]}})
        return Again(after=10)

    return reactor


def test_a_stale_event_spends_no_attempt_however_long_the_bridge_is_away():
    with Site() as site:
        bridge = site.bridge()
        site.cluster.create("a", size=1)
        site.deploy(mirroring(wanted := ["Old"], changes=["spec"]))
        bridge.stopping.set()
        site.run(1)
        # The second phase is the one that the event on the bus still shows.
        for wanted[0] in ("New", "Old"):
            site.run(300)
        assert site.cluster.objects["default", "a"]["status"] == {"phase": "New"}
        assert not site.stored("dead", stored_values.DeadLetter)
        site.bridge()
        site.run(60)
        assert site.cluster.objects["default", "a"]["status"] == {"phase": "Old"}


REACTOR = """
from bus import Reactor

reactor = Reactor("writer")
reactor.writes("v1", "ConfigMap", "update")


@reactor.on("v1", "ConfigMap", labels="write=yes")
async def handle(event, ctx):
    await ctx.update(event.object, {"data": {"seen": event.object["data"]["size"]}})
"""


@pytest.mark.slow
def test_a_write_is_one_request_and_loses_a_race_with_an_edit_or_a_new_object(stack, tmp_path):
    def config(name, size):
        metadata = {"name": name, "namespace": stack.namespace, "labels": {"write": "yes"}}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"size": size}}

    def recreate():
        stack.api.delete(config("c", ""))
        stack.api.create(config("c", "2"))

    def calls_to(name):
        return [(method, code) for method, path, code in proxy.calls if path.endswith(f"/configmaps/{name}")]

    def written(name, size):
        found = stack.api.get("v1", "ConfigMap", name, stack.namespace)
        return found and found["data"].get("seen") == size and found

    def settle(name, size):
        handled(stack, "writer", wait_until(lambda: written(name, size), "the write"), outcome="done")

    (file := tmp_path / "writer.py").write_text(REACTOR)
    with ApiProxy(stack.box) as proxy:
        stack.spawn("bridge")
        stack.spawn("run", file, env=proxy.env)
        stack.api.create(config("a", "1"))
        settle("a", "1")
        assert calls_to("a") == [("PATCH", 200)]
        edit = lambda: stack.api.patch(config("b", ""), {"data": {"size": "2"}})  # noqa: E731
        for name, race in (("b", edit), ("c", recreate)):
            proxy.before("PATCH", f"/configmaps/{name}", race)
            stack.api.create(config(name, "1"))
            settle(name, "2")
            # A new object has a run of its own, whose write may overtake the one that was meant for the old.
            wait_until(lambda name=name: ("PATCH", 409) in calls_to(name), "the refusal of the stale write")
            assert [call for call in calls_to(name) if call != ("PATCH", 409)] == [("PATCH", 200)]
            assert written(name, "2")
        # The runs for one uid do have an order.
        assert calls_to("b")[-1] == ("PATCH", 200)


async def only_reads(event, ctx):
    await ctx.update(event.object, {"name": event.name.upper()})


async def passes_it_on(event, ctx):
    await only_reads(event, ctx)


async def passes_it_last(event, ctx):
    await ctx.call("it", ctx, event)


async def renames_it(event, ctx):
    other = event
    return other.name


async def closes_over_it(event, ctx):
    return lambda: event


async def takes_any(*arguments):
    return arguments[0].name


@pytest.mark.parametrize(
    "handler", [passes_it_on, passes_it_last, renames_it, closes_over_it, takes_any, functools.partial(print)]
)
def test_previous_is_kept_if_other_code_may_ask_for_it(handler):
    assert may_pass_event_on(handler) and not may_pass_event_on(only_reads)
