"""The gateway as a process on a real NATS, with no cluster and no reactor."""

import asyncio
import collections
import contextlib
import gzip
import json
import os
import signal
import socket
import subprocess
import urllib.request
from unittest import mock

import psutil
import pytest

from bus.jetstream.connection import Connection
from bus.model.settings import CoreSettings
from bus.sandbox import KUBEREACTOR, NatsServer, clean_environment, free_port, wait_until
from bus.store.streams import Store
from tests import forks
from tests.freezing import freeze
from tests.gateway.sending import BEARER, SECRET, post, signed
from tests.otlp import Collector
from tests.rig import logged, wait_for_log

MAX_PAYLOAD = 2**20
HEAD = f"POST /hooks/web/in HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {SECRET}\r\n"


class Running(forks.Forked):
    def __init__(self, folder, nats, **settings):
        self.nats, self.address, self.probes = nats, ("127.0.0.1", free_port()), f"127.0.0.1:{free_port()}"
        self.secrets = folder / "secrets"
        self.secrets.mkdir()
        for hook in ("in", "other"):
            (self.secrets / f"web.{hook}").write_text(SECRET + "\n")
        env = {
            "NATS_URL": nats.url,
            "KUBEREACTOR_PREFIX": f"t{self.address[1]}",
            "KUBEREACTOR_GATEWAY_SECRETS": str(self.secrets),
            "KUBEREACTOR_LISTEN": self.probes,
            "KUBEREACTOR_LOG_LEVEL": "debug",
        }
        command = [*KUBEREACTOR, "gateway", "--listen", "{}:{}".format(*self.address)]
        super().__init__(command, folder / "gateway.log", env | settings)

    def __enter__(self):
        self.start()
        self.with_log(lambda log: log.info())
        for message in ("taking webhooks", "connected to NATS"):
            wait_for_log(self, message)
        return self

    def __exit__(self, *_):
        self.kill()
        assert SECRET not in self.output()
        assert "traceback" not in self.output()

    def with_log(self, operation):
        async def connected():
            store = Store(Connection("test"), CoreSettings.from_environment(self.env))
            async with store.connection.kept(patient=False):
                await store.ready()
                return await operation(store.streams["emit"])

        with mock.patch.dict(os.environ, clean_environment(self.env), clear=True):
            return asyncio.run(connected())

    def events(self):
        async def read(log):
            return [json.loads(each.data) async for each in log.scan()]

        return self.with_log(read)

    def post(self, body=b"{}", headers=BEARER, hook="web/in", **more):
        return post(self.address, hook, body, headers, **more)

    def begin(self, text=""):
        connection = socket.create_connection(self.address, timeout=30)
        connection.sendall(text.encode())
        return connection

    def metrics(self):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{self.probes}/metrics"
        ) as page:
            return [line for line in page.read().decode().splitlines() if line.startswith("kubereactor_web")]


def status_on(connection):
    with connection, connection.makefile("rb") as answer:
        return int((answer.readline() or b"closed 0").split()[1])


@pytest.fixture(scope="module")
def nats(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as server:
        yield server


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, nats):
    with Running(tmp_path_factory.mktemp("gateway"), nats) as running:
        yield running


def test_a_repeat_is_stored_once_for_each_hook(gateway):
    body, delivery = b'{"n": 1}', {"X-GitHub-Delivery": "d1", "X-GitHub-Event": "push"}
    # A proxy in front may add a token of its own.
    headers = signed(body) | delivery | {"Authorization": "Bearer of-the-proxy"}
    answers = [gateway.post(body, headers, hook) for hook in ("web/in", "web/in", "web/other")]
    assert [(each.status, each.body) for each in answers] == [
        (202, {"id": "d1", "repeat": repeat}) for repeat in (False, True, False)
    ]
    found = [(each["source"], each["type"], each["data"]) for each in gateway.events() if each["id"] == "d1"]
    assert found == [(f"/hooks/web/{hook}", "com.github.push", {"n": 1}) for hook in ("in", "other")]


def test_strangers_store_nothing_and_learn_no_names(gateway):
    before = gateway.events()
    (gateway.secrets / "web.empty").write_text("\n")
    wrong = [
        {},
        {"Authorization": "Bearer "},
        {"Authorization": "Bearer no"},
        signed(b"{}", ""),
        signed(b"[]"),
    ]
    answers = [gateway.post(headers=each, hook=hook) for each in wrong for hook in ("web/in", "web/empty")]
    answers += [gateway.post(hook=hook) for hook in ("web/empty", "web/absent", f"web/{SECRET}")]
    assert {(each.status, each.body["error"], each.headers["WWW-Authenticate"]) for each in answers} == {
        (401, answers[0].body["error"], "Bearer")
    }
    odd = [
        "web",
        "web/in/",
        "web.in",
        "web/*",
        "web/%3E",
        "web/in%0A",
        "../secrets/web.in",
        "Web/in",
        "a/" + "b" * 41,
    ]
    assert {gateway.post(hook=each).status for each in odd} == {404}
    assert gateway.post(method="GET").status == 405
    assert gateway.events() == before
    counted = gateway.metrics()
    assert {line.split('hook="')[1].split('"')[0] for line in counted} <= {"", "web/in", "web/other"}
    assert [line.split()[-1] for line in counted if 'hook="web/in"' in line and '"401"' in line] == ["5.0"]


def test_refused_bodies_are_not_kept_in_memory(gateway):
    process, body = psutil.Process(gateway.pid), b"a" * 2**18
    before = process.memory_info().rss
    assert {gateway.post(body, signed(b""), "web/absent").status for _ in range(300)} == {401}
    assert process.memory_info().rss - before < 100 * len(body)


def test_a_secret_is_rotated_without_a_restart(gateway):
    file, old, new = (
        gateway.secrets / "web.other",
        BEARER,
        {"Authorization": "Bearer the-next-secret-in-line"},
    )
    seen = []
    for text in (f"{SECRET}\nthe-next-secret-in-line", "the-next-secret-in-line", SECRET):
        file.write_text(text)
        seen.append([gateway.post(headers=each, hook="web/other").status for each in (old, new)])
    assert seen == [[202, 202], [401, 202], [202, 401]]


def test_a_refusal_counts_as_a_loss_only_if_the_sender_proved_itself(gateway):
    def refused():
        return sum(float(each.split()[-1]) for each in gateway.metrics() if "webhooks_refused" in each)

    body, before = json.dumps("a" * 3 * MAX_PAYLOAD).encode(), refused()
    assert (gateway.post(body, signed(b"other")).status, refused()) == (401, before)
    assert (gateway.post(body, signed(body)).status, refused()) == (413, before + 1)


def test_strangers_cannot_fill_the_memory_or_keep_a_large_body_out(gateway):
    head = (
        f"POST /hooks/web/in HTTP/1.1\r\nHost: a\r\nX-Hub-Signature-256: a\r\nContent-Length: {10**6}\r\n\r\n"
    )
    with contextlib.ExitStack() as stack:
        strangers = [stack.enter_context(gateway.begin(head + "a" * (10**6 - 1))) for _ in range(75)]
        body = json.dumps("b" * 900_000).encode()
        assert gateway.post(body, signed(body)).status == 202
        assert status_on(strangers[0]) == 503


def test_the_size_is_limited_however_the_body_is_sent(gateway):
    for size, status in ((465_000, 202), (MAX_PAYLOAD - 2**14, 202), (MAX_PAYLOAD, 413)):
        body = json.dumps("a" * (size - 2)).encode()
        packed = gzip.compress(body)
        assert gateway.post(body).status == status
        assert gateway.post(iter([body[:9], body[9:]]), signed(body)).status == status
        assert gateway.post(packed, signed(packed) | {"Content-Encoding": "gzip"}).status == status
    assert status_on(gateway.begin(f"{HEAD}Expect: 100-continue\r\nContent-Length: {2**40}\r\n\r\n")) == 413
    assert status_on(gateway.begin(f"{HEAD}Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")) == 100


@pytest.mark.parametrize(
    "text",
    [
        f"{HEAD}Authorization : Bearer {SECRET}\r\n\r\n",
        f"{HEAD}X-Long: {SECRET * 1000}\r\n\r\n",
        f"{HEAD}Transfer-Encoding: chunked\r\n\r\n{SECRET}\r\n",
    ],
    ids=["space", "long", "chunk"],
)
def test_broken_http_is_refused_without_quoting_it(gateway, text):
    assert status_on(gateway.begin(text)) == 400
    assert SECRET not in gateway.output()


def test_a_connection_serves_many_requests_unless_it_is_a_strangers(gateway):
    request = f"{HEAD}Content-Length: 2\r\n"
    with gateway.begin(f"{request}\r\n{{}}" * 2 + f"{request}Connection: close\r\n\r\n{{}}") as connection:
        assert connection.makefile("rb").read().count(b"HTTP/1.1 202") == 3
    with gateway.begin("GET / HTTP/1.1\r\nHost: a\r\n\r\n" * 3) as stranger:
        assert stranger.makefile("rb").read().count(b"HTTP/1.1 404") == 1


def test_slow_headers_and_slow_bodies_are_ended(tmp_path, nats):
    with Running(tmp_path, nats, KUBEREACTOR_GATEWAY_TIMEOUT="2s") as gateway:
        slow = [gateway.begin(text) for text in ("", HEAD, f"{HEAD}Content-Length: 9\r\n\r\n{{")]
        reused = gateway.begin(f"{HEAD}Content-Length: 2\r\n\r\n{{}}")
        answer = b""
        while not answer.endswith(b"}"):
            answer += reused.recv(1000)
        reused.sendall(HEAD.encode())
        assert [status_on(each) for each in (*slow, reused)] == [0, 408, 408, 408]
        assert len(gateway.events()) == 1


def test_strangers_use_up_neither_connections_nor_the_rate(tmp_path, nats):
    limits = {"KUBEREACTOR_GATEWAY_CONNECTIONS": "8", "KUBEREACTOR_GATEWAY_RATE": "1"}
    with Running(tmp_path, nats, **limits, KUBEREACTOR_GATEWAY_TIMEOUT="1h") as gateway:
        held = [gateway.begin() for _ in range(20)]
        assert {gateway.post(headers={}).status for _ in range(20)} == {401}
        assert [gateway.post().status for _ in range(2)] == [202, 202]
        assert {status_on(each) for each in held[:12]} == {0}
        refused = wait_until(lambda: (answer := gateway.post()).status != 202 and answer, "the limit")
        assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
        assert gateway.post(hook="web/other").status == 202
        assert len([line for line in logged(gateway, "refused") if line["status"] == 401]) < 20
        for each in held:
            each.close()


@pytest.mark.slow
def test_a_flood_leaves_a_tenth_of_the_log_and_the_disk(tmp_path, nats):
    def limit(messages):
        async def update(log):
            await log.api("STREAM.UPDATE", (await log.info())["config"] | {"max_msgs": messages})

        gateway.with_log(update)

    with Running(tmp_path, nats, KUBEREACTOR_GATEWAY_MAX_BYTES="100000") as gateway:
        limit(20)
        assert collections.Counter(gateway.post().status for _ in range(25)) == {202: 18, 503: 7}
        assert "nine tenths of max_msgs=20" in wait_for_log(gateway, "refused")["cause"]
        limit(1000)
        wait_until(lambda: gateway.post({"text": "a" * 100_000}).status == 202, "room")
        assert gateway.post().status == 503


@pytest.mark.slow
def test_a_silent_nats_is_a_503_and_the_retry_is_stored_once(tmp_path):
    with NatsServer(tmp_path / "nats") as nats, Running(tmp_path, nats) as gateway:
        headers = BEARER | {"Idempotency-Key": "1"}
        assert gateway.post().status == 202
        freeze(nats.pid)
        assert gateway.post(headers=headers).status == 503
        os.kill(nats.pid, signal.SIGCONT)
        wait_until(lambda: gateway.post(headers=headers).status == 202, "NATS to be back")
        assert [each["id"] for each in gateway.events()][1:] == ["1"]


def test_a_trace_is_continued(tmp_path, nats, gateway):
    trace, parent = "a" * 32, "b" * 16
    headers = BEARER | {"traceparent": f"00-{trace}-{parent}-01"}
    with Collector() as collector, Running(tmp_path, nats, **collector.env) as tracing:
        tracing.post(headers=headers)
        [(service, span)] = wait_until(lambda: collector.spans, "the span")
        assert (service, span.name, span.kind) == (
            "kubereactor-gateway",
            "send /hooks/web/in",
            span.SPAN_KIND_PRODUCER,
        )
        assert (span.trace_id.hex(), span.parent_span_id.hex()) == (trace, parent)
        assert tracing.events()[-1]["traceparent"] == f"00-{trace}-{span.span_id.hex()}-01"
    gateway.post(headers=headers)
    assert gateway.events()[-1]["traceparent"] == headers["traceparent"]


def test_a_request_that_has_begun_is_answered_after_sigterm(tmp_path, nats):
    def is_closed():
        with contextlib.suppress(ConnectionError), gateway.begin():
            return False
        return True

    with Running(tmp_path, nats) as gateway, gateway.begin():
        begun = gateway.begin(f"{HEAD}Content-Length: 2\r\n\r\n{{")
        assert gateway.post().status == 202
        os.kill(gateway.pid, signal.SIGTERM)
        wait_until(is_closed, "the listener to close")
        begun.sendall(b"}")
        assert status_on(begun) == 202
        wait_until(lambda: not gateway.running, "the exit", 15)
        assert gateway.returncode == 0


def test_a_wrong_address_is_one_line(gateway):
    env = clean_environment(gateway.env | {"KUBEREACTOR_LISTEN": "", "KUBEREACTOR_LOG_LEVEL": "error"})
    for address, cause in (("8080", "expected HOST:PORT"), (gateway.command[-1], "in use")):
        done = subprocess.run([*gateway.command[:-1], address], env=env, capture_output=True, text=True)
        assert (done.returncode, len(done.stderr.splitlines()), cause in done.stderr) == (2, 1, True)
