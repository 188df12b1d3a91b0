"""Apply, conditions and subresources through `ctx`, on the in-memory backend and on a real API server."""

import asyncio
import base64
import time

import msgspec
import pytest

from bus import Reactor
from bus.api.bound import BoundReactor
from bus.attempt.run import Attempt
from bus.backends.fake.backend import MemoryBackend
from bus.model import effects, envelope
from bus.model.applied import stamped
from bus.model.objects import Ref, merged
from bus.model.settings import CoreSettings
from bus.sandbox import minimal_crd
from tests.contracts.backends import live_backend

API = "operating.test/v1"
CRD = minimal_crd("operating.test", "Shop", "v1")
CRD["spec"]["versions"][0]["subresources"]["scale"] = {
    "specReplicasPath": ".spec.size.tills",
    "statusReplicasPath": ".status.tills",
}
reactor = Reactor("operating")
reactor.writes(API, "Shop", "status", "scale", "apply")
reactor.writes("apps/v1", "Deployment", "scale", "update", "status")
reactor.writes("v1", "Pod", "evict")
reactor.writes("v1", "ConfigMap", "scale")
for kind in (
    "v1 ConfigMap",
    "v1 Secret",
    "v1 Service",
    "apps/v1 Deployment",
    "apps/v1 StatefulSet",
    "apps/v1 DaemonSet",
    "batch/v1 CronJob",
    "networking.k8s.io/v1 Ingress",
    "networking.k8s.io/v1 NetworkPolicy",
    "autoscaling/v2 HorizontalPodAutoscaler",
    "policy/v1 PodDisruptionBudget",
    "v1 Namespace",
):
    reactor.owns(*kind.split())
BODY = []


@reactor.on(API, "Shop")
async def handle(event, ctx):
    BODY.append(await BODY.pop()(ctx, await ctx.live()))


class Cluster:
    def __init__(self, bound, backend, run, namespace, api):
        self.bound, self.backend, self.run, self.namespace, self.api = bound, backend, run, namespace, api
        self.shop = self.add(self.object(API, "Shop", "shop", spec={"size": {"tills": 1}}))

    def object(self, api, kind, name, metadata=None, **fields):
        metadata = {"name": name, "namespace": self.namespace, **(metadata or {})}
        return {"apiVersion": api, "kind": kind, "metadata": metadata, **fields}

    def add(self, obj):
        return self.api.create(obj) if self.api else self.backend.put(obj)

    def get(self, obj):
        return self.run(self.backend.perform(effects.Get(Ref.of(obj))))

    def edit(self, obj, patch, status=False):
        """As somebody else."""
        return (
            self.api.patch(obj, patch, status) if self.api else self.backend.put(merged(self.get(obj), patch))
        )

    def handle(self, body, owner=None):
        """Runs `body(ctx, live)` as the handler of the shop. What it returned is `self.returned`."""
        BODY[:] = [body]
        sent = envelope.new(envelope.CHANGED, "1", "/test", msgspec.json.encode(owner or self.shop))
        attempt = Attempt(
            self.bound, self.backend, next(iter(self.bound.handlers)), msgspec.json.encode(sent)
        )
        result = self.run(attempt.run(woken=False, parent=None))
        self.returned = BODY.pop() if BODY else None
        return result

    def apply(self, obj, by=None, **options):
        return self.handle(lambda ctx, live: ctx.apply(obj, owner=live, **options), by)


@pytest.fixture(scope="module")
def crd(sandbox):
    sandbox.api.install_crd(CRD)


@pytest.fixture(params=["memory", "live"])
def it(request):
    bound = BoundReactor(reactor, CoreSettings())
    with asyncio.Runner() as runner:
        if request.param == "memory":
            backend = MemoryBackend(bound, time.time, 0)
            backend.put(CRD)
            yield Cluster(bound, backend, runner.run, "test", None)
            return
        request.getfixturevalue("crd")
        with live_backend(runner, stack := request.getfixturevalue("stack"), bound) as backend:
            yield Cluster(bound, backend, runner.run, stack.namespace, stack.api)


def verbs(result):
    assert not result.error, result.traceback
    return [write.verb for write in result.writes]


def template(**container):
    container = {
        "name": "web",
        "image": "web:1",
        "args": [],
        "env": [
            {"name": "MODE", "value": "a"},
            {"name": "DB_PASSWORD", "value": "hunter2"},
            {"name": "E", "value": ""},
        ],
        "ports": [{"containerPort": 80}, {"containerPort": 53, "protocol": "UDP"}],
        "resources": {"limits": {"cpu": "1000m", "memory": "1024Mi"}},
        "volumeMounts": [],
        "securityContext": {},
        "workingDir": None,
    } | container
    pod = {
        "containers": [container],
        "tolerations": [{"key": "a", "operator": "Exists"}],
        "hostNetwork": False,
    }
    return {
        "selector": {"matchLabels": {"app": "a"}},
        "template": {"metadata": {"labels": {"app": "a"}}, "spec": pod},
    }


def containers(**changed):
    [container] = template(**changed)["template"]["spec"]["containers"]
    given = {key: value for key, value in container.items() if value is not None and key != "volumeMounts"}
    return {"spec": {"template": {"spec": {"containers": [given]}}}}


CLAIM = {
    "metadata": {"name": "d"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1024Mi"}}},
}
DEPLOYMENT = ("apps/v1", "Deployment", {"spec": {"replicas": 0, **template()}})
SERVICE = ("v1", "Service", {"spec": {"selector": {"app": "a"}, "ports": [{"port": 80}]}})
SECRET = ("v1", "Secret", {"stringData": {"password": "pässword", "empty": ""}})
CONFIG = ("v1", "ConfigMap", {"data": {"a.b": "1", "c": None}})
SHOP = (API, "Shop", {"spec": {"size": {"tills": 2}, "list": [1, {"a": 2}]}})
PASSWORD_CHANGED = [{"name": "MODE", "value": "a"}, {"name": "DB_PASSWORD", "value": "x"}, {"name": "E"}]


@pytest.mark.parametrize(
    ("child", "drift"),
    [
        (DEPLOYMENT, {"spec": {"replicas": 3}}),
        (DEPLOYMENT, containers(image="other:1")),
        (DEPLOYMENT, containers(args=["--debug"])),
        (DEPLOYMENT, containers(env=PASSWORD_CHANGED)),
        (DEPLOYMENT, containers(ports=[{"containerPort": 80}])),
        (
            DEPLOYMENT,
            {
                "spec": {
                    "template": {
                        "spec": {"tolerations": [{"key": "a", "operator": "Exists", "effect": "NoSchedule"}]}
                    }
                }
            },
        ),
        (
            (
                "apps/v1",
                "StatefulSet",
                {"spec": {"replicas": 1, "volumeClaimTemplates": [CLAIM], **template()}},
            ),
            {"spec": {"replicas": 2}},
        ),
        (SERVICE, {"spec": {"selector": {"more": "b"}}}),
        (SERVICE, {"metadata": {"ownerReferences": None}}),
        (SECRET, {"data": {"password": "eA=="}}),
        (CONFIG, {"data": None}),
        (CONFIG, {"metadata": {"labels": None}}),
        (SHOP, {"spec": {"size": {"tills": 3}}}),
        (SHOP, {"spec": {"list": [1, {"a": 2, "b": 3}]}}),
    ],
)
def test_apply_writes_at_first_and_after_drift_and_never_in_between(it, child, drift):
    wanted = it.object(*child[:2], "child", **child[2])
    assert verbs(it.apply(wanted)) == ["apply"]
    first = it.returned
    it.edit(wanted, {"metadata": {"labels": {"theirs": "yes"}}})
    assert verbs(it.apply(wanted)) == []
    assert it.returned == it.get(wanted)
    it.edit(wanted, drift)
    assert verbs(it.apply(wanted)) == ["apply"]
    assert [it.get(wanted).get(part) for part in ("spec", "data")] == [first.get("spec"), first.get("data")]
    assert it.get(wanted)["metadata"]["ownerReferences"][0]["uid"] == it.shop["metadata"]["uid"]
    assert verbs(it.apply(wanted)) == []


def test_apply_removes_what_is_no_longer_wanted_and_keeps_what_others_set(it):
    it.apply(child := it.object("v1", "ConfigMap", "c", data={"a": "1", "b": "2"}))
    it.edit(child, {"data": {"theirs": "3"}})
    [write] = it.apply(child | {"data": {"a": "1"}}).writes
    assert (it.get(child)["data"], write.diff) == ({"a": "1", "theirs": "3"}, '- data.b: "2"')


def test_a_changed_secret_is_applied_though_nothing_of_it_is_in_the_metadata(it):
    stamps = set()
    for password in ("first-one", "second-one"):
        [write] = it.apply(it.object("v1", "Secret", "s", stringData={"password": password})).writes
        assert base64.b64decode(it.returned["data"]["password"]).decode() == password
        assert password not in write.diff and it.returned["data"]["password"] not in write.diff
        stamps.add(str(it.returned["metadata"]["annotations"]))
    assert len(stamps) == 1


def test_a_child_of_another_owner_is_refused_even_if_this_reactor_applied_it(it):
    rival = it.add(it.object(API, "Shop", "rival", spec={}))
    it.apply(child := it.object("v1", "ConfigMap", "c", data={"a": "1"}))
    before = it.get(child)
    for result in (
        it.apply(child | {"data": {"a": "2"}}, by=rival, adopt=True),
        it.handle(lambda ctx, _: ctx.apply(child | {"data": {"a": "2"}})),
    ):
        assert (result.outcome, result.writes) == ("failed", [])
        assert "controlled by another owner, Shop shop" in result.error
    assert it.get(child) == before


def test_somebody_elses_object_becomes_a_child_only_on_purpose(it):
    theirs = it.add(wanted := it.object("v1", "ConfigMap", "c", data={"a": "1"}))
    assert "adopt=True" in it.apply(wanted).error
    assert it.get(theirs) == theirs
    assert verbs(it.apply(wanted, adopt=True)) == ["apply"]
    assert it.get(theirs)["metadata"]["ownerReferences"][0]["name"] == "shop"


def test_an_ignored_child_is_not_repaired(it):
    it.apply(child := it.object("v1", "ConfigMap", "c", data={"a": "1"}))
    it.edit(child, {"metadata": {"annotations": {"kubereactor/ignore": "yes"}}})
    assert verbs(it.apply(child)) == []
    it.edit(child, {"data": {"a": "2"}})
    assert (it.apply(child).outcome, it.get(child)["data"]) == ("held", {"a": "2"})


@pytest.mark.parametrize(
    ("api", "kind", "metadata", "cause"),
    [
        ("v1", "ConfigMap", {"namespace": "elsewhere"}, "must be in its owner's namespace"),
        ("v1", "Namespace", {}, "must be in its owner's namespace"),
        ("v1", "ConfigMap", {"resourceVersion": "7"}, "metadata.resourceVersion"),
        ("v1", "ConfigMap", {"name": "a/b"}, "is not a name"),
        ("v1", "ConfigMap", {"name": None, "generateName": "a"}, "metadata.name is missing"),
        ("v1", "ConfigMap", {"labels": {"a": "***masked***"}}, "holds a masked value"),
        ("v1", "ServiceAccount", {}, 'add reactor.owns("v1", "ServiceAccount")'),
    ],
)
def test_what_cannot_be_applied_is_rejected(it, api, kind, metadata, cause):
    result = it.apply(it.object(api, kind, "c", metadata))
    assert (result.outcome, result.writes) == ("rejected", [])
    assert cause in result.error


@pytest.mark.parametrize("it", ["live"], indirect=True)
@pytest.mark.parametrize("fields", [{"dta": {}}, {"data": {"a": 1}}, {"data": []}])
def test_an_object_that_does_not_fit_its_schema_is_no_outage(it, fields):
    assert it.apply(it.object("v1", "ConfigMap", "c", **fields)).outcome == "failed"


def test_an_apply_cannot_hit_what_it_has_not_read(it):
    wanted = it.object("v1", "ConfigMap", "c", data={"a": "ours"})
    theirs = it.add(wanted | {"data": {"a": "theirs"}})
    newer = it.edit(theirs, {"data": {"b": "1"}, "metadata": {"resourceVersion": None}})
    for live in (None, theirs):
        assert it.handle(lambda *_: it.backend.perform(effects.Apply(wanted, live))).outcome == "conflict"  # noqa: B023
    assert it.get(wanted) == newer
    it.run(it.backend.perform(effects.Delete(newer)))
    assert it.handle(lambda *_: it.backend.perform(effects.Apply(wanted, newer))).outcome == "conflict"
    assert it.get(wanted) is None


def test_conditions_keep_their_time_and_each_other(it):
    theirs, old = {"type": "Theirs", "status": "True", "extra": 1}, "2020-01-01T00:00:00Z"
    ready = {"type": "Ready", "status": "True", "reason": "Old", "lastTransitionTime": old}
    it.edit(it.shop, {"status": {"conditions": [ready, theirs]}}, status=True)

    async def set_two(ctx, live):
        await ctx.condition(live, "Ready", True, reason="Available", message="2 of 2")
        await ctx.condition(live, "Paid", None, reason="Unchecked")

    assert verbs(it.handle(set_two)) == ["status", "status"]
    first, second, third = it.get(it.shop)["status"]["conditions"]
    assert first == ready | {"reason": "Available", "message": "2 of 2", "observedGeneration": 1}
    assert (second, third["type"], third["status"]) == (theirs, "Paid", "Unknown")
    assert verbs(it.handle(set_two)) == []
    it.handle(lambda ctx, live: ctx.condition(live, "Ready", False, reason="Gone"))
    assert it.get(it.shop)["status"]["conditions"][0]["lastTransitionTime"] > old


def test_a_condition_on_a_kind_that_drops_the_generation_is_written_once(it):
    it.apply(it.object(*DEPLOYMENT[:2], "d", **DEPLOYMENT[2]))

    async def mark(ctx, _):
        await ctx.condition(
            await ctx.get("apps/v1", "Deployment", "d", it.namespace), "Seen", True, reason="Yes"
        )

    assert [verbs(it.handle(mark)) for _ in range(2)] == [["status"], []]


def test_scale_goes_through_the_subresource_and_only_when_the_count_differs(it):
    deployment = it.add(it.object(*DEPLOYMENT[:2], "d", **DEPLOYMENT[2]))

    async def scale_both(ctx, live):
        await ctx.scale(live, 4)
        await ctx.scale(await ctx.get("apps/v1", "Deployment", "d", it.namespace), 2)

    assert [write.diff for write in it.handle(scale_both).writes] == [
        "- replicas: 1\n+ replicas: 4",
        "- replicas: 0\n+ replicas: 2",
    ]
    assert (it.get(it.shop)["spec"], it.get(deployment)["spec"]["replicas"]) == ({"size": {"tills": 4}}, 2)
    assert verbs(it.handle(scale_both)) == []


def test_scale_conflicts_with_an_edit_and_refuses_a_kind_without_replicas(it):
    async def scale_late(ctx, live):
        await ctx.update_status(live, {"tills": 1})
        await ctx.scale(live, 4)

    async def scale_config(ctx, _):
        await ctx.scale(await ctx.get("v1", "ConfigMap", "c", it.namespace), 4)

    it.add(it.object("v1", "ConfigMap", "c"))
    assert it.handle(scale_late).outcome == "conflict"
    result = it.handle(scale_config)
    assert (result.outcome, result.error) == ("failed", "ConfigMap has no scale subresource")


def test_an_eviction_waits_for_the_disruption_budget(it):
    spec = {"containers": [{"name": "a", "image": "a"}]}
    pod = it.add(it.object("v1", "Pod", "p", {"labels": {"app": "a"}}, spec=spec))
    it.edit(
        pod,
        {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}},
        status=True,
    )
    selector = {"selector": {"matchLabels": {"app": "a"}}, "minAvailable": 1}
    budget = it.add(it.object("policy/v1", "PodDisruptionBudget", "b", spec=selector))
    it.edit(budget, {"status": {"disruptionsAllowed": 0, "observedGeneration": 1}}, status=True)

    async def evict(ctx, _):
        await ctx.evict(await ctx.get("v1", "Pod", "p", it.namespace), reason="its node is drained")

    # More often than the cap would allow, since a refusal does not count.
    assert {(each := it.handle(evict)).outcome: each.error for _ in range(21)} == {
        "held": f"a disruption budget in {it.namespace} allows no eviction now"
    }
    it.edit(budget, {"status": {"disruptionsAllowed": 1}}, status=True)
    [write] = it.handle(evict).writes
    assert (write.verb, write.reason, it.get(pod)) == ("evict", "its node is drained", None)


def test_a_child_that_is_orphaned_while_the_handler_runs_is_not_taken_back(it):
    it.apply(child := it.object("v1", "ConfigMap", "c", data={"a": "1"}))

    async def apply_late(ctx, live):
        orphan = await it.backend.perform(effects.Get(Ref.of(child)))
        await it.backend.perform(effects.Patch(orphan, {"metadata": {"ownerReferences": None}}))
        await it.backend.perform(effects.Delete(live))
        await ctx.apply(child, owner=live)

    assert (verbs(it.handle(apply_late)), it.get(child)["metadata"].get("ownerReferences")) == ([], None)


def test_two_reactors_can_apply_their_own_fields_to_one_object(it):
    ours = it.object("v1", "ConfigMap", "c", data={"ours": "1"})
    theirs = stamped(ours | {"data": {"theirs": "1"}}, "other")
    assert verbs(it.handle(lambda ctx, _: ctx.apply(ours))) == ["apply"]
    it.edit(ours, {"data": theirs["data"], "metadata": {"annotations": theirs["metadata"]["annotations"]}})
    assert verbs(it.handle(lambda ctx, _: ctx.apply(ours))) == []
