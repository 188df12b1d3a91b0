"""The reactor on real servers, with a loopback stand-in for Google's services."""

import json
import re
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from bus.sandbox import wait_until
from reactors._demo.scenes._google import Google
from reactors.registration.record import PREVIOUS_HOSTNAME, RENEW, STATUS
from tests.admission import refusing
from tests.otlp import Collector
from tests.progress import handled
from tests.proxies import ApiProxy

EXAMPLE = Path(__file__).parents[2] / "examples" / "events" / "registration.yaml"
POST = ("POST", "/")
STOCK = {"Hostname": "stock.example.test", "ProxyUrl": "https://stock.example.test/tun", "BackendId": "stock"}


class FaultyGoogle(Google):
    def __init__(self):
        super().__init__()
        self.requests = []
        self.overrides = {}
        """Replies, by method and the start of a path."""
        self.stalled = set()
        """Likewise. These are carried out, but not answered until they leave the set."""

    def __exit__(self, *_):
        self.stalled.clear()
        super().__exit__()

    def answer(self, method, target, headers, body):
        path = urlsplit(target).path
        self.requests.append((method, path))

        def matches(rule):
            return rule[0] == method and path.startswith(rule[1])

        override = next((reply for rule, reply in list(self.overrides.items()) if matches(rule)), None)
        reply = override or super().answer(method, target, headers, body)
        while any(map(matches, list(self.stalled))):
            time.sleep(0.02)
        return reply


class Site:
    """A cluster with the agent's ConfigMap, which is empty as Kubeflow ships it."""

    def __init__(self, stack, google):
        self.stack, self.google = stack, google
        self.config_map = self.add_config_map("inverse-proxy-config")
        stack.spawn("bridge")

    def add_config_map(self, name):
        metadata = {"name": name, "namespace": self.stack.namespace}
        return self.stack.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})

    def run(self, *args, env=None, **settings):
        target = f"{self.stack.namespace}/inverse-proxy-config"
        settings = {"target": target, "zone": "us-east1-b", "recheck": "1s"} | settings
        own = {f"KUBEREACTOR_REGISTRATION_{name.upper()}": value for name, value in settings.items()}
        return self.stack.spawn("run", "registration", *args, env=self.google.settings | own | (env or {}))

    def read(self):
        return self.stack.api.refresh(self.config_map)

    def patch(self, patch):
        return self.stack.api.patch(self.config_map, patch)

    def shows(self, text):
        def status():
            found = self.read()["metadata"].get("annotations", {}).get(STATUS, "")
            return text in found and found

        return wait_until(status, f"a status with {text!r}", 60)

    def settle(self, outcome="done"):
        return handled(self.stack, "registration", self.read(), outcome=outcome)[0]

    def reasons(self):
        return sorted(event["reason"] for event in self.stack.events(self.config_map))

    def record_of(self, made):
        url = self.google.proxy_url(made.region)
        return {"Hostname": made.hostname, "ProxyUrl": url, "BackendId": made.backend_id}


@pytest.fixture
def site(stack):
    with FaultyGoogle() as google:
        yield Site(stack, google)
    assert google.violations == []


@pytest.fixture
def node_in_sao_paulo(stack):
    metadata = {"name": stack.prefix, "labels": {"topology.kubernetes.io/zone": "southamerica-east1-c"}}
    spec = {"providerID": "gce://project/southamerica-east1-c/node-a"}
    node = stack.api.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec})
    yield
    stack.api.delete(node)


def test_sao_paulo_is_told_why_and_registers_once_anywhere_is_allowed(site, node_in_sao_paulo):
    tenants = site.add_config_map("tenants-config")
    waiting = site.run(zone="", recheck="1h")
    status = site.shows("UnsupportedZone")
    for fact in ("us-east1", "US", "7360 km", "KUBEREACTOR_REGISTRATION_FALLBACK=anywhere"):
        assert fact in status
    site.settle("again")
    [event] = site.stack.events(site.config_map)
    assert (event["type"], f"{event['reason']}: {event['message']}") == ("Warning", status)
    assert site.google.requests == [("GET", "/proxy-agent-config.json")]
    assert json.loads(site.stack.cli("dead", "list", "-o", "json").stdout) == []
    assert waiting.running and "data" not in site.read()

    waiting.stop()
    site.run(zone="", recheck="1h", fallback="anywhere")
    site.shows("Registered")
    site.settle()
    [made] = site.google.registrations
    assert (made.region, site.read()["data"]) == ("us-east1", site.record_of(made))
    assert site.stack.api.refresh(tenants) == tenants


@pytest.mark.slow
def test_a_deploy_looks_again_and_calls_nobody(site):
    first = site.run()
    site.shows("Registered")
    before, requests = site.settle(), list(site.google.requests)
    first.stop()
    site.run(recheck="2s")
    wait_until(lambda: site.settle().get("revision") != before.get("revision"), "another look")
    assert (site.settle()["explanation"], site.google.requests) == (
        "the record is valid, and is kept",
        requests,
    )


def test_unset_it_runs_and_says_what_is_missing(site):
    reactor = site.run(config="", metadata_url="")
    site.shows("Set KUBEREACTOR_REGISTRATION_CONFIG and KUBEREACTOR_REGISTRATION_METADATA_URL")
    site.settle("again")
    assert reactor.running and site.reasons() == ["NotConfigured"]


@pytest.mark.slow
def test_a_refused_write_is_retried_with_the_same_registration_even_by_another_process(site):
    stack = site.stack
    path = stack.api.path("v1", "ConfigMap", "inverse-proxy-config", stack.namespace) + "?dryRun=All"
    with refusing(stack, "", "configmaps", lambda: stack.api.request("PATCH", path, {"data": {"a": "b"}})):
        first = site.run(env={"KUBEREACTOR_RETRY": "0.1"})
        site.settle("dead")
        first.stop()
        [made] = site.google.registrations

    site.run()
    wait_until(lambda: stack.cli("dead", "replay", "--all") and "data" in site.read(), "the record", 60)
    assert (site.google.registrations, site.read()["data"]) == ([made], site.record_of(made))


def test_refused_events_do_not_end_the_tries(site):
    stack = site.stack
    event = {"metadata": {"name": "rehearsal"}, "involvedObject": {"namespace": stack.namespace}}
    path = f"/api/v1/namespaces/{stack.namespace}/events?dryRun=All"
    with refusing(stack, "", "events", lambda: stack.api.request("POST", path, event)):
        site.run(zone="southamerica-east1-c", recheck="0.1s", env={"KUBEREACTOR_RETRY": "0.01"})
        wait_until(lambda: len(site.google.requests) > 10, "more tries than a failing handler gets", 60)
        assert site.shows("UnsupportedZone") and site.reasons() == []


def test_select_passes_over_an_unhealthy_and_a_silent_proxy_with_no_credentials(site):
    site.google.overrides["HEAD", "/us-east1/"] = (503, "")
    site.google.stalled.add(("HEAD", "/us-east4/"))
    site.run(mode="select", metadata_url="", fallback="country", timeout="2s")
    site.shows("Selected")
    assert site.read()["data"] == {"ProxyUrl": site.google.proxy_url("us-central1")}
    assert {method for method, path in site.google.requests if path != "/proxy-agent-config.json"} == {"HEAD"}


def test_an_unhealthy_first_url_is_passed_over(site):
    site.google.overrides["HEAD", "/us-east1/"] = (200, "")
    site.run(timeout="2s")
    site.shows("Registered")
    [made] = site.google.registrations
    assert (made.region, site.read()["data"]) == ("us-east4", site.record_of(made))


@pytest.fixture
def collector():
    with Collector() as listening:
        yield listening


def test_no_bad_reply_is_stored_or_ends_the_tries_and_no_token_is_shown(site, collector):
    google = site.google
    google.vm = None
    reactor = site.run(recheck="0.2s", env=collector.env | {"KUBEREACTOR_LOG_LEVEL": "debug"})
    site.shows("NoVmClaims")
    assert not any(method == "POST" for method, _ in google.requests)

    # Neighbours draw different statuses, so each wait sees a try of its own.
    for reply, status in [
        ((401, f"<html>{google.access_token} is not allowed</html>"), "RegistrationRefused: "),
        ((200, "<html>Welcome</html>"), "BadReply: "),
        ((500, '{"hostname": "a.example.test", "backendID": "a"}'), "answered 500."),
        ((200, ""), "BadReply: "),
        ((307, ""), "answered 307."),
        ((200, "null"), "BadReply: "),
        ((503, ""), "answered 503."),
        ((200, '{"hostname": "null", "backendID": "null"}'), "BadReply: "),
    ]:
        google.overrides[POST] = reply
        google.vm = "node-a"
        site.shows(status)
        assert "data" not in site.read()

    del google.overrides[POST]
    site.shows("Registered")
    site.settle()
    [made] = google.registrations
    assert site.read()["data"] == site.record_of(made)
    why = site.stack.cli("why", "ConfigMap", f"{site.stack.namespace}/inverse-proxy-config")
    assert made.hostname in why.stdout
    reactor.stop()
    assert any(span.name.startswith("POST") for _, span in collector.spans)
    shown = str(
        [reactor.output(), why.stdout, collector.spans, site.read(), site.stack.events(site.config_map)]
    )
    assert not any(token in shown for token in (google.access_token, *google.identity_tokens))


@pytest.mark.slow
def test_a_kill_between_the_call_and_the_write_publishes_once(site):
    site.google.fresh_ids = True
    site.google.stalled.add(POST)
    patient = {"timeout": "20s", "env": {"KUBEREACTOR_LEASE": "3s"}}
    reactor = site.run(**patient)
    wait_until(lambda: site.google.registrations, "the call", 60)
    reactor.kill()
    assert site.read() == site.config_map

    site.google.stalled.clear()
    site.run(**patient)
    site.shows("Registered")
    site.settle()
    _, published = site.google.registrations
    assert site.read()["data"] == site.record_of(published)
    assert site.reasons() == ["Registered"]


def test_two_replicas_register_once_despite_edits_and_again_only_when_asked(site):
    site.google.fresh_ids = True
    site.google.stalled.add(POST)
    replicas = [site.run(timeout="20s") for _ in range(2)]
    wait_until(lambda: all("working" in each.output() for each in replicas), "both replicas", 60)
    wait_until(lambda: site.google.registrations, "the call", 60)
    for edit in range(10):
        site.patch({"metadata": {"labels": {"edit": str(edit)}}})
    site.google.stalled.clear()
    site.shows("Registered")
    site.settle()
    [first] = site.google.registrations
    assert site.read()["data"] == site.record_of(first)

    site.patch({"metadata": {"annotations": {RENEW: "1"}}})
    wait_until(lambda: site.read()["data"]["Hostname"] != first.hostname, "the renewal", 60)
    site.settle()
    _, second = site.google.registrations
    assert site.read()["data"] == site.record_of(second)
    assert site.read()["metadata"]["annotations"][PREVIOUS_HOSTNAME] == first.hostname


def test_a_stock_agent_that_wins_the_race_keeps_its_hostname_until_its_record_breaks(site):
    with ApiProxy(site.stack.box) as relay:
        relay.before("PATCH", "/inverse-proxy-config", lambda: site.patch({"data": STOCK}))
        site.run(env=relay.env)
        wait_until(lambda: site.read().get("data"), "the race", 60)
        site.settle()
        assert site.read()["data"] == STOCK

        site.patch({"data": {"BackendId": "null"}})
        site.shows("Registered")
        assert site.read()["data"] == site.record_of(site.google.registrations[-1])
        site.settle()
        assert [status for method, _, status in relay.calls if method == "PATCH"] == [409, 200]


def test_a_dry_run_makes_no_post_and_no_write(site):
    site.run("--dry-run")
    [record] = handled(site.stack, "registration_dry-run", site.config_map, outcome="done")
    assert "registering with the proxy in us-east1" in record["explanation"]
    assert {method for method, _ in site.google.requests} == {"GET", "HEAD"}
    assert (site.read(), site.reasons()) == (site.config_map, [])


def test_the_example_event_registers_by_its_own_replies(stack):
    settings = dict(re.findall(r"^# +(KUBEREACTOR_\w+)=(\S+)$", EXAMPLE.read_text(), re.MULTILINE))
    # With no bridge, nothing but the test event reaches the reactor.
    reactor = stack.spawn("run", "registration", env=settings | {"KUBEREACTOR_NAMESPACES": ""})
    wait_until(lambda: "working" in reactor.output(), "the reactor", 60)
    [answer] = json.loads(stack.cli("publish", EXAMPLE, "-o", "json").stdout)
    assert answer["outcome"] == "done"
    assert [write["verb"] for write in answer["writes"]] == ["http", "update", "report"]
    assert "0a1b-dot-us-east1.example.test" in answer["writes"][1]["diff"]
