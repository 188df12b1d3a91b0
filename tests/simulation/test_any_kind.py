"""`on("*", "*")` and `annotations=`, through edits, outages and deploys."""

import random

import pytest

from bus import Reactor, Reject
from bus.api.bound import BoundReactor
from bus.manifests.roles import grants_of
from bus.manifests.wide_roles import notes_on
from bus.model import deploys, wildcards
from bus.model.declarations import ServedKind
from bus.model.errors import UserError
from bus.model.settings import CoreSettings
from bus.testing import Harness
from tests.seeds import each_seed
from tests.simulation.cluster import API, KIND
from tests.simulation.deploying import Site, named


def noting(seen, kind=("*", "*"), handler="handle", behave=lambda event: None, **options):
    async def handle(event, ctx):
        behave(event)
        seen.append(event.name + " left" * event.left + " deleted" * event.deleted)

    reactor = Reactor("sim")
    reactor.on(*kind, **options)(named(handler, handle))
    return reactor


def on_the_bus(site):
    return b"".join(each.data for each in site.nats.streams["kubereactor_event"].messages.values())


def watched(site):
    return [each.kind for each in site.registration().declaration.watches]


@pytest.mark.parametrize("is_bridge_away", [False, True])
def test_annotations_select_and_what_they_leave_out_stays_off_the_bus(is_bridge_away):
    with Site() as site:
        cluster, seen, bridge = site.cluster, [], site.bridge()
        for name in ("leaves", "goes", "joins", "never", "other"):
            cluster.create(name)
        for name, value in (("leaves", "a"), ("goes", "b"), ("other", "c")):
            cluster.annotate(name, team=value)
        site.deploy(noting(seen, (API, KIND), annotations="team in (a,b)"))
        assert sorted(seen) == ["goes", "leaves"]
        seen.clear()
        if is_bridge_away:
            bridge.stopping.set()
            site.run(1)
        cluster.annotate("leaves", team=None, note="unselected")
        cluster.edit("leaves", note="unselected")
        cluster.annotate("joins", team="a")
        cluster.edit("never", size=1)
        cluster.delete("goes")
        cluster.delete("other")
        site.bridge()
        site.run(10)
        assert sorted(seen) == ["goes deleted", "joins", "leaves left"]
        assert not [each for each in (b"never", b"other", b"unselected") if each in on_the_bus(site)]


@each_seed(12)
def test_the_handler_ends_up_knowing_just_the_annotated_objects(seed):
    chance, known = random.Random(seed), set()

    def note(event):
        (known.discard if event.deleted or event.left else known.add)(event.uid)

    with Site(seed, delay=lambda: chance.random() / 100, resync=3) as site:
        cluster, bridge = site.cluster, site.bridge()
        site.deploy(noting([], behave=note, annotations="on", labels="!off"))
        for _ in range(300):
            name, roll = f"w{chance.randrange(6)}", chance.random()
            if not (obj := cluster.objects.get(("default", name))):
                cluster.create(name)
            elif roll < 0.6:
                cluster.annotate(name, on=chance.choice(["yes", None]))
            elif roll < 0.85:
                labels = chance.choice([{}, {}, {"off": ""}])
                cluster._change(obj, obj | {"metadata": obj["metadata"] | {"labels": labels}})
            elif roll < 0.95:
                cluster.delete(name)
            elif roll < 0.98:
                cluster.go_away(0.5, forget=True)
            else:
                bridge.stopping.set()
                bridge = site.bridge()
            site.run(chance.choice([0, 0, 0.003, 0.02, 0.3]))
        site.run(15)
        metadata = [each["metadata"] for each in cluster.objects.values()]
        assert known == {
            each["uid"] for each in metadata if "on" in each.get("annotations", {}) and not each["labels"]
        }


def test_a_kind_is_followed_from_when_it_is_served_until_its_deletions_are_handled():
    with Site() as site:
        cluster, seen = site.cluster, []
        cluster.is_served = False
        site.bridge()
        site.deploy(reactor := noting(seen), replicas=2)
        assert watched(site) == []
        cluster.is_served = True
        cluster.create("a", size=1)
        site.run(15)
        assert seen == ["a"] and b"size" not in on_the_bus(site)
        site.stop()
        cluster.delete("a")
        site.run(1)
        cluster.is_served = False
        site.run(600)
        assert watched(site) == [KIND]
        site.deploy(reactor)
        site.run(200)
        assert seen == ["a", "a deleted"] and watched(site) == []


def test_a_kind_stays_while_one_of_its_dead_letters_can_be_replayed():
    def behave(event):
        if event.deleted and not event.woken:
            raise Reject("not yet")

    with Site() as site:
        site.bridge()
        site.cluster.create("a")
        site.deploy(noting(seen := [], behave=behave))
        site.cluster.delete("a")
        site.run(1)
        site.cluster.is_served = False
        site.run(400)
        site.replay()
        assert seen == ["a", "a deleted"]


def test_an_api_that_is_down_keeps_its_kinds():
    with Site(tombstone_ttl=100) as site:
        site.bridge()
        site.cluster.create("a")
        site.deploy(noting(seen := []))
        site.cluster.freshness = "Stale"
        site.run(300)
        site.cluster.freshness = "Current"
        site.run(30)
        assert seen == ["a"] and watched(site) == [KIND]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"kind": (API, KIND)}, {}),
        ({}, {"kind": (API, KIND)}),
        ({}, {"annotations": "team=a"}),
        ({"annotations": "team"}, {"annotations": "team!=b", "handler": "renamed"}),
        ({}, {"kind": ("example.test/*", "*"), "handler": "renamed"}),
    ],
    ids=str,
)
def test_a_deploy_keeps_a_waiting_deletion(before, after):
    with Site() as site:
        site.bridge()
        for team in "ab":
            site.cluster.create(team)
            site.cluster.annotate(team, team=team)
        site.deploy(noting(seen := [], **before))
        site.stop()
        seen.clear()
        site.cluster.delete("a")
        site.cluster.delete("b")
        site.run(3)
        site.deploy(noting(seen, **after))
        assert sorted(seen) == ["a deleted", "b deleted"][: 1 if "annotations" in after else 2]


def test_restarting_or_renaming_handles_nothing_again():
    with Site() as site:
        site.bridge()
        site.cluster.create("a")
        seen = []
        for handler in ("handle", "handle", "renamed"):
            site.deploy(noting(seen, handler=handler), replicas=2)
        site.cluster.create("b")
        site.run(3)
        assert seen == ["a", "b"]


def declared(*kind, namespaces=(), **options):
    return BoundReactor(noting([], kind, **options), CoreSettings(namespaces=namespaces)).declaration()


def served(*names):
    return [ServedKind(*name.split(), namespaced="Node" not in name) for name in names]


def after_discovery(found, *names):
    return deploys.with_kinds(found, wildcards.kinds_after(found, served(*names), (), 1), 1)


@pytest.mark.parametrize(
    ("api_version", "namespaces", "expected"),
    [
        ("*", (), ["Deployment apps/v1", "Node v1", "Secret v1"]),
        ("v1", (), ["Node v1", "Secret v1"]),
        ("apps/*", (), ["Deployment apps/v1"]),
        ("v1", ("a", "b"), ["Secret v1 in a", "Secret v1 in b"]),
    ],
)
def test_what_a_wildcard_stands_for(api_version, namespaces, expected):
    found = deploys.registered(declared(api_version, "*", namespaces=namespaces), "", None, 0)
    names = ("v1 Secret", "v1 Node", "v1 Event", "events.k8s.io/v1 Event", "apps/v1 Deployment")
    watches = after_discovery(found, *names).declaration.watches
    assert sorted(map(str, watches)) == expected and all(each.metadata_only for each in watches)


def test_a_kind_keeps_its_version_while_that_is_served_and_then_hands_its_deletions_on():
    found = after_discovery(deploys.registered(declared("*", "*"), "", None, 0), "a.io/v1 Shop")
    assert after_discovery(found, "a.io/v2 Shop", "a.io/v1 Shop") == found
    moved = after_discovery(found, "a.io/v2 Shop")
    [watch], [[predecessor]] = moved.declaration.watches, moved.predecessors.values()
    assert (watch.api_version, predecessor.route.watch.api_version) == ("a.io/v2", "a.io/v1")


def test_roles_are_as_wide_as_declared_and_say_so():
    def rules(declaration):
        return [(grant.name, *rule.values()) for grant in grants_of(declaration) for rule in grant.rules]

    everything = declared("*", "*")
    assert rules(everything) == [("kubereactor:sim:bridge", ["*"], ["*"], ["list", "watch"])]
    [note] = notes_on(everything)
    assert "lets the bridge list, watch every kind in the whole cluster" in note and "Secrets" in note
    apps = declared("apps/*", "*", namespaces=("a",))
    assert rules(apps)[0] == ("kubereactor:sim", ["apps"], ["*"], ["get"])
    assert next(notes_on(apps)) == "the role kubereactor:sim lets sim get every kind of apps in a"
    assert not list(notes_on(declared(API, KIND)))
    (scaler := noting([], (API, KIND))).writes("*", "*", "scale")
    notes = notes_on(BoundReactor(scaler, CoreSettings()).declaration())
    assert (
        "the role kubereactor:sim lets sim get, patch the scale of every kind in the whole cluster" in notes
    )


def test_the_harness_shows_any_kind_as_the_bus_would():
    objects = []
    world = Harness(noting([], behave=lambda event: objects.append(event.object)))
    metadata = {"name": "a", "annotations": {"copy": '{"password": "x"}'}}
    world.deliver({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"a": "eA=="}})
    [shown] = objects
    assert (shown["kind"], "data" in shown, shown["metadata"]["annotations"]) == ("Secret", False, {})
    with pytest.raises(AssertionError, match="no handler"):
        world.deliver({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "a"}})


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda reactor: reactor.on("*", "Pod"), "is not an apiVersion and a kind"),
        (lambda reactor: reactor.on("apps/v1", "*"), 'a group such as "apps/\\*"'),
        (lambda reactor: reactor.on("*", "*", only=["spec"]), "only masked metadata"),
        (lambda reactor: reactor.on("*", "*", fields="status.phase=Failed"), "just metadata.name"),
        (lambda reactor: reactor.on("*", "*", changes=["spec"]), "only metadata does"),
        (lambda reactor: reactor.on("*", "*", namespaced=False), "the cluster is asked"),
        (lambda reactor: reactor.finalizer("*", "*", name="a.io/b"), "only on, reads and writes"),
        (lambda reactor: reactor.owns("*", "*"), "only on, reads and writes"),
        (lambda reactor: reactor.writes("*", "*", "exec"), "a verb of pods"),
        (lambda reactor: reactor.on(API, KIND, annotations="a b"), "in annotations"),
        (lambda reactor: reactor.on(API, KIND, debounce="5s"), "debounce is a number of seconds"),
    ],
)
def test_a_wrong_declaration_is_refused(declare, cause):
    with pytest.raises(UserError, match=cause):
        declare(Reactor("test"))
