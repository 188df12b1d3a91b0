"""`capture` on real servers, with the NATS users that we ship."""

import asyncio
import base64
import http.server
import json
import random
import threading
from pathlib import Path

import nats
import pytest
import yaml

from bus.admin import lookup
from bus.admin.trials import capture
from bus.model import envelope
from bus.rpc import previews
from bus.sandbox import NatsServer, wait_until
from bus.testing import Harness
from tests.previews import inspector
from tests.upgrade.site import ROOT, Site, signed_in, users_of

INSPECTOR = Path(inspector.__file__)
PASSWORD = "correct horse/battery"


@pytest.fixture(scope="module")
def site(sandbox, tmp_path_factory):
    folder = tmp_path_factory.mktemp("captures")
    with NatsServer(folder, users_of(ROOT)) as server, Site(sandbox, server, folder, ROOT) as own:
        own.start_bridge(own.new)
        settings = {"KUBEREACTOR_INSPECTOR_MOST": "7", "KUBEREACTOR_INSPECTOR_NOTE": "a-private-note"}
        own.replica = own.spawn("run", INSPECTOR, env=signed_in("reactor") | settings)
        metadata = {"name": "login", "namespace": own.namespace}
        own.api.create(
            {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": PASSWORD}}
        )
        yield own


@pytest.fixture
def service():
    methods = []

    class Service(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            methods.append(self.command)
            self.send_response(200)
            self.send_header("Set-Cookie", "s=a-session-cookie")
            self.end_headers()
            reply = {"load": 5, "echo": f"hello {PASSWORD}", "metadata": {"token": "a-fresh-token"}}
            self.wfile.write(json.dumps(reply).encode())

        do_POST = do_GET  # noqa: N815

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", methods
        server.shutdown()


def handled(site, name, **spec):
    widget = site.create(name, **spec)

    def is_decided():
        found = [json.loads(each.data) for key, each in site.messages("record").items() if f".{name}." in key]
        return found and found[0].get("outcome") and not found[0].get("holder")

    wait_until(is_decided, f"a decision about {name}", 60)
    return widget


def captured(site, *args):
    done = site.cli("capture", *args)
    assert done.returncode == 0, done.stderr
    (path := site.directory / "capture.yaml").write_text(done.stdout)
    return path, yaml.load(done.stdout, yaml.CSafeLoader), done.stderr


def stored(site):
    streams = ("record", "receipt", "state", "inbox", "emit", "journal", "audit", "dead")
    found = {(name, key): each.sequence for name in streams for key, each in site.messages(name).items()}
    return found | {key: each.sequence for key, each in site.messages("control").items() if "budget" in key}


@pytest.mark.slow
def test_a_capture_changes_nothing_holds_no_secret_and_replays(site, service):
    url, methods = service
    widget = handled(site, "whole", url=url, folder=str(folder := site.directory / "touched"))
    before = stored(site)

    path, file, told = captured(site, "widget", f"{site.namespace}/whole")

    assert (stored(site), site.api.refresh(widget), folder.exists()) == (before, widget, False)
    assert methods == ["GET", "GET"]
    assert (file["reproduces"], file["settings"]) == (True, {"most": 7})
    assert file["decision"]["explanation"] == "facts [5, None, 1, 3, 2, False, 7, True]"
    verbs = ["update", "http", "call", "emit", "wake", "delete"]
    assert [write["verb"] for write in file["decision"]["writes"]] == verbs
    secrets = ["battery", base64.b64encode(PASSWORD.encode()).decode(), "a-fresh-token", "a-session-cookie"]
    assert [each for each in (*secrets, "from-the-vault", "a-private-note") if each in path.read_text()] == []
    assert "the call 'look up' is masked" in told

    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert Harness(inspector.reactor).replay(path).explanation == file["decision"]["explanation"]
    with pytest.raises(AssertionError, match="not the captured one"):
        Harness(inspector.reactor, settings={"most": 8}).replay(path)
    done = site.cli("publish", path, env=signed_in("tester"))
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "  this is the captured decision")
    path.write_bytes(path.read_bytes().replace(b"load: 5", b"load: 6"))
    done = site.cli("publish", path, "-o", "json")
    assert (done.returncode, json.loads(done.stdout)[0]["as_captured"]) == (1, False)
    assert (methods, stored(site), site.refusals()) == (["GET", "GET"], before, [])

    done = site.cli("capture", "widget/whole", env=signed_in("tester"))
    assert (done.returncode, "lacks a permission" in done.stderr) == (2, True)
    subject = site.with_store(subject_of_looks)
    assert asyncio.run(what_a_tester_gets(site, subject)) == []
    assert any(subject in line for line in site.refusals())
    assert methods == ["GET", "GET"]


async def subject_of_looks(store):
    return previews.subject(store, (await lookup.declarations(store))[0])


async def what_a_tester_gets(site, subject):
    """All that reaches it or the subject of looks, when it asks there or has replies sent there."""
    heard = []

    async def hear(message):
        heard.append(message.subject)

    async def ignore(_):
        pass

    bridge = await nats.connect(site.nats.url, user="bridge", password="bridge-password")
    tester = await nats.connect(site.nats.url, user="tester", password="tester-password", error_cb=ignore)
    await bridge.subscribe(subject, cb=hear)
    await bridge.flush()
    await tester.subscribe("_INBOX.tester.>", cb=hear)
    await tester.publish(subject, b"_INBOX.tester.a\n{}", reply="_INBOX.tester.b")
    for allowed in ("kubereactor.ping", "kubereactor.test.inspector"):
        await tester.publish(allowed, b"_INBOX.tester.a\n{}", reply=subject)
    await asyncio.sleep(1)
    await asyncio.gather(bridge.close(), tester.close())
    return heard


def test_a_decision_that_depends_on_a_secret_says_that_it_does_not_reproduce(site, service):
    handled(site, "length", url=service[0], folder="never", by_length=True)
    _, file, told = captured(site, "widgets", "length")
    assert (file["reproduces"], "does not replay to this decision" in told) == (False, True)


@pytest.mark.slow
def test_a_paused_reactor_captures_letters_ticks_and_emitted_events(site):
    widget = handled(site, "bad", reject="once")
    letter = site.letters()[0]["id"]
    event = {"specversion": "1.0", "id": "a/b", "source": "/x", "type": "com.example.ping", "data": {"n": 4}}
    site.with_store(
        lambda store: store.connection.request(
            store.subject("emit", "com%2Eexample%2Eping", "b"), json.dumps(event).encode()
        )
    )
    alert = envelope.new(envelope.WEBHOOK, "7", "/hooks/inspector/alerts", b'{"n": 5}')
    site.with_store(lambda store: store.emitted.add_webhook("inspector/alerts", alert))
    assert site.cli("pause", "inspector").returncode == 0
    site.api.delete(widget)
    wait_until(lambda: b"object.deleted" in site.event_of("bad").data, "the deletion")
    try:
        for target in (["--dead", letter], ["widget", "bad", "-n", site.namespace]):
            path, file, _ = captured(site, *target)
            assert file["event"]["type"] == "kubereactor.object.changed"
            assert Harness(inspector.reactor).replay(path).error == "rejected once"
        path, _, _ = captured(site, "com.example.ping", "a/b")
        assert Harness(inspector.reactor).replay(path).explanation == "got 4"
        path, _, _ = captured(site, "webhook/inspector/alerts", "7")
        assert Harness(inspector.reactor).replay(path).explanation == "alert 5"
        path, _, _ = captured(site, "schedule", "yearly")
        assert Harness(inspector.reactor).replay(path).explanation.startswith("tick 2")
    finally:
        site.cli("resume", "inspector")


@pytest.mark.slow
def test_a_capture_may_exceed_a_message_but_not_its_limit(site):
    def add(number):
        data = {"text": random.Random(number).randbytes(200).hex() * 2000}
        metadata = {"name": f"map{number}", "namespace": site.namespace}
        site.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})

    async def as_the_console_does(store):
        target = await lookup.find_target(store, "widget/lister")
        return await capture.as_file(await capture.of_target(store, target))

    handled(site, "lister", list=True)
    for number in range(2):
        add(number)
    (path := site.directory / "large.yaml").write_bytes(site.with_store(as_the_console_does))
    assert path.stat().st_size > 1.5 * 2**20
    assert "2 maps\n  no writes\n  this is the captured decision" in site.cli("publish", path).stdout
    for number in range(2, 6):
        add(number)
    assert "a capture holds 4 MiB" in site.cli("capture", "widget/lister").stderr


@pytest.mark.slow
def test_it_says_why_nothing_can_be_captured(site):
    assert "no reactor has an event" in site.cli("capture", "widget", "a/b").stderr
    keeper = site.start_replica(site.new)
    site.add("kept")
    site.handled("kept")
    assert "--reactor: inspector, keeper" in site.cli("capture", "widget/kept").stderr
    assert (
        "those that do: inspect"
        in site.cli("capture", "widget/kept", "--reactor", "inspector", "--handler", "x").stderr
    )
    keeper.stop()
    assert "no replica of keeper" in site.cli("capture", "widget/kept", "--reactor", "keeper").stderr
