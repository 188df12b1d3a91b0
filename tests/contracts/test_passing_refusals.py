"""Quotas, budgets, kubelets and counts: each refusal is sorted as the server means it."""
# ruff: noqa: F811

import pytest

from bus import Conflict, Refused
from bus.model import effects
from bus.model.errors import can_pass, surely_failed
from bus.model.objects import Ref
from bus.sandbox.process import free_port
from tests.contracts.test_operating import API, crd, it, verbs  # noqa: F401
from tests.kubelet import Kubelet

on_the_server = pytest.mark.parametrize("it", ["live"], indirect=True)
POD = {"containers": [{"name": "a", "image": "a"}]}


def refusal(it, effect):
    with pytest.raises(Refused) as raised:
        it.run(it.backend.perform(effect))
    return raised.value


def guarded_pod(it, *budgets):
    pod = it.add(it.object("v1", "Pod", "p", {"labels": {"app": "a"}}, spec=POD))
    for name in budgets:
        spec = {"selector": {"matchLabels": {"app": "a"}}, "minAvailable": 1}
        budget = it.add(it.object("policy/v1", "PodDisruptionBudget", name, spec=spec))
        it.edit(budget, {"status": {"disruptionsAllowed": 1, "observedGeneration": 1}}, status=True)
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return it.edit(pod, {"status": ready}, status=True)


@on_the_server
def test_a_full_quota_can_pass(it):
    hard = {"count/configmaps": "0"}
    quota = it.add(it.object("v1", "ResourceQuota", "q", spec={"hard": hard}))
    it.edit(quota, {"status": {"hard": hard, "used": hard}}, status=True)
    error = refusal(it, effects.Apply(it.object("v1", "ConfigMap", "c"), None))
    assert "exceeded quota" in str(error) and can_pass(error)


def test_two_budgets_are_no_outage_and_do_not_use_the_cap(it):
    error = refusal(it, effects.Evict(pod := guarded_pod(it, "a", "b")))
    assert "more than one PodDisruptionBudget" in str(error)
    assert can_pass(error) and surely_failed(error) and it.get(pod) == pod


def test_a_stale_eviction_leaves_the_budget(it):
    it.edit(pod := guarded_pod(it, "a"), {"metadata": {"labels": {"edited": "yes"}}})
    with pytest.raises(Conflict):
        it.run(it.backend.perform(effects.Evict(pod)))
    assert it.get(it.object("policy/v1", "PodDisruptionBudget", "a"))["status"]["disruptionsAllowed"] == 1


@on_the_server
def test_a_kubelet_that_is_away_is_no_outage(it):
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": free_port()}},
    }
    node = it.add({"apiVersion": "v1", "kind": "Node", "metadata": {"name": it.namespace}, "status": status})
    pod = it.add(it.object("v1", "Pod", "p", spec=POD | {"nodeName": it.namespace}))
    error = refusal(it, effects.Logs(Ref.of(pod), None, 10, False, 100))
    it.run(it.backend.perform(effects.Delete(it.get(node))))
    assert "connection refused" in str(error) and can_pass(error)


@on_the_server
def test_a_long_log_keeps_its_end(it, sandbox):
    with Kubelet(sandbox) as kubelet:
        pod = it.add(it.object("v1", "Pod", "p", spec=POD | {"nodeName": kubelet.node}))
        kubelet.set_log(pod, "a", log := (b"x" * 30_000 + b"\n") * 99 + b"the end\n")
        assert (
            it.run(it.backend.perform(effects.Logs(Ref.of(pod), None, 100, False, 2**20))) == log[-(2**20) :]
        )
        kubelet.set_log(pod, "a", "started\ncrashed ☃\n", previous=True)
        assert (
            it.run(it.backend.perform(effects.Logs(Ref.of(pod), "a", 1, True, 100))) == "crashed ☃\n".encode()
        )


@pytest.mark.parametrize("count", [0, 2])
def test_an_object_without_a_count_is_scaled_and_the_new_version_is_known(it, count):
    shop = it.add(it.object(API, "Shop", "new", spec={}))

    async def scale(ctx, live):
        await ctx.scale(live, count)
        await ctx.condition(live, "Scaled", True, reason="Done")

    result = it.handle(scale, shop)
    assert (verbs(result), result.writes[0].diff) == (["scale", "status"], f"+ replicas: {count}")
    assert it.get(shop)["spec"] == {"size": {"tills": count}}
