"""components/gateway from sender to handler, with each process under its own NATS user."""

import contextlib
import http.client
import json
import types

import pytest
import yaml

from bus.sandbox import KUBEREACTOR, Process, Sandbox, binary, free_port, wait_until
from tests import forks
from tests.deploy.generated import ROOT, printed
from tests.deploy.install import NAMESPACE, apply, install
from tests.deploy.pods import Node
from tests.deploy.test_nats_users import AS_A_REACTOR, AS_THE_BRIDGE, DESTROYING, READING, STEERING, refused
from tests.gateway.sending import BEARER, SECRET, post, signed
from tests.rig import wait_for_log


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    with Sandbox() as box, Node(box, folder / "node") as node:
        install(box, folder, enable=["components/gateway"])
        metadata = {"name": "kubereactor-hooks", "namespace": NAMESPACE}
        hooks = dict.fromkeys(["hooked.in", "scale-on-alert.alerts", "unused.in"], SECRET + "\n")
        box.api.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": hooks})
        [nats] = node.start_nats()
        bridge, gateway = node.start("bridge"), node.start("gateway")
        wait_until(lambda: node.cli("operator", "dead", "list").returncode == 0, "the streams", 90)
        address = (gateway.wait_until_ready().address, 8080)
        yield types.SimpleNamespace(box=box, node=node, nats=nats, bridge=bridge, address=address)
        assert not any(SECRET in pod.output() for pod in node.pods)


def send(site, event_id, body=None):
    return post(site.address, "hooked/in", body or {}, BEARER | {"Idempotency-Key": event_id}).status


def due(site):
    status, text = site.bridge.get("/due/hooked")
    return json.loads(text)["due"] if status == 200 else None


def hooked(site, log, *flags):
    log.touch()
    env = site.node.credentials("reactor") | {"KUBECONFIG": str(site.box.kubeconfig), "HOOKED_LOG": str(log)}
    command = [*KUBEREACTOR, "run", ROOT / "tests/gateway/hooked.py", *flags]
    return forks.Forked(command, log.with_suffix(".log"), env | {"KUBEREACTOR_RETRY": "0.1"})


def attempts(log):
    return [json.loads(line)[0] for line in log.read_text().split("\n")[:-1]]


def alertmanager(folder):
    """Debian's build has no flag for where its templates are, so a copy gets that one path made relative."""
    program, copy = binary("prometheus-alertmanager"), folder / "alertmanager"
    templates = b"/share/prometheus/alertmanager"
    copy.write_bytes(program.read_bytes().replace(b"/usr" + templates, b"./.." + templates))
    copy.chmod(0o755)
    return ["env", "--chdir", program.parent, copy]


@pytest.mark.slow
def test_its_user_can_store_webhooks_and_nothing_else(site):
    allowed = ["$JS.API.STREAM.INFO.kubereactor_emit"]
    others = [
        *AS_THE_BRIDGE,
        *DESTROYING,
        *STEERING,
        *AS_A_REACTOR,
        *READING,
        "kubereactor.test.x",
        "kubereactor.emit.type.a.b.c",
        "$JS.API.STREAM.INFO.kubereactor_event",
        "$JS.API.CONSUMER.CREATE.kubereactor_emit.a.b",
        *(f"$JS.API.STREAM.{each}.kubereactor_emit" for each in ("MSG.GET", "PURGE", "UPDATE", "CREATE")),
    ]
    assert refused(site.node, "gateway", "publish", allowed + others) == others
    others = [">", "_INBOX.>", "_INBOX.reactor.>", "kubereactor.emit._hook.>", "kubereactor.event.>"]
    assert refused(site.node, "gateway", "subscribe", ["_INBOX.gateway.a", *others]) == others


def test_its_user_can_tell_a_signed_body_that_came_before(site):
    def status(delivery):
        headers = signed(b"[1]") | {"X-GitHub-Delivery": delivery}
        return post(site.address, "unused/in", b"[1]", headers).status

    assert [status(each) for each in ("a", "b", "a")] == [202, 409, 202]


@pytest.mark.slow
def test_a_webhook_gets_all_that_an_event_gets(site, tmp_path):
    log, dry_log = tmp_path / "armed.jsonl", tmp_path / "dry.jsonl"

    def handled(event_id, times=1):
        wait_until(lambda: attempts(log).count(event_id) >= times, f"{times} x {event_id}", 60)

    def letters():
        return json.loads(site.node.cli("operator", "dead", "list", "-o", "json").stdout)

    assert [send(site, "early", {"password": "hunter2"}) for _ in range(2)] == [202, 202]
    with hooked(site, log) as replica:
        handled("early")
        first = ["early", "kubereactor.webhook", "/hooks/hooked/in", {"password": "hunter2"}]
        assert json.loads(log.read_text()) == first

        assert [send(site, "early"), send(site, "flaky", {"failures": 2})] == [202, 202]
        handled("flaky", 3)

        assert send(site, "dead", {"failures": 1, "for good": True, "filler": "a" * 262_000}) == 202
        assert len(wait_until(letters, "the dead letter", 60)) == 1
        assert site.node.cli("operator", "dead", "replay", "--all").returncode == 0
        wait_until(lambda: not letters(), "the replay", 60)

        site.nats.kill()
        assert send(site, "outage") == 503
        site.nats.start()
        wait_until(lambda: send(site, "outage") == 202, "NATS to be back", 60)
        handled("outage")
        wait_until(lambda: due(site) == 0, "the work to end", 60)
        assert replica.stop() == 0

        assert send(site, "asleep") == 202
        wait_until(lambda: due(site) == 1, "the autoscaler's signal", 60)
        with hooked(site, dry_log, "--dry-run"):
            wait_until(lambda: "asleep" in attempts(dry_log), "the dry run", 60)
        assert due(site) == 1
        replica.start()
        handled("asleep")
        wait_until(lambda: due(site) == 0, "the work to end", 60)
    assert attempts(log) == ["early", "flaky", "flaky", "flaky", "dead", "dead", "outage", "asleep"]


@pytest.mark.slow
def test_alertmanager_drives_the_example_through_an_outage(site, tmp_path):
    api, port = site.box.api, free_port()
    apply(site.box, "-f", "-", input=printed(ROOT / "examples/scale_on_alert.py"))
    wait_for_log(site.node.start("scale-on-alert"), "working")
    pods = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    metadata = {"name": "web", "namespace": "team-a", "annotations": {"scale-on-alert/max-replicas": "9"}}
    spec = {"replicas": 1, "selector": {"matchLabels": {"a": "b"}}, "template": pods}
    web = api.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})

    (tmp_path / "token").write_text(SECRET + "\n")
    receiver = {
        "url": "http://{}:{}/hooks/scale-on-alert/alerts".format(*site.address),
        "http_config": {"authorization": {"credentials_file": str(tmp_path / "token")}},
    }
    route = {"receiver": "hook", "group_by": ["alertname"], "group_wait": "0s", "group_interval": "5m"}
    config = {"route": route, "receivers": [{"name": "hook", "webhook_configs": [receiver]}]}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    flags = [
        f"--config.file={tmp_path}/config.yaml",
        f"--storage.path={tmp_path}/data",
        f"--web.listen-address=127.0.0.1:{port}",
        "--cluster.listen-address=",
    ]

    def fire(name):
        alerts = [{"labels": {"alertname": name, "namespace": "team-a", "deployment": "web"}}]
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request(
                "POST", "/api/v2/alerts", json.dumps(alerts), {"Content-Type": "application/json"}
            )
            assert connection.getresponse().status == 200

    def scaled_to(count):
        wait_until(lambda: api.refresh(web)["spec"]["replicas"] == count, f"{count} replicas", 90)

    with Process([*alertmanager(tmp_path), *flags], tmp_path / "alertmanager.log") as sender:
        wait_until(lambda: "Listening on" in sender.output() or not sender.running, "Alertmanager", 60)
        assert sender.running, sender.tail()
        fire("SlowAnswers")
        scaled_to(2)
        site.nats.kill()
        fire("LongQueue")
        wait_until(lambda: "unexpected status code 503" in sender.output(), "a refusal", 60)
        site.nats.start()
        scaled_to(3)
