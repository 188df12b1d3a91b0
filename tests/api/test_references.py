"""`owns`, `follows` and cached reads in the harness."""

import pytest

from bus import Cached, Reactor
from bus.model.errors import UserError

API = "acme.dev/v1"


def thing(kind, name, namespace="default", api=API, labels=None, **fields):
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **fields}


def config(name, namespace="default", **fields):
    return thing("ConfigMap", name, namespace, "v1", **fields)


def world_of(harness, reactor, behave, objects=()):
    @reactor.on(API, "Shop")
    async def handle(event, ctx):
        await behave(event, ctx)

    return harness(reactor, objects)


@pytest.mark.parametrize(
    ("by", "spec", "namespace", "is_woken"),
    [
        ("spec.config", {"config": "c"}, "default", True),
        ("spec.config", {"config": "c"}, "other", False),
        ("spec.config", {"config": "another"}, "default", False),
        ("spec.config", {"config": {"name": "c"}}, "default", True),
        ("spec.config", {"config": {"name": "c", "namespace": "other"}}, "default", False),
        ("spec.config", {"config": {"name": "c", "namespace": "default"}}, "other", True),
        ("spec.config", {"config": [7, None, {"name": []}, "c"]}, "default", True),
        ("spec.tills.from.name", {"tills": [{}, {"from": {"name": "c"}}]}, "default", True),
        ("spec.credentials", {"credentials": "c"}, "default", True),
    ],
)
def test_follows_wakes_just_those_that_name_it(harness, by, spec, namespace, is_woken):
    reactor, woken = Reactor("test"), []
    reactor.follows("v1", "ConfigMap", by=by)

    async def note(event, ctx):
        woken.append(event.woken)

    world = world_of(harness, reactor, note, [thing("Shop", "a", namespace, spec=spec)])
    for deleted in (False, True):
        world.deliver(config("c"), deleted=deleted)
        world.advance(0)
    assert woken == [True, True] * is_woken


def test_following_a_field_unmasks_no_secret_inside_it(harness):
    reactor, seen = Reactor("test"), []
    reactor.follows("v1", "ConfigMap", by="spec.credentials")

    async def note(event, ctx):
        seen.append(event.object["spec"]["credentials"])

    world_of(harness, reactor, note).deliver(
        thing("Shop", "a", spec={"credentials": {"name": "c", "password": "x"}})
    )
    assert seen == [{"name": "c", "password": "***masked***"}]


def test_cached_reads_are_marked_and_cannot_be_written_back(harness):
    reactor, found = Reactor("test"), []
    reactor.follows("v1", "ConfigMap", by="spec.config")
    reactor.writes("v1", "ConfigMap", "update")

    async def read(event, ctx):
        found.append(await ctx.get("v1", "ConfigMap", "absent", "default", cached=True))
        found.append(await ctx.list("v1", "ConfigMap", labels="team in (a, b)", cached=True))
        await ctx.get("v1", "ConfigMap", "a", "default")
        await ctx.update(found[1][0], {"data": {"a": "1"}})

    objects = [
        config("b", "other", labels={"team": "b"}),
        config("a", labels={"team": "a"}, data={"password": "x"}),
        config("c"),
    ]
    result = world_of(harness, reactor, read, objects).deliver(thing("Shop", "a"))
    absent, [first, second] = found
    assert (absent, type(first), first["data"], second["metadata"]["name"]) == (
        None,
        Cached,
        {"password": "***masked***"},
        "b",
    )
    assert (result.outcome, result.writes) == ("rejected", [])
    assert "came from the bus" in result.error


def test_a_cached_read_of_a_kind_that_is_not_watched_says_what_to_do(harness):
    async def read(event, ctx):
        await ctx.list("v1", "Pod", cached=True)

    assert "watch the kind with" in world_of(harness, Reactor("test"), read).deliver(thing("Shop", "a")).error


@pytest.fixture
def owner():
    reactor = Reactor("test")
    reactor.owns("v1", "ConfigMap")
    reactor.writes("v1", "ConfigMap", "update")
    return reactor


async def keep_children(event, ctx):
    if live := await ctx.live():
        wanted = [config(name) for name in live["spec"]["children"]]
        for each in wanted:
            await ctx.apply(each, owner=live)
        await ctx.prune(live, keep=wanted, reason="not wanted")


def names(world):
    return [name for name in "abcd" if world.get("v1", "ConfigMap", name)]


def test_prune_spares_other_owners_children_and_ignored_ones(harness, owner):
    world = world_of(harness, owner, keep_children)
    world.deliver(thing("Shop", "one", spec={"children": ["a", "b", "c"]}))
    world.deliver(thing("Shop", "two", spec={"children": ["d"]}))
    ignored = world.get("v1", "ConfigMap", "c")
    ignored["metadata"]["annotations"]["kubereactor/ignore"] = "yes"
    world.put(ignored)
    result = world.deliver(thing("Shop", "one", spec={"children": ["a"]}))
    assert (result.outcome, names(world)) == ("done", ["a", "c", "d"])
    assert "default/c is not pruned" in result.explanation


def test_a_successor_neither_prunes_nor_takes_its_predecessors_children_but_waits_for_them(harness, owner):
    world = world_of(harness, owner, keep_children)
    world.deliver(first := thing("Shop", "one", spec={"children": ["a", "b"]}))
    world.remove(first)
    assert "another owner" in world.deliver(thing("Shop", "one", spec={"children": ["a"]})).error
    world.advance(3600)
    world.deliver(world.get("v1", "ConfigMap", "a"), deleted=True)
    world.advance(0)
    uid = world.get(API, "Shop", "one")["metadata"]["uid"]
    assert (names(world), world.get("v1", "ConfigMap", "a")["metadata"]["ownerReferences"][0]["uid"]) == (
        ["a", "b"],
        uid,
    )


def test_the_children_of_an_owner_that_is_being_deleted_are_left_to_the_garbage_collector(harness, owner):
    world = world_of(harness, owner, keep_children)
    world.deliver(thing("Shop", "one", spec={"children": ["a"]}))
    going = thing("Shop", "one", spec={"children": ["b"]})
    going["metadata"] |= {"deletionTimestamp": "2027-01-01T00:00:00Z", "finalizers": ["orphan"]}
    assert (world.deliver(going).writes, names(world)) == ([], ["a"])


def test_what_apply_returns_can_be_written_whether_or_not_it_sent_anything(harness, owner):
    async def count(event, ctx):
        child = await ctx.apply(config("a"), owner=await ctx.live())
        await ctx.update(child, {"data": {"size": event.object["spec"]["size"]}})

    world = world_of(harness, owner, count)
    results = [world.deliver(thing("Shop", "one", spec={"size": size})) for size in "12"]
    assert [[write.verb for write in each.writes] for each in results] == [["apply", "update"], ["update"]]


def test_a_relay_that_could_wake_nobody_is_refused(harness):
    reactor = Reactor("test")
    reactor.follows("v1", "Secret", by="spec.secretName")

    @reactor.on(API, "Shop", only=["status"])
    async def handle(event, ctx): ...

    with pytest.raises(UserError, match=r"no handler's only= has spec\.secretName"):
        harness(reactor)
