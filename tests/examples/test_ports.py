"""The reloader, the janitor and the alert enricher on real servers, under their generated roles."""

import contextlib
import hashlib
import json
import re
import time

import pytest

from bus.model import envelope
from bus.sandbox import minimal_crd, wait_until
from examples.janitor import TTL
from examples.reloader import STAMP
from examples.test_alert_enricher import notification
from tests.kubelet import Kubelet

pytestmark = pytest.mark.slow


def test_twenty_quick_edits_of_a_config_map_give_one_rollout(install):
    it = install("reloader.py")
    pod = {
        "containers": [{"name": "a", "image": "a"}],
        "volumes": [{"name": "a", "configMap": {"name": "menu"}}],
    }
    spec = {
        "selector": {"matchLabels": {"a": "a"}},
        "template": {"metadata": {"labels": {"a": "a"}}, "spec": pod},
    }
    menu = it.create("v1", "ConfigMap", "menu")
    shop = it.create(
        "apps/v1", "Deployment", "shop", metadata={"annotations": {"example.com/reload": ""}}, spec=spec
    )
    other = it.create("apps/v1", "Deployment", "other", spec=spec)
    it.bridge()
    it.replica()

    def stamp():
        return it.api.refresh(shop)["spec"]["template"]["metadata"].get("annotations", {}).get(STAMP)

    first = wait_until(stamp, "the first stamp", 60)
    for price in range(20):
        it.api.patch(menu, {"data": {"tea": str(price)}})
    wait_until(lambda: stamp() != first, "the rollout", 60)
    assert [it.api.refresh(each)["metadata"]["generation"] for each in (shop, other)] == [3, 1]
    assert not [key for key in it.rig.messages("event") if ".other." in key]
    assert stamp() == hashlib.sha256(b'{"menu": [{"tea": "19"}, null]}').hexdigest()[:16]


def test_the_janitor_follows_kinds_that_come_and_go_beside_an_api_that_is_down(install):
    everywhere = {"KUBEREACTOR_NAMESPACES": "", "KUBEREACTOR_SWEEP": "1"}
    it = install("janitor.py", **everywhere)
    api, rig, group = it.api, it.rig, f"{it.rig.namespace}.test"
    crd = minimal_crd(group, "Shop", "v1")
    service = {"namespace": rig.namespace, "name": "absent"}
    down = {
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": f"v1.down.{group}"},
        "spec": {"group": f"down.{group}", "version": "v1", "service": service}
        | {"groupPriorityMinimum": 1, "versionPriority": 1, "insecureSkipTLSVerify": True},
    }

    def expiring(ttl, name, api_version="v1", kind="ConfigMap", **fields):
        return it.create(
            api_version, kind, name, metadata={"annotations": {TTL: ttl} if ttl else {}}, **fields
        )

    def watched(field="kind"):
        found = rig.with_store(lambda store: store.control.registrations()).get("janitor")
        return {getattr(each, field) for each in found.declaration.watches} if found else set()

    with contextlib.ExitStack() as cleanup:
        # Later tests share this API server, and must not meet a role for every kind.
        for each in (
            api.create(down),
            *(each for each in it.objects if each["kind"] == "ClusterRoleBinding"),
        ):
            cleanup.callback(api.delete, each)
        rig.bridge(KUBECONFIG=str(rig.box.kubeconfig_for("kubereactor", "kubereactor-bridge")), **everywhere)
        plain, lasting = (
            expiring(None, "plain"),
            expiring("1h", "lasting", kind="Secret", data={"a": "c2VzYW1l"}),
        )
        namespace = api.patch(
            api.namespace(f"{rig.namespace}-brief"), {"metadata": {"annotations": {TTL: "0s"}}}
        )
        planned = rig.cli("plan", it.file, env=everywhere)
        assert f"would delete Namespace {rig.namespace}-brief" in planned.stdout, planned.stderr
        it.replica()
        wait_until(lambda: api.refresh(namespace)["status"]["phase"] == "Terminating", "the deletion", 90)
        assert {"Pod", "Node", "Secret", "Widget"} <= watched() and "Event" not in watched()

        assert (
            "janitor delete, get every kind in the whole cluster"
            in rig.cli("manifests", it.file, env=everywhere).stderr
        )
        account = {"KUBECONFIG": str(rig.box.kubeconfig_for("kubereactor", it.account))}
        checked = rig.cli("doctor", it.file, env=everywhere | account).stdout
        assert "have every verb" in checked and "does not serve" not in checked

        shown = rig.cli("status", env=everywhere).stdout
        assert (
            re.search(rf"every kind \(\d\d+\) +\* +annotated {TTL} +watching", shown) and "Node" not in shown
        )

        api.install_crd(crd)
        shop = expiring("1s", "shop", f"{group}/v1", "Shop")
        wait_until(lambda: not api.refresh(shop), "the object of a new kind to be deleted", 60)
        # With its group, since other tests leave kinds of this name on the same API server.
        asked = rig.cli("why", f"shop.{group}", f"{rig.namespace}/shop")
        assert "its TTL of 1s ran out" in asked.stdout, asked.stderr
        assert api.refresh(plain) and api.refresh(lasting)
        on_bus = b"".join(each.data for each in rig.messages("event").values())
        assert b"lasting" in on_bus and b"c2VzYW1l" not in on_bus and b"plain" not in on_bus

        assert f"{group}/v1" in watched("api_version")
        api.delete(crd)
        wait_until(lambda: f"{group}/v1" not in watched("api_version"), "the kind to be forgotten", 60)
        assert rig.json("dead", "list") == []


def test_two_replicas_post_each_alert_once_and_within_the_limit(install, webhook):
    url, posts = webhook
    it = install(
        "alert_enricher.py", KUBEREACTOR_ALERT_ENRICHER_URL=url, KUBEREACTOR_ALERT_ENRICHER_PERIOD="1s"
    )
    body = json.dumps(notification(*range(11), "/../odd")).replace("default", it.rig.namespace).encode()

    async def send_twice(store):
        await store.ready()
        for each in "12":
            await store.emitted.add_webhook(
                "alert-enricher/alerts", envelope.new(envelope.WEBHOOK, each, "/test", body)
            )

    with Kubelet(it.rig.box) as kubelet:
        spec = {"nodeName": kubelet.node, "containers": [{"name": "app", "image": "a"}]}
        kubelet.set_log(
            it.create("v1", "Pod", "web-0", spec=spec), "app", "".join(f"☃ {n}\n" for n in range(500))
        )
        it.create("v1", "Pod", "web-1", spec=spec)
        it.bridge()
        for replica in (it.replica(), it.replica()):
            wait_until(lambda: "working" in replica.output(), "a replica", 60)  # noqa: B023
        began = time.monotonic()
        it.rig.with_store(send_twice)
        wait_until(lambda: len(posts) >= 12, "the posts", 60)
        assert time.monotonic() - began > 3
        assert {method for method, _, _ in it.settle()} == {"GET"}
    texts = {post.partition("\n")[0].rpartition("/")[2]: post.splitlines()[1:] for post in posts}
    assert len(texts) == len(posts) == 12
    assert texts["web-0"] == [f"☃ {n}" for n in range(480, 500)]
    assert "waiting to start" in texts["web-1"][0] and texts["web-2"] == []
    assert texts["odd"][0].startswith("(no log: ")
