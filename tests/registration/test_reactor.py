"""The handler with no servers: the harness answers every request from fixtures."""

import base64
import json
from types import SimpleNamespace

import pytest

from bus import Conflict, Forbidden, Held, Refused, Unavailable
from bus.backends.fake.backend import MemoryBackend
from reactors.registration.reactor import reactor
from reactors.registration.record import PREVIOUS_HOSTNAME, RENEW, RENEWED, STATUS
from reactors.registration.settings import RegistrationSettings

CONFIG = "https://list.example.test/config.json"
METADATA = "http://127.0.0.1:8099"
ACCOUNT = f"{METADATA}/computeMetadata/v1/instance/service-accounts/default"
EAST, WEST = "https://east.example.test/tun", "https://west.example.test/tun"
REGISTER = f"{EAST}/request-service-account-endpoint"
NEW = {"Hostname": "new.example.test", "ProxyUrl": EAST, "BackendId": "new-id"}
OLD = {"Hostname": "old.example.test", "ProxyUrl": "https://old.example.test/tun", "BackendId": "old-id"}


def config_map(data=None, annotations=None, **fields):
    metadata = {"name": "inverse-proxy-config", "namespace": "kubeflow", "annotations": annotations or {}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data or {}, **fields}


def node(name, provider, zone, label="topology.kubernetes.io/zone"):
    metadata = {"name": name, "labels": {label: zone}}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"providerID": provider}}


def listing(urls):
    return {"agent-docker-containers": {"latest": {"proxy-urls": urls}}}


def identity(claims):
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.c2lnbmVk"


@pytest.fixture
def cloud(harness):
    def build(objects=(), **settings):
        defaults = {"zone": "us-east1-b", "config": CONFIG, "metadata_url": METADATA, "timeout": 0.01}
        world = harness(reactor, objects, settings=defaults | settings)
        world.reply("GET", CONFIG, json=listing({"us-east1": [EAST], "us": [WEST]}))
        for url in (EAST, WEST):
            world.reply("HEAD", url, status=307)
        claims = {"email": "nodes@example.test", "google": {"compute_engine": {"instance_name": "vm-1"}}}
        world.reply("GET", f"{ACCOUNT}/identity", body=identity(claims))
        world.reply("GET", f"{ACCOUNT}/token", json={"access_token": "an-access-token"})
        world.reply("POST", REGISTER, json={"hostname": NEW["Hostname"], "backendID": NEW["BackendId"]})
        return world

    return build


def stored(world):
    return world.get("v1", "ConfigMap", "inverse-proxy-config", "kubeflow")


def annotations(world):
    return stored(world)["metadata"].get("annotations", {})


def verbs(result):
    return [write.verb for write in result.writes]


@pytest.mark.parametrize(
    "data",
    [
        {},
        dict.fromkeys(OLD, ""),
        dict.fromkeys(OLD, "null"),
        *(OLD | {key: value} for key in OLD for value in ("", "null", "<html> oops")),
        {"ProxyUrl": OLD["ProxyUrl"]},
    ],
    ids=str,
)
def test_a_broken_record_is_repaired_in_one_update_and_its_url_is_not_used(cloud, data):
    world = cloud()
    result = world.deliver(config_map(data | {"Other": "kept"}))
    assert (result.outcome, verbs(result)) == ("done", ["http", "update", "report"])
    assert stored(world)["data"] == NEW | {"Other": "kept"}
    assert "us-east1, for nodes@example.test on vm-1" in annotations(world)[STATUS]
    assert "old.example.test" not in [each.name for each in result.requests + result.writes]


@pytest.mark.parametrize("mode", ["register", "select"])
@pytest.mark.parametrize("data", [OLD, OLD | {"Hostname": "old.example.test\n"}])
def test_a_valid_record_is_adopted_with_no_call_and_no_write(cloud, mode, data):
    result = cloud(mode=mode, config="").deliver(config_map(data))
    assert (result.outcome, result.writes, result.requests) == ("done", [], [])


def test_a_problem_that_is_over_is_cleared(cloud):
    world = cloud()
    world.deliver(config_map(OLD, {STATUS: "UnsupportedZone: ..."}))
    assert (stored(world)["data"], annotations(world)) == (OLD, {})


def test_a_renewal_happens_once_for_each_value_and_counts_as_destructive(cloud):
    world = cloud()
    result = world.deliver(config_map(OLD, {RENEW: "1"}))
    assert stored(world)["data"] == NEW
    assert (annotations(world)[RENEWED], annotations(world)[PREVIOUS_HOSTNAME]) == ("1", OLD["Hostname"])
    assert OLD["Hostname"] in result.writes[1].reason
    assert world.deliver(stored(world)).writes == []
    assert "http" in verbs(world.deliver(config_map(NEW, annotations(world) | {RENEW: "2"})))


def test_a_failed_renewal_keeps_the_record(cloud):
    world = cloud()
    world.reply("POST", REGISTER, status=500)
    assert world.deliver(config_map(OLD, {RENEW: "1"})).outcome == "again"
    assert stored(world)["data"] == OLD
    assert RENEWED not in annotations(world)


@pytest.mark.parametrize(
    ("data", "asked"),
    [({}, {}), (OLD | {"BackendId": "null"}, {}), ({"ProxyUrl": "null"}, {}), (OLD, {RENEW: "1"})],
)
def test_select_leaves_only_a_url_so_that_the_agent_registers_itself(cloud, data, asked):
    world = cloud(mode="select", metadata_url="")
    result = world.deliver(config_map(data, asked))
    assert stored(world)["data"] == {"ProxyUrl": EAST}
    assert verbs(result) == ["update", "report"]
    assert [each.name for each in result.requests] == ["list.example.test", "east.example.test"]
    again = world.deliver(stored(world))
    assert (again.writes, again.requests) == ([], [])


@pytest.mark.parametrize(
    ("nodes", "status"),
    [
        (
            [node("a", "aws:///us-east-1a/i-1", "us-east-1a"), node("b", "gce://p/z/b", "us-east1-c")],
            "Registered",
        ),
        ([node("a", "gce://p/z/a", "us-east1-c", "failure-domain.beta.kubernetes.io/zone")], "Registered"),
        ([node("a", "gce://p/z/a", "me-west1-a")], "UnsupportedZone"),
        ([node("a", "kind://docker/a", "us-east1-c")], "NotOnGoogleCloud"),
        ([], "NotOnGoogleCloud"),
    ],
)
def test_the_zone_comes_from_a_gce_node(cloud, nodes, status):
    world = cloud(nodes, zone="")
    world.deliver(config_map())
    assert annotations(world)[STATUS].startswith(f"{status}: ")


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        (
            {"config": "", "metadata_url": ""},
            "NotConfigured: Set KUBEREACTOR_REGISTRATION_CONFIG and KUBEREACTOR_REGISTRATION_METADATA_URL.",
        ),
        ({"metadata_url": ""}, "NotConfigured: Set KUBEREACTOR_REGISTRATION_METADATA_URL."),
        ({"metadata_url": "127.0.0.1"}, "BadSetting: KUBEREACTOR_REGISTRATION_METADATA_URL"),
        ({"config": "http://list.example.test/config.json"}, "BadSetting: KUBEREACTOR_REGISTRATION_CONFIG"),
        ({"zone": "us-east1"}, "BadSetting: KUBEREACTOR_REGISTRATION_ZONE=us-east1"),
        ({"config": "/no/such/file"}, "ConfigUnavailable: Cannot read KUBEREACTOR_REGISTRATION_CONFIG"),
    ],
)
def test_a_wrong_setting_is_named_on_the_config_map_and_nothing_is_called(cloud, settings, status):
    world = cloud(**settings)
    result = world.deliver(config_map())
    assert annotations(world)[STATUS].startswith(status)
    assert (result.outcome, result.requests, verbs(result)) == ("again", [], ["update", "report"])


def test_no_address_has_a_default():
    defaults = RegistrationSettings.model_construct()
    assert (defaults.config, defaults.metadata_url) == ("", "")


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_the_list_may_be_a_file(cloud, tmp_path, scheme):
    (tmp_path / "list.json").write_text(json.dumps(listing({"us-east1": [EAST + "/"]})))
    world = cloud(config=f"{scheme}{tmp_path}/list.json")
    world.deliver(config_map())
    assert stored(world)["data"] == NEW


@pytest.mark.parametrize(
    ("method", "url", "reply", "status"),
    [
        ("GET", CONFIG, {"status": 302}, "ConfigUnavailable"),
        ("GET", CONFIG, {"status": 0}, "ConfigUnavailable"),
        ("GET", CONFIG, {"body": "<html>"}, "BadConfig"),
        ("GET", CONFIG, {"json": listing({"us-east1": ["http://east.example.test/tun"]})}, "BadConfig"),
        ("GET", f"{ACCOUNT}/identity", {"status": 0}, "MetadataUnavailable"),
        ("GET", f"{ACCOUNT}/identity", {"status": 404}, "MetadataUnavailable"),
        ("GET", f"{ACCOUNT}/identity", {"body": "<html>a.b.é</html>"}, "MetadataUnavailable"),
        ("GET", f"{ACCOUNT}/identity", {"body": identity({"aud": "x"})}, "NoVmClaims"),
        ("GET", f"{ACCOUNT}/identity", {"body": identity({"google": []})}, "NoVmClaims"),
        ("GET", f"{ACCOUNT}/token", {"json": {"access_token": "two\nlines"}}, "MetadataUnavailable"),
        ("GET", f"{ACCOUNT}/token", {"json": []}, "MetadataUnavailable"),
    ],
)
def test_trouble_before_the_call_is_a_status_and_no_token_is_sent(cloud, method, url, reply, status):
    world = cloud()
    world.reply(method, url, **reply)
    result = world.deliver(config_map())
    assert annotations(world)[STATUS].startswith(f"{status}: ")
    assert (result.outcome, verbs(result)) == ("again", ["update", "report"])


@pytest.mark.parametrize(
    "fields",
    [
        {"hostname": "a.example.test"},
        {"hostname": "a.example.test", "backendID": 7},
        {"hostname": "a.example.test", "backendID": "id --debug"},
        {"hostname": "https://a.example.test/", "backendID": "id"},
        {"hostname": "a.example.test\n", "backendID": "id"},
        {"hostname": "a" * 254, "backendID": "id"},
        {"hostname": "NULL", "backendID": "id"},
    ],
    ids=lambda fields: str(fields)[:60],
)
def test_a_reply_with_an_unusable_field_is_not_stored(cloud, fields):
    world = cloud()
    world.reply("POST", REGISTER, json=fields)
    world.deliver(config_map())
    assert annotations(world)[STATUS].startswith("BadReply: ")
    assert stored(world)["data"] == {}


def test_an_immutable_config_map_is_reported_before_anything_is_called(cloud):
    world = cloud()
    assert world.deliver(config_map(immutable=True)).requests == []
    assert annotations(world)[STATUS].startswith("Immutable: ")


def test_the_preferred_proxy_is_tried_three_times_and_a_boundary_holds_in_an_outage(cloud):
    world = cloud(fallback="country")
    world.reply("GET", CONFIG, json=listing({"us-east1": [EAST], "europe-west1": [WEST]}))
    world.reply("HEAD", EAST, status=503)
    result = world.deliver(config_map())
    assert [each.name for each in result.requests if each.kind == "HEAD"] == ["east.example.test"] * 3
    assert annotations(world)[STATUS].startswith("NoHealthyProxy: ")


def test_an_outage_is_retried_ever_more_slowly_and_never_dead_lettered(cloud):
    world = cloud()
    world.reply("POST", REGISTER, status=500)
    assert world.deliver(config_map()).after == 2
    echo = world.deliver(stored(world))
    assert (echo.after, echo.requests, echo.writes) == (2, [], [])
    retries = world.advance(1200)
    assert [each.after for each in retries] == [4, 8, 16, 32, 64, 128, 256, 300, 300, 300]
    assert {verb for each in retries for verb in verbs(each)} == {"http"}

    world.reply("POST", REGISTER, json={"hostname": NEW["Hostname"], "backendID": NEW["BackendId"]})
    assert world.deliver(stored(world), woken=True).outcome == "done"
    assert stored(world)["data"] == NEW


def test_an_unsupported_zone_is_looked_at_again_and_served_once_it_is_listed(cloud):
    world = cloud(zone="southamerica-east1-c")
    assert world.deliver(config_map()).after == 300
    assert [each.writes for each in world.advance(600)] == [[], [], []]
    world.reply("GET", CONFIG, json=listing({"southamerica-east1": [EAST]}))
    world.advance(300)
    assert stored(world)["data"] == NEW


def test_new_settings_are_tried_at_once_even_on_the_event_of_our_own_status(cloud):
    world = cloud(zone="southamerica-east1-c")
    assert world.deliver(config_map()).outcome == "again"
    # A restart keeps the cluster and the state.
    restarted = cloud(zone="southamerica-east1-c", fallback="anywhere")
    restarted._backend = world._backend
    assert restarted.deliver(stored(world)).outcome == "done"
    assert stored(world)["data"] == NEW


def test_a_deleted_config_map_is_not_brought_back(cloud):
    result = cloud().deliver(config_map(), deleted=True)
    assert (result.outcome, result.writes, result.requests) == ("done", [], [])


@pytest.fixture
def refusal(monkeypatch):
    """Its `error`, while it has one, answers every patch."""
    refusal, patch = SimpleNamespace(error=None), MemoryBackend._patch

    def refuse(*args, **options):
        if refusal.error:
            raise refusal.error
        return patch(*args, **options)

    monkeypatch.setattr(MemoryBackend, "_patch", refuse)
    return refusal


@pytest.mark.parametrize("error", [Refused, Forbidden, Unavailable, Held, Conflict])
def test_a_write_that_fails_is_retried_with_one_registration_and_no_token_is_stored(cloud, refusal, error):
    world, refusal.error = cloud(), error("no")
    results = [world.deliver(config_map()), *world.advance(120)]
    assert len(results) > 2
    assert [verb for result in results for verb in verbs(result)] == ["http"]
    kept = json.dumps(world.state)
    assert NEW["Hostname"] in kept and "an-access-token" not in kept and "c2lnbmVk" not in kept

    refusal.error = None
    assert verbs(world.deliver(stored(world), woken=True)) == ["update", "report"]
    assert (stored(world)["data"], world.state) == (NEW, {})


@pytest.mark.parametrize("change", [{"annotations": {RENEW: "again"}}, {"uid": "another"}])
def test_an_unwritten_registration_does_not_serve_another_renewal_or_config_map(cloud, refusal, change):
    world, refusal.error = cloud(), Refused("no")
    world.deliver(config_map(OLD, {RENEW: "now"}))
    refusal.error, changed = None, stored(world)
    changed["metadata"] |= change
    assert verbs(world.deliver(changed)) == ["http", "update", "report"]


def test_an_unwritten_registration_is_dropped_when_somebody_else_writes_one(cloud, refusal):
    world, refusal.error = cloud(), Refused("no")
    world.deliver(config_map())
    assert (verbs(world.deliver(stored(world) | {"data": OLD})), world.state) == ([], {})


def test_a_token_that_the_proxy_echoes_is_neither_kept_nor_published(cloud):
    world = cloud()
    world.reply("POST", REGISTER, json={"hostname": NEW["Hostname"], "backendID": "id-an-access-token"})
    world.deliver(config_map())
    assert annotations(world)[STATUS].startswith("BadReply")
    assert "an-access-token" not in json.dumps([world.state, stored(world)])
