"""The installed workloads at work, each with only the account, settings and NATS user of its manifest."""

import contextlib
import json
import re

import pytest
import yaml

from bus.sandbox import RequestFailed, wait_until
from bus.store.streams import LIMITS
from reactors._demo.show import find_scenes, perform
from tests.deploy.generated import DEPLOY, DESTRUCTIVE, ROOT, printed
from tests.deploy.install import NAMESPACE, REGISTRATION, apply, install

ARMED = [f"components/arm-{name}" for name in DESTRUCTIVE]


def play(node, *scenes):
    """Returns the scenes that failed."""
    node.box.env.update(node.credentials("operator"))

    def launch(box, name, args, settings):
        pod = node.start(name, settings)
        assert pod.container["args"] == list(args)
        return pod.wait_until_ready()

    return perform(node.box, find_scenes(scenes), launch)


def refusals(node):
    lines = (line for pod in node.pods for line in pod.output().splitlines())
    return [line for line in lines if re.search(r"Violation|lacks a permission|cannot \w+ resource", line)]


@pytest.mark.slow
def test_every_demo_scene_under_least_privilege(node, tmp_path):
    install(node.box, tmp_path, enable=[REGISTRATION, *ARMED])
    node.start_nats()
    assert play(node) == []
    assert refusals(node) == []

    token = node.box.token_for(NAMESPACE, "kubereactor-reporting")
    [pod, *_] = node.box.api.list("v1", "Pod", "demo-reporting")
    path = node.box.api.path("v1", "Pod", pod["metadata"]["name"], "demo-reporting")
    assert node.box.api.request("GET", path, token=token)["metadata"] == pod["metadata"]
    with pytest.raises(RequestFailed, match=r"403 .* cannot delete resource"):
        node.box.api.request("DELETE", path, token=token)


@pytest.mark.slow
def test_three_nats_nodes_each_hold_every_stream(node, tmp_path):
    install(node.box, tmp_path, enable=["components/nats-cluster"])
    servers = node.start_nats()
    assert play(node, "validation") == []
    held = [json.loads(server.get("/jsz", "monitor")[1])["streams"] for server in servers]
    # Three more streams are the reserve.
    assert held == [len(LIMITS) + 3] * 3
    assert [json.loads(each.get("/jsz", "monitor")[1])["config"]["sync_always"] for each in servers] == [
        True
    ] * 3
    for server in servers[1:]:
        server.kill()
    assert servers[0].passes("livenessProbe")


@pytest.mark.slow
def test_chosen_namespaces_need_no_other_access(node, tmp_path):
    install(node.box, tmp_path, enable=["components/namespaces"])
    node.start_nats()
    for name in ("bridge", "validation"):
        node.start(name)
    job = {"apiVersion": "kubeflow.org/v1", "kind": "TFJob", "spec": {"tfReplicaSpecs": {}}}
    outside, inside = (
        node.box.api.create(job | {"metadata": {"name": "empty", "namespace": namespace}})
        for namespace in ("default", "team-a")
    )
    wait_until(lambda: node.box.api.events(inside), "the job's warning", 60)
    assert node.box.api.refresh(outside) == outside
    assert refusals(node) == []


@pytest.mark.slow
def test_the_alerts_metrics_are_served_and_an_outage_fails_readiness_alone(node, tmp_path):
    install(node.box, tmp_path)
    [server] = node.start_nats()
    pods = [node.start(name) for name in ("bridge", "reporting")]
    bridge, _ = (pod.wait_until_ready() for pod in pods)
    rules = yaml.safe_load((DEPLOY / "alerts.yaml").read_text())["groups"][0]["rules"]
    wanted = {name for rule in rules for name in re.findall(r"kubereactor_\w+", rule["expr"])}
    # The gateway serves these, as its own tests show.
    wanted.remove("kubereactor_webhook_requests_total")
    wanted.remove("kubereactor_webhooks_refused_total")

    def unserved():
        return wanted - set(re.findall(r"^\w+", bridge.get("/metrics")[1], re.MULTILINE))

    with contextlib.suppress(TimeoutError):
        wait_until(lambda: not unserved(), "the metrics")
    assert wanted and unserved() == set()

    server.kill()
    wait_until(lambda: not any(pod.passes("readinessProbe") for pod in pods), "the pods to be unready")
    assert all(pod.passes("livenessProbe") for pod in pods)
    server.start()
    for pod in pods:
        pod.wait_until_ready()


@pytest.mark.slow
def test_a_users_file_at_zero_replicas_is_woken_by_its_timer(node, tmp_path):
    api = node.box.api
    install(node.box, tmp_path)
    apply(node.box, "-f", "-", input=printed(ROOT / "examples/janitor.py"))
    node.start_nats()
    bridges = [node.start("bridge") for _ in range(2)]
    for bridge in bridges:
        bridge.wait_until_ready()

    def due():
        """What KEDA would read, from whichever replica its request reached."""
        url = re.search(r":9464(/\S+/)validation", (DEPLOY / "components/keda/reactors.yaml").read_text())
        replies = [bridge.get(f"{url[1]}janitor") for bridge in bridges]
        return {json.loads(body)["due"] if status == 200 else None for status, body in replies}

    def with_ttl(name, ttl):
        metadata = {"name": name, "annotations": {"example.com/ttl": ttl}}
        return api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def is_deleted(namespace):
        return api.refresh(namespace)["status"]["phase"] == "Terminating"

    wait_until(lambda: due() == {1}, "a reactor that never ran to count as due")
    reactor = node.start("janitor").wait_until_ready()
    first = with_ttl("first", "0s")
    wait_until(lambda: is_deleted(first), "the reactor to work")
    sleeping = with_ttl("sleeping", "30s")
    wait_until(lambda: "again" in node.cli("operator", "why", "Namespace", "sleeping").stdout, "its timer")
    reactor.stop()
    wait_until(lambda: due() == {0}, "the sleeping timer not to count")
    wait_until(lambda: due() == {1}, "the timer to be due", 60)
    missed = with_ttl("missed", "0s")
    wait_until(lambda: due() == {2}, "the watch to go on without the reactor")
    assert not is_deleted(sleeping)
    reactor.start()
    wait_until(lambda: is_deleted(sleeping) and is_deleted(missed), "both deletions")
