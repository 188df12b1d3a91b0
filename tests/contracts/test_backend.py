"""What `ctx` can count on. Each test runs on the in-memory backend, and on the live one with real servers."""

import asyncio
import time

import pytest

from bus import AlreadyExists, Conflict, HttpError, Reactor, Refused, Reject
from bus.api.bound import BoundReactor
from bus.backends.fake.backend import MemoryBackend
from bus.model import effects, envelope
from bus.model.declarations import Watch
from bus.model.errors import can_pass
from bus.model.keys import StateKey
from bus.model.messages import HttpReply
from bus.model.objects import Ref
from bus.model.settings import CoreSettings
from bus.model.stored import StateValue
from bus.sandbox import minimal_crd
from bus.sandbox.process import free_port
from tests.contracts.backends import live_backend

API = "contract.test/v1"
WIDE = minimal_crd("contract.test", "Region", "v1")
WIDE["spec"]["scope"] = "Cluster"
CRDS = (
    minimal_crd("contract.test", "Gadget", "v1"),
    minimal_crd("contract.test", "ClusterPlan", "v1", status=False),
    WIDE,
)
reactor = Reactor("contract")


@reactor.on(API, "Gadget")
async def handle(event, ctx):
    """Only so that the reactor can be bound."""


class Subject:
    """A backend whose calls a test need not await."""

    def __init__(self, backend, run, namespace):
        self.backend, self.run, self.namespace = backend, run, namespace

    def perform(self, effect):
        return self.run(self.backend.perform(effect))

    def new(self, name="a", kind="Gadget", api=API, metadata=None, **fields):
        metadata = {"name": name, "namespace": self.namespace, **(metadata or {})}
        return self.perform(effects.Create({"apiVersion": api, "kind": kind, "metadata": metadata, **fields}))

    def get(self, obj, **other):
        return self.perform(effects.Get(Ref.of(obj)._replace(**other)))

    def patch(self, obj, patch, status=False):
        return self.perform((effects.PatchStatus if status else effects.Patch)(obj, patch))

    def delete(self, obj):
        self.perform(effects.Delete(obj))

    def names(self, kind="Gadget", limit=None, **selectors):
        found = self.perform(effects.List(Watch(API, kind, self.namespace, **selectors), limit))
        return [each["metadata"]["name"] for each in found]


@pytest.fixture(scope="module")
def crds(sandbox):
    sandbox.api.install_crd(*CRDS)


@pytest.fixture(params=["memory", "live"])
def it(request):
    bound = BoundReactor(reactor, CoreSettings())
    with asyncio.Runner() as runner:
        if request.param == "memory":
            backend = MemoryBackend(bound, time.time, 0)
            for crd in CRDS:
                backend.put(crd)
            yield Subject(backend, runner.run, "test")
            return
        request.getfixturevalue("crds")
        with live_backend(runner, stack := request.getfixturevalue("stack"), bound) as backend:
            yield Subject(backend, runner.run, stack.namespace)


def test_a_create_gets_an_identity_and_no_status_and_cannot_be_repeated(it):
    made = it.new(metadata={"uid": "mine", "generation": 7, "labels": {}}, spec={"n": 1}, status={"ok": True})
    assert it.get(made) == made
    assert made["metadata"]["uid"] != "mine"
    assert (made["metadata"]["generation"], made.get("status"), made["metadata"].get("labels")) == (
        1,
        None,
        None,
    )
    with pytest.raises(AlreadyExists):
        it.new()


@pytest.mark.parametrize("metadata", [{"name": "a/b"}, {"namespace": None}])
def test_a_create_that_cannot_be_stored_is_refused(it, metadata):
    with pytest.raises(Refused):
        it.new(metadata=metadata)
    assert it.names() == []


@pytest.mark.parametrize("other", [{"name": "a/"}, {"name": ".."}, {"namespace": "a/b"}, {"namespace": None}])
def test_what_is_not_an_address_is_rejected(it, other):
    with pytest.raises(Reject):
        it.get(it.new(), **other)


@pytest.mark.parametrize(("api", "kind"), [(API, "Region"), ("rbac.authorization.k8s.io/v1", "ClusterRole")])
def test_a_cluster_wide_object_has_no_namespace_whatever_was_said(it, api, kind):
    made = it.new(it.namespace, kind, api)
    assert "namespace" not in made["metadata"]
    assert it.get(made) == it.get(made, namespace="any") == made
    assert made in it.perform(effects.List(Watch(api, kind, "any"), None))


def test_the_name_of_a_kind_does_not_make_it_cluster_wide(it):
    with pytest.raises(Reject, match="namespaced"):
        it.get(it.new(kind="ClusterPlan"), namespace=None)


def test_only_a_change_outside_metadata_and_status_is_a_new_generation(it):
    obj = it.patch(it.new(), {"metadata": {"labels": {"a": "b"}}})
    obj = it.patch(obj, {"status": {"ok": True}}, status=True)
    assert obj["metadata"]["generation"] == 1
    assert it.patch(obj, {"spec": {"n": 2}})["metadata"]["generation"] == 2
    assert "generation" not in it.new(kind="ConfigMap", api="v1")["metadata"]


def test_an_update_cannot_write_a_status_that_is_a_subresource(it):
    for obj in (it.new(), it.new(kind="ResourceQuota", api="v1")):
        assert it.patch(obj, {"status": {"used": {"pods": "1"}}}) == obj
        assert it.patch(obj, {"status": {"used": {"pods": "1"}}}, status=True)["status"] == {
            "used": {"pods": "1"}
        }


def test_without_the_subresource_status_is_a_field_like_any_other(it):
    obj = it.patch(it.new(kind="ClusterPlan", status={"a": 1}), {"status": {"b": 2}})
    obj = it.patch(obj, {"status": {"c": 3}}, status=True)
    assert (obj["status"], obj["metadata"]["generation"]) == ({"a": 1, "b": 2, "c": 3}, 3)


@pytest.mark.parametrize("patch", [{"spec": {"n": 1}}, {"metadata": {"labels": {}, "generation": 9}}])
def test_a_patch_that_changes_nothing_makes_no_version(it, patch):
    obj = it.new(spec={"n": 1})
    assert it.patch(obj, patch) == obj


@pytest.mark.parametrize("field", ["name", "namespace"])
def test_an_identity_cannot_be_patched(it, field):
    with pytest.raises(Refused):
        it.patch(it.new(), {"metadata": {field: "other"}})


def test_a_write_from_an_old_read_conflicts_and_says_whether_the_object_is_gone(it):
    old = it.new()
    new = it.patch(old, {"spec": {"n": 1}})
    for write in (lambda: it.patch(old, {"spec": {"n": 2}}), lambda: it.delete(old)):
        with pytest.raises(Conflict) as raised:
            write()
        assert raised.value.status == 409
    it.delete(new)
    for write in (lambda: it.patch(new, {"spec": {"n": 2}}), lambda: it.delete(new)):
        with pytest.raises(Conflict) as raised:
            write()
        assert raised.value.status == 404
    assert it.new()["metadata"]["uid"] != old["metadata"]["uid"]


def test_an_object_goes_with_its_last_finalizer(it):
    it.delete(obj := it.new(metadata={"finalizers": ["a.test/a", "a.test/b"]}))
    obj = it.get(obj)
    assert obj["metadata"]["deletionTimestamp"]
    assert (obj["metadata"]["generation"], obj["metadata"]["deletionGracePeriodSeconds"]) == (2, 0)
    with pytest.raises(Refused):
        it.patch(obj, {"metadata": {"finalizers": ["a.test/new"]}})
    obj = it.patch(obj, {"metadata": {"finalizers": ["a.test/b"]}})
    assert it.get(obj) == obj
    it.patch(obj, {"metadata": {"finalizers": []}})
    assert it.get(obj) is None


def test_a_list_is_sorted_selected_and_limited(it):
    with pytest.raises(Refused):
        it.names(labels="a in")
    for name in "cab":
        it.new(name, metadata={"labels": {"is": name}})
    assert (it.names(), it.names(limit=2)) == (["a", "b", "c"], ["a", "b"])
    assert it.names(labels="is!=a", fields="metadata.name!=c") == ["b"]


def test_state_is_compare_and_set(it):
    key, value = StateKey("value", "a"), StateValue(value=[1], expires=None)
    assert it.perform(effects.GetState(key)) == (None, 0)
    revision = it.perform(effects.SetState(key, value, 0))
    with pytest.raises(Conflict):
        it.perform(effects.SetState(key, value, 0))
    assert it.perform(effects.ListState("value")) == [(key, value, revision)]
    assert it.perform(effects.ListState("once")) == []


def test_an_id_is_emitted_once_for_each_type(it):
    sent = [
        it.perform(effects.Emit(envelope.new(each, "1", "/kubereactor/contract", b"1"))) for each in "aab"
    ]
    assert sent == [True, False, True]


def test_a_failed_connection_can_pass(it):
    host = f"127.0.0.1:{free_port()}"
    if isinstance(it.backend, MemoryBackend):
        it.backend.replies.append(HttpReply(method="GET", url=f"http://{host}/", status=0))
    with pytest.raises(HttpError, match=f"cannot reach {host}") as raised:
        it.perform(effects.Http("GET", f"http://{host}/", host, {}, None, 5, 100))
    assert can_pass(raised.value)
