"""P15 for watched objects: other selectors drop no deletion, and new settings reach each object once."""

import collections
import dataclasses

import pytest
from pydantic import Field, SecretStr

from bus import Again, Reactor, Reject, Settings
from bus.admin.steering import control
from bus.model import envelope
from bus.model.objects import merged
from tests.simulation.cluster import API, KIND
from tests.simulation.deploying import Site, named


def noting_exits(seen, handler="handle", reactor="sim", behave=lambda event: None, **selectors):
    async def handle(event, ctx):
        if event.deleted or event.left:
            result = behave(event)
            seen.append(event.name + " left" * event.left)
            return result
        return None

    reactor = Reactor(reactor)
    reactor.on(API, KIND, **selectors)(named(handler, handle))
    return reactor


def fill(cluster):
    for namespace in ("one", "two"):
        for team in "ab":
            cluster.create(f"{namespace}-{team}", namespace, {"team": team}, color="red")


def delete_all(site):
    for namespace, name in list(site.cluster.objects):
        site.cluster.delete(name, namespace)
    site.run(3)


@pytest.mark.parametrize("bridge", ["runs", "restarts", "was away"])
@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"labels": "team=a"}, {"labels": "team in (a,b)"}, "one-a two-a"),
        ({"labels": "team=a"}, {"handler": "renamed"}, "one-a two-a"),
        ({}, {"labels": "team=b"}, "one-b two-b"),
        ({"labels": "team=a"}, {"labels": "team=b"}, ""),
        ({"namespace": "one"}, {}, "one-a one-b"),
        ({}, {"namespace": "two", "labels": "team!=a"}, "two-b"),
        ({}, {"fields": "spec.color=blue"}, ""),
        # The bus does not show the field, so the deletions are kept.
        ({"only": [], "namespace": "one"}, {"fields": "spec.color=red"}, "one-a one-b"),
    ],
    ids=str,
)
def test_a_deletion_is_carried_over_if_the_new_watch_would_select_it(before, after, expected, bridge):
    with Site() as site:
        fill(site.cluster)
        seen, first = [], site.bridge()
        site.deploy(noting_exits(seen, **before))
        site.stop()
        if bridge == "was away":
            first.kill()
        delete_all(site)
        site.run(100)
        if bridge != "runs":
            first.kill()
        site.deploy(noting_exits(seen, **after))
        if bridge != "runs":
            site.bridge()
        site.run(200)
        assert sorted(seen) == expected.split()
        assert not site.stored("event", envelope.Envelope)
        assert not site.registration().predecessors


@pytest.mark.parametrize(("before", "after"), [(("one", "two"), ()), ((), ("one", "two", "three"))])
def test_other_namespaces_drop_no_deletion(before, after):
    with Site(namespaces=before) as site:
        fill(site.cluster)
        seen, _ = [], site.bridge()
        site.deploy(noting_exits(seen))
        site.stop()
        delete_all(site)
        site.settings = dataclasses.replace(site.settings, namespaces=after)
        site.deploy(noting_exits(seen))
        assert sorted(seen) == ["one-a", "one-b", "two-a", "two-b"]


@pytest.mark.parametrize("trouble", ["refused", "two deploys", "new is shared", "old is shared"])
def test_deletions_wait_for_a_new_watch_that_is_late_or_not_new(trouble):
    with Site() as site:
        fill(site.cluster)
        seen, bridge = [], site.bridge()
        if trouble.endswith("shared"):
            site.replica(noting_exits([], reactor="other", labels="team=a" if "old" in trouble else "team"))
        site.deploy(noting_exits(seen, labels="team=a"))
        site.stop()
        delete_all(site)
        site.run(200)
        if trouble == "refused":
            site.cluster.go_away(300)
        if trouble == "two deploys":
            bridge.kill()
            site.deploy(noting_exits(seen, labels="team in (a,b)"))
        site.deploy(noting_exits(seen, labels="team"))
        for _ in range(2):
            site.run(400)
            bridge.kill()
            bridge = site.bridge()
        assert sorted(seen) == ["one-a", "two-a"]


def test_a_handled_deletion_is_not_repeated_and_one_that_failed_can_be_replayed():
    def behave(event):
        if event.name == "one-b":
            raise Reject("not like this")
        return Again(after=3600) if event.name == "two-a" else None

    with Site() as site:
        fill(site.cluster)
        seen, _ = [], site.bridge()
        site.deploy(noting_exits(seen, behave=behave, labels="team in (a,b)"))
        delete_all(site)
        seen.clear()
        site.deploy(noting_exits(seen, labels="team"))
        assert seen == ["two-a"]
        site.replay()
        assert (seen, site.letters()) == (["two-a", "one-b"], [])


def test_what_left_the_old_selector_for_the_new_one_is_live_or_deleted():
    with Site() as site:
        cluster, seen = site.cluster, []
        for name in ("stays", "goes"):
            cluster.create(name, labels={"team": "a"})
        site.bridge()
        site.deploy(noting_exits(seen, labels="team=a"))
        site.stop()
        for obj in list(cluster.objects.values()):
            cluster._change(obj, merged(obj, {"metadata": {"labels": {"team": "b"}}}))
        site.run(3)
        cluster.delete("goes")
        site.deploy(noting_exits(seen, labels="team in (a,b)"))
        assert seen == ["goes"]


class Tuning(Settings):
    limit: int = 1
    teams: frozenset[str] = frozenset()
    password: SecretStr | None = None
    api_token: str = ""
    pod: str = Field("", exclude=True)


class Tuned:
    def __init__(self, site, monkeypatch):
        self.site, self._environment, self.runs = site, monkeypatch, collections.Counter()
        for n in range(10):
            site.cluster.create(f"w{n}")
        site.bridge()

    def version(self, after_deploy=True, **settings):
        for name in Tuning.model_fields:
            self._environment.setenv(f"KUBEREACTOR_SIM_{name.upper()}", str(settings.get(name, "")))
        reactor = Reactor("sim", settings=Tuning)

        @reactor.on(API, KIND, changes=["spec"], after_deploy=after_deploy)
        async def handle(event, ctx):
            self.runs[event.name, ctx.settings.limit] += 1
            return Again(after=3600) if event.name < "w5" else None

        return reactor

    def news(self):
        """By the setting, how often each of the objects was handled."""
        runs, self.runs = self.runs, collections.Counter()
        return {limit: {runs[f"w{n}", limit] for n in range(10)} for _, limit in runs}


@pytest.fixture
def tuned(monkeypatch):
    with Site() as site:
        yield Tuned(site, monkeypatch)


def test_a_new_setting_has_each_object_handled_once_and_a_restart_none(tuned):
    for settings, expected in [
        ({}, {1: {1}}),
        ({"limit": 1, "pod": "sim-1"}, {}),
        ({"limit": 2}, {2: {1}}),
        ({"limit": 2, "pod": "sim-2"}, {}),
        ({}, {1: {1}}),
        ({"limit": 3, "after_deploy": False}, {}),
    ]:
        tuned.site.deploy(tuned.version(**settings), replicas=2)
        assert (tuned.news(), tuned.site.tally("sim").backlog) == (expected, 0), settings


def test_status_counts_what_is_to_be_handled_again(tuned):
    site = tuned.site
    site.deploy(tuned.version())
    site.with_store(lambda store: control.set_paused(store, "sim", True))
    site.deploy(tuned.version(limit=2))
    assert site.tally("sim").backlog == 10


@pytest.mark.parametrize("name", ["password", "api_token"])
def test_a_rotated_secret_has_each_object_handled_once(tuned, name):
    for secret, expected in [("hunter2", {1: {1}}), ("hunter2", {}), ("correct-horse", {1: {1}})]:
        tuned.site.deploy(tuned.version(**{name: secret}), replicas=2)
        assert tuned.news() == expected


def test_old_and_new_replicas_do_not_take_turns(tuned):
    site = tuned.site
    site.deploy(tuned.version(), replicas=2)
    tuned.news()
    new = [site.replica(tuned.version(limit=2))]
    site.run(40)
    site.replicas.pop().kill()
    site.replicas.append(site.replica(tuned.version()))
    site.run(40)
    new.append(site.replica(tuned.version(limit=2)))
    site.stop()
    site.run(40)
    assert tuned.news() == {2: {1}}

    # A rollback waits until the replicas that replaced its code have gone.
    site.replicas = new
    site.replica(tuned.version())
    site.run(40)
    assert tuned.news() == {}
    site.stop()
    site.run(20)
    assert tuned.news() == {1: {1}}
