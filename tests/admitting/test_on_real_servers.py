"""Admission through a real API server, under the generated roles."""

import base64
import concurrent.futures
import datetime
import functools
import json
import os
import signal
import ssl
import threading
from pathlib import Path

import pytest
import yaml

from bus.model.admission import CONFIGURATION, LISTEN_SETTING, is_checked
from bus.model.objects import merged
from bus.replica.certificates import issue
from bus.sandbox import RequestFailed, free_port, wait_until
from tests.deploy.install import may, run_as_administrator
from tests.otlp import Collector
from tests.rig import logged, wait_for_log

GUARD = Path(__file__).with_name("guard.py")


class Guard:
    def __init__(self, rig, *flags, **env):
        self.rig, self.api, self._flags = rig, rig.api, flags
        self.objects = list(yaml.safe_load_all(rig.cli("manifests", GUARD, *flags, env=env).stdout))
        self.api.install_crd(self.objects[0])
        self.env = rig.box.route_admission(self.objects)
        self.env["KUBECONFIG"] = str(rig.box.kubeconfig_for("kubereactor", f"kubereactor-{rig.prefix}"))
        self.configuration = self.objects[-1]
        self.secret = next(each for each in self.objects if each["kind"] == "Secret")

    def start(self, **env):
        replica = self.rig.spawn("run", GUARD, *self._flags, env=self.env | env)
        wait_for_log(replica, "serving admission")
        return replica

    def gadget(self, word, name="a", **metadata):
        metadata = {"name": name, "namespace": self.rig.namespace} | metadata
        api_version = f"{self.rig.prefix}.example/v1"
        return {"apiVersion": api_version, "kind": "Gadget", "metadata": metadata, "spec": {"word": word}}

    def config(self, word, name="a", **metadata):
        metadata = self.gadget(word, name, **metadata)["metadata"]
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"word": word}}

    def refusal(self, obj):
        """Of a creation that stores nothing."""
        path = self.api.path(obj["apiVersion"], obj["kind"], namespace=obj["metadata"]["namespace"])
        return said(self.api.request, "POST", f"{path}?dryRun=All", obj)

    def kubectl_apply(self, obj):
        done = run_as_administrator(self.rig.box, "kubectl", "apply", "-f", "-", input=yaml.safe_dump(obj))
        return done.returncode, done.stderr

    def route_to(self, port):
        path = "/webhooks/{}/clientConfig/service/port"
        patch = [{"op": "replace", "path": path.format(number), "value": port} for number in (0, 1)]
        self.api.request(
            "PATCH", self.api.path(*CONFIGURATION, self.configuration["metadata"]["name"]), patch
        )

    def logged_refusals(self, *flags):
        return [(each["verb"], each["kind"], each["explanation"]) for each in self.rig.json("log", *flags)]


def said(action, *args):
    try:
        action(*args)
    except RequestFailed as error:
        return str(error)
    return ""


@pytest.fixture
def install(rig):
    guards = []
    yield lambda *flags, **env: guards.append(Guard(rig, *flags, **env)) or guards[-1]
    for guard in guards:
        rig.api.delete(guard.configuration)


METADATA_EDITS = [
    ({"finalizers": None}, False),
    ({"finalizers": ["acme.dev/a", "acme.dev/b"]}, False),
    ({"finalizers": None, "annotations": {"last-applied": "{}"}}, False),
    ({"ownerReferences": None}, False),
    ({"labels": {"a": "b"}}, True),
    ({"annotations": {"a": "b"}}, True),
]


@pytest.mark.slow
def test_with_no_replica_only_edits_of_its_own_kind_are_refused(rig, install):
    owner = {"apiVersion": "v1", "kind": "Namespace", "name": rig.namespace}
    owner["uid"] = rig.api.namespace(rig.namespace)["metadata"]["uid"]
    guard = install(KUBEREACTOR_NAMESPACES="")
    rig.api.delete(guard.configuration)
    held = guard.gadget("bad", finalizers=["acme.dev/a"], ownerReferences=[owner])
    wait_until(lambda: not said(rig.api.create, held), "the object from before admission")
    rig.box.route_admission(guard.objects)
    wait_until(lambda: "failed calling webhook" in guard.refusal(guard.gadget("good", "b")), "the refusal")
    assert not guard.refusal(guard.config("bad"))
    for namespace in ("kube-system", "kubereactor"):
        assert not guard.refusal(guard.gadget("bad", namespace=namespace))

    old, path = rig.api.refresh(held), rig.api.path(held["apiVersion"], "Gadget", "a", rig.namespace)
    edits = [({"metadata": edit}, checked) for edit, checked in METADATA_EDITS]
    edits += [({"spec": {"word": "new"}, "metadata": {"finalizers": None}}, True), ({}, False)]
    for edit, checked in edits:
        assert bool(said(rig.api.request, "PATCH", f"{path}?dryRun=All", edit)) is checked, edit
        assert is_checked(merged(old, edit), old) is checked, edit
    rig.api.patch(held, {"status": {"observedGeneration": 1}}, status=True)
    rig.api.delete(held)
    rig.api.patch(held, {"spec": {"word": "last"}, "metadata": {"finalizers": None}})
    assert not rig.api.refresh(held)

    def allowed(verb, resource, name, **place):
        return may(rig.box, rig.prefix, verb, resource, name=name, **place)

    own = guard.secret["metadata"]["name"]
    for resource, place in (
        ("secrets", {"namespace": "kubereactor"}),
        ("validatingwebhookconfigurations", {"group": "admissionregistration.k8s.io"}),
    ):
        assert allowed("patch", resource, own, **place)
        assert not any(
            allowed(verb, resource, "other", **place) for verb in ("get", "patch", "create", "list")
        )


@pytest.mark.slow
def test_it_refuses_warns_and_logs_while_paused_or_without_nats(rig, install):
    guard = install()
    rig.nats.kill()
    with Collector() as collector:
        replica = guard.start(**collector.env, KUBEREACTOR_DRAIN="0")
        assert guard.kubectl_apply(guard.gadget("good")) == (0, f"Warning: checked by {replica.pid}\n")
        code, words = guard.kubectl_apply(guard.gadget("bad"))
        assert code == 1 and words.endswith("denied the request: bad is no word for an edit\n")
        for _ in range(3):
            unnamed = guard.config("bad", "", generateName="a-")
            assert said(rig.api.create, unnamed).endswith("bad is no word for a new one")
        assert guard.refusal(guard.config("bad", "only-tried"))

        rig.nats.start()
        wait_for_log(replica, "working")
        wait_until(lambda: len(guard.logged_refusals()) > 1, "the refusals in the log")
        assert guard.logged_refusals() == [
            ("refuse", "Gadget", "bad is no word for an edit"),
            ("refuse", "ConfigMap", "bad is no word for a new one"),
        ]
        assert f"refuse Gadget {rig.namespace}/a\n    bad is no word for an edit\n" in rig.cli("log").stdout
        rig.api.create(guard.config("good", "fine"))

        assert rig.cli("pause", rig.prefix).returncode == 0
        wait_for_log(replica, "paused")
        code, words = guard.kubectl_apply(guard.config("bad"))
        assert code == 0 and "is paused, or it would refuse this: bad is no word" in words
        assert "bad is no word" in guard.refusal(guard.gadget("bad", "b"))
        planned = rig.cli("plan", GUARD)
        assert [line for line in planned.stderr.splitlines() if "admission" in line] == [
            f"admission would refuse a new ConfigMap {rig.namespace}/a: bad is no word for a new one"
        ], planned.stderr
        replica.stop()
    assert replica.returncode == 0
    assert any(span.name == f"admit {rig.prefix}.admit" for _, span in collector.spans)


def test_status_tells_when_nothing_is_checked(rig, install):
    def problems():
        return " ".join(json.loads(rig.cli("status", "-o", "json").stdout)["problems"])

    guard = install()
    replica = guard.start(KUBEREACTOR_DRAIN="0")
    wait_for_log(replica, "working")
    assert "admission" not in problems()
    rig.api.delete(guard.configuration)
    wait_until(lambda: "admission: nothing is checked" in problems(), "the missing configuration")
    rig.box.route_admission(guard.objects)
    wait_until(lambda: "admission" not in problems(), "the repair")
    replica.stop()
    assert "has no replica to check ConfigMap, Gadget at admission" in problems()


def test_a_replica_may_change_only_the_bundle_of_its_configuration(rig, install):
    guard = install()
    name, webhooks = guard.configuration["metadata"]["name"], rig.api.refresh(guard.configuration)["webhooks"]

    def refusal(*edit):
        patch = [dict(zip(("op", "path", "value"), edit, strict=False))]
        done = run_as_administrator(
            rig.box,
            *("kubectl", "patch", CONFIGURATION[1], name, "--type=json", "-p", json.dumps(patch)),
            *("--dry-run=server", f"--as=system:serviceaccount:kubereactor:kubereactor-{rig.prefix}"),
        )
        return done.stderr

    widening = ("replace", "/webhooks/1/rules/0/resources", ["secrets"])
    wait_until(lambda: "only the caBundle" in refusal(*widening), "the policy to take hold")
    assert not refusal("add", "/webhooks/0/clientConfig/caBundle", "YQ==")
    for edit in [
        ("replace", "/webhooks/0/failurePolicy", "Fail"),
        ("remove", "/webhooks/1/namespaceSelector"),
        ("remove", "/webhooks/1/matchConditions"),
        ("replace", "/webhooks/1/clientConfig/service/name", "other"),
        ("replace", "/webhooks/1/clientConfig", {"url": "https://elsewhere.invalid"}),
        ("add", "/webhooks/-", webhooks[0] | {"name": "third.example.test"}),
        ("remove", "/webhooks"),
        ("add", "/metadata/finalizers", ["acme.dev/stays"]),
    ]:
        assert "only the caBundle" in refusal(*edit), edit


@pytest.mark.slow
def test_a_dry_run_starts_without_its_configuration_and_only_warns(rig, install):
    guard = install("--dry-run")
    assert {each["failurePolicy"] for each in guard.configuration["webhooks"]} == {"Ignore"}
    rig.api.delete(guard.configuration)
    replica = guard.start()
    rig.box.route_admission(guard.objects)
    guard.route_to(int(guard.env[LISTEN_SETTING].rpartition(":")[2]))
    unnamed = guard.config("bad", "", generateName="a-")
    wait_until(lambda: rig.api.create(unnamed) and logged(replica, "would refuse"), "the first check")
    code, words = guard.kubectl_apply(guard.gadget("bad"))
    assert code == 0 and "is a dry run, or it would refuse this: bad is no word" in words
    wait_until(lambda: rig.cli("log", "--dry-runs").stdout.count("would refuse Gadget"), "the log")


@pytest.mark.slow
def test_two_replicas_renew_their_certificate_and_one_leaves_without_a_failed_request(rig, install):
    guard, other_port = install(), free_port()
    ports = [int(guard.env[LISTEN_SETTING].rpartition(":")[2]), other_port]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        replicas = list(pool.map(lambda port: guard.start(**{LISTEN_SETTING: f"127.0.0.1:{port}"}), ports))
        assert sum(len(logged(each, "made a certificate")) for each in replicas) == 1
        wait_until(lambda: not guard.refusal(guard.gadget("good")), "the first answer")
        failures, is_over = [], threading.Event()

        def keep_asking():
            while not is_over.wait(0.05):
                # A change of the configuration makes the server connect anew, and check the certificate.
                guard.route_to(ports[0])
                ports.reverse()
                failures.append(guard.refusal(guard.gadget("good")))

        def stored():
            return rig.api.refresh(guard.secret)["data"]["tls.crt"]

        def served():
            return {ssl.get_server_certificate(("127.0.0.1", port)) for port in list(ports)}

        asking, first = pool.submit(keep_asking), stored()
        try:
            host = f"{guard.secret['metadata']['name']}.kubereactor.svc"
            rig.api.patch(guard.secret, {"data": (expiring := issue(host, datetime.timedelta(days=30)))})
            wait_until(lambda: stored() not in (first, expiring["tls.crt"]), "the renewal")
            wait_until(lambda: served() == {base64.b64decode(stored()).decode()}, "both to serve the new one")
            asked = len(failures)
            wait_until(lambda: len(failures) > asked + 3, "more requests")
            os.kill(replicas[1].pid, signal.SIGTERM)
            wait_for_log(replicas[1], "draining")
            # As in a cluster, it leaves the Service only after the signal.
            asked = len(failures)
            wait_until(lambda: len(failures) > asked + 1, "requests to the one that is leaving")
        finally:
            is_over.set()
        asking.result()
    assert set(failures) == {""}

    # As `kubectl replace` does.
    live = rig.api.refresh(guard.configuration)
    for webhook in live["webhooks"]:
        del webhook["clientConfig"]["caBundle"]
        webhook["clientConfig"]["service"]["port"] = next(port for port in ports if port != other_port)
    rig.api.patch(live, {"webhooks": live["webhooks"]})
    wait_until(lambda: "caBundle" in str(rig.api.refresh(live)["webhooks"]), "the repair")
    wait_until(lambda: "bad is no word" in guard.refusal(guard.gadget("bad")), "an answer")


@pytest.mark.slow
@pytest.mark.parametrize("how", [[], ["--server-side"]], ids=["client-side", "server-side"])
def test_applying_again_keeps_the_bundle_and_a_version_without_handlers_frees_the_kind(rig, tmp_path, how):
    @functools.cache
    def configuration_of(file):
        return list(yaml.safe_load_all(rig.cli("manifests", file).stdout))[-1]

    def apply(file):
        printed = configuration_of(file)
        done = run_as_administrator(rig.box, "kubectl", "apply", *how, "-f-", input=yaml.safe_dump(printed))
        assert done.returncode == 0, done.stderr
        return rig.api.refresh(printed)

    live = apply(GUARD)
    try:
        for webhook in live["webhooks"]:
            webhook["clientConfig"]["caBundle"] = "YQ=="
        rig.api.patch(live, {"webhooks": live["webhooks"]})
        assert apply(GUARD)["webhooks"] == live["webhooks"]
        (later := tmp_path / "later.py").write_text(
            GUARD.read_text().replace("reactor.validate", "reactor.on")
        )
        assert "webhooks" not in apply(later)
    finally:
        rig.api.delete(live)
