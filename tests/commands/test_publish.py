"""Test events: through `publish`, and from a bare NATS client."""

import json

import pytest
import yaml
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent

from bus.sandbox import NatsServer, wait_until
from tests.proxies import ApiProxy
from tests.rig import API, Rig, wait_for_log


@pytest.fixture(scope="module")
def rig(sandbox, tmp_path_factory):
    directory = tmp_path_factory.mktemp("publish")
    with (
        NatsServer(directory) as server,
        Rig(sandbox, server, directory) as shared,
        ApiProxy(sandbox) as proxy,
    ):
        shared.proxy = proxy
        shared.bridge()
        shared.probe(**proxy.env)
        shared.settle()
        wait_until(lambda: any("jwks" in path for *_, path in proxy.requests), "the check of the cluster")
        # Discovery is asked for the kind's scope, and a moment later for typos.
        wait_until(lambda: sum(path.endswith(API) for *_, path in proxy.requests) > 1, "the check for typos")
        proxy.requests.clear()
        yield shared
        assert not proxy.requests, "a test event reached the API server or an outside service"


def publish(rig, *documents, flags=()):
    return rig.cli("publish", "-", *flags, input=yaml.safe_dump_all(documents))


def test_it_prints_what_would_be_written_and_changes_nothing(rig):
    real = rig.create("real")
    rig.handled("real")
    rig.settle()
    streams = ("event", "record", "dead", "emit", "state", "inbox", "journal", "audit")
    before = {kind: list(rig.messages(kind)) for kind in streams}
    eager = rig.widget(
        "a", mark=True, destroy="b", post=f"{rig.proxy.url}/secret-path", emit={"id": "1"}, wake="b"
    )
    done = publish(rig, eager, rig.widget("b"), rig.widget("c", destroy="real"))
    assert done.returncode == 0, done.stderr
    assert '+ metadata.labels.marked: "yes"' in done.stdout
    assert f"would delete Widget {rig.namespace}/b (destructive: a said so)" in done.stdout
    assert "(trace " in done.stdout
    assert "secret-path" not in done.stdout
    outcomes = json.loads(
        publish(rig, eager, rig.widget("b"), rig.widget("c", destroy="real"), flags=("-o", "json")).stdout
    )
    assert [
        (each["reactor"], each["outcome"], [write["verb"] for write in each["writes"]]) for each in outcomes
    ] == [
        ("probe", "done", ["update", "report", "delete", "http", "wake", "emit"]),
        ("probe", "done", []),
        ("probe", "done", []),
    ]
    assert outcomes[0]["object"] == f"Widget {rig.namespace}/a"
    assert rig.api.refresh(real) == real
    assert {kind: list(rig.messages(kind)) for kind in streams} == before


def test_a_handler_is_told_that_a_test_event_is_a_dry_run(rig):
    assert publish(rig, rig.widget("told")).returncode == 0
    assert rig.handled("told")["dry_run"] is True


def test_an_object_with_generate_name_is_given_a_name(rig):
    metadata = {"generateName": "run-", "namespace": rig.namespace}
    done = publish(rig, rig.widget("") | {"metadata": metadata}, flags=("-o", "json"))
    assert [each["object"] for each in json.loads(done.stdout)] == [f"Widget {rig.namespace}/run-test"]


def test_deleted_sends_a_deletion(rig):
    assert publish(rig, rig.widget("gone"), flags=("--deleted", "--to", "probe")).returncode == 0
    assert rig.handled("gone")["deleted"]


@pytest.mark.parametrize(
    ("spec", "flags", "code", "message"),
    [
        ({"fail": "boom ", "password": "hunter2-hunter2"}, (), 1, "RuntimeError: boom ***masked***"),
        ({"sleep": 3}, ("--timeout", "0.1"), 1, "no answer in 0.1s"),
        ({}, ("--to", "typo"), 2, "no reactor named 'typo'"),
        ({}, ("--timeout", "soon"), 2, "expected a duration"),
        ({"padding": "x" * 2**20}, (), 2, "publish fewer at once"),
    ],
)
def test_failures_are_explained(rig, spec, flags, code, message):
    done = publish(rig, rig.widget("a", **spec), flags=flags)
    assert done.returncode == code
    assert message in done.stdout + done.stderr


@pytest.mark.slow
def test_no_listener_is_an_error(rig):
    done = publish(rig, {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a"}})
    assert (done.returncode, "no reactor watches Service default/a" in done.stderr) == (1, True)
    stopped = rig.probe(PROBE_NAME="stopped")
    wait_for_log(stopped, "working")
    stopped.stop()
    done = publish(rig, rig.widget("a"), flags=("--to", "stopped"))
    assert (done.returncode, "no replica of it is running" in done.stderr) == (1, True)
    rig.cli("forget", "stopped")


def test_an_unreadable_document_is_named_and_the_rest_are_sent(rig):
    done = publish(rig, {"apiVersion": "v1", "kind": "Pod"}, rig.widget("fine"))
    assert done.returncode == 2
    assert ":1: not a Kubernetes object: metadata is missing" in done.stderr
    assert "fine: done" in done.stdout


def test_a_cloudevent_in_a_file_reaches_its_subscriber(rig):
    event = {"specversion": "1.0", "id": "7", "source": "/me", "type": "test.ping", "data": {"count": 7}}
    assert "probe: test.ping 7: done" in publish(rig, event).stdout
    assert rig.calls(phase="heard", payload={"count": 7})


def test_a_bare_client_with_the_cloudevents_sdk_can_send_and_read_events(rig):
    attributes = {
        "type": "kubereactor.object.changed",
        "source": "/me",
        "datacontenttype": "application/json",
    }
    sent = JSONFormat().write(CloudEvent(attributes, rig.widget("sdk", mark=True)))

    def ask(request):
        return json.loads(
            rig.with_nats(lambda client: client.request(f"{rig.prefix}.test.probe", request, 30)).data
        )

    [outcome] = ask(sent)
    assert outcome["writes"][0]["body"] == {"metadata": {"labels": {"marked": "yes"}}}
    for garbage in (b"", b"[]", b"[1", b"[" * 100_000, sent.replace(b'"metadata"', b'"other"')):
        assert ask(garbage)[0]["outcome"] == "rejected"

    rig.create("read-me", n=3)
    rig.handled("read-me")
    read = JSONFormat().read(CloudEvent, rig.event_of("read-me").data)
    assert (read.get_type(), read.get_subject()) == ("kubereactor.object.changed", f"{rig.namespace}/read-me")
    assert read.get_data()["spec"] == {"n": 3}
