"""Somebody else's NATS: low limits, a JetStream domain, a private authority."""

import asyncio
import datetime
import ipaddress
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from bus.jetstream.connection import Connection
from bus.jetstream.stream import SECOND, Stream
from bus.model.errors import Unavailable, UserError
from bus.sandbox import NatsServer, free_port, wait_until
from tests.faults.streams import filled
from tests.rig import Rig, logged, wait_for_log

SMALL_ACCOUNT = """
accounts { A { jetstream: enabled, limits { max_payload: 8000 }, users: [{user: a, password: a}] } }
no_auth_user: a
"""


def with_jetstream_settings(server, settings):
    config = server.config_file.read_text()
    server.config_file.write_text(config.replace("jetstream {", f"jetstream {{ {settings}\n"))
    return server


async def subscribe(connection, subject):
    async with connection.listening(subject, print):
        pass


@pytest.mark.parametrize(
    ("attempt", "named"),
    [
        (lambda c: c.publish("a" * 4200, b""), "max_control_line=4096"),
        (lambda c: c.publish("\u754c" * 1400, b""), "max_control_line=4096"),
        (lambda c: c.request("a" * 4070, b""), "max_control_line=4096"),
        (lambda c: subscribe(c, "a" * 4200), "max_control_line=4096"),
        (lambda c: c.publish("a", b"x" * 8001), "max_payload=8000"),
        (lambda c: c.publish("a", b"x" * 100, {"Note": "\u754c" * 2700}), "max_payload=8000"),
        (lambda c: c.publish("a b c", b""), "white space"),
        (lambda c: c.publish("a", b"", reply="b\r\nPING"), "white space"),
        (lambda c: c.publish("", b""), "empty"),
        (lambda c: c.publish("a", b"", {"a b": "c"}), "header"),
        (lambda c: subscribe(c, "a..b"), "not a NATS subject"),
        (lambda c: subscribe(c, "a.>.b"), "not a NATS subject"),
    ],
)
def test_what_would_make_nats_hang_up_is_refused_and_the_largest_message_is_not(
    tmp_path, monkeypatch, attempt, named
):
    async def scenario():
        heard = asyncio.Queue()
        async with (connection := Connection("test")).kept(patient=False):
            assert connection.largest_body < 8000
            with pytest.raises(ValueError, match=named):
                await attempt(connection)
            async with connection.listening(longest := "a" * 4077, heard.put_nowait), asyncio.timeout(10):
                await connection.publish(longest, b"x" * 7982, {"a": "b"})
                assert len((await heard.get()).data) == 7982
            assert connection.generation == 1

    with NatsServer(tmp_path, SMALL_ACCOUNT) as server:
        monkeypatch.setenv("NATS_URL", server.url)
        asyncio.run(scenario())


def test_a_scan_obeys_the_servers_largest_batch(tmp_path, monkeypatch):
    async def scenario():
        async with filled(25) as stream:
            return len([each async for each in stream.scan()])

    with with_jetstream_settings(NatsServer(tmp_path), "limits { max_request_batch: 7 }") as server:
        monkeypatch.setenv("NATS_URL", server.url)
        assert asyncio.run(scenario()) == 25


@pytest.mark.parametrize(
    ("limit", "granted"),
    [
        ({"max_batch": 2}, 2),
        ({"max_expires": SECOND}, 5),
        ({"max_bytes": 2_000_000}, 5),
        ({"max_bytes": 100}, 5),
    ],
)
def test_a_pull_obeys_the_limits_of_a_consumer_that_another_process_made(server, limit, granted):
    async def scenario():
        async with filled(5, size=1000) as maker:
            await maker.create_consumer("c", ">", ack_policy="none", **limit)
            stream, arrivals = Stream(maker.connection, "test", "state"), asyncio.Queue()
            await stream.consumer("c")
            async with stream.connection.listening("inbox", arrivals.put_nowait), asyncio.timeout(10):
                assert await stream.pull("c", "inbox", batch=5, expires=30 * SECOND) == granted
                assert [len((await arrivals.get()).data) for _ in range(granted)] == [1000] * granted

    asyncio.run(scenario())


def test_jetstream_is_reached_in_its_domain_through_a_leaf_node(sandbox, tmp_path):
    port = free_port()
    hub = NatsServer(tmp_path / "hub", f'server_name: hub\nleafnodes {{ listen: "127.0.0.1:{port}" }}')
    leaf = NatsServer(tmp_path / "leaf", f'leafnodes {{ remotes: [{{url: "nats://127.0.0.1:{port}"}}] }}')
    with (
        with_jetstream_settings(hub, "domain: hub"),
        with_jetstream_settings(leaf, "domain: leaf"),
        Rig(sandbox, leaf, tmp_path) as rig,
    ):
        rig.env["NATS_JETSTREAM_DOMAIN"] = "hub"
        rig.start()
        rig.create("a", wake="b", emit={"id": "1"})
        rig.create("b", reject="no")
        wait_until(lambda: rig.calls(phase="heard"), "the emitted event")
        assert [each["name"] for each in rig.letters()] == ["b"]
        assert list(hub.data.rglob(f"{rig.prefix}_event"))
        assert not list(leaf.data.rglob(f"{rig.prefix}_*"))
        assert "NATS_JETSTREAM_DOMAIN" in rig.cli("status", env={"NATS_JETSTREAM_DOMAIN": "typo"}).stderr


def test_permissions_that_were_written_without_a_domain_hold_in_one(tmp_path, monkeypatch):
    allowed = '["$JS.API.STREAM.CREATE.*", "$JS.API.STREAM.INFO.*"]'
    user = f"{{user: a, password: a, permissions: {{publish: {allowed}}}}}"

    async def scenario():
        async with filled(0) as stream:
            with pytest.raises(Unavailable, match="lacks a permission"):
                await stream.purge(">")

    server = NatsServer(tmp_path, f"authorization {{ users: [{user}] }}\nno_auth_user: a")
    with with_jetstream_settings(server, "domain: hub"):
        monkeypatch.setenv("NATS_URL", server.url)
        monkeypatch.setenv("NATS_JETSTREAM_DOMAIN", "hub")
        asyncio.run(scenario())


def test_an_object_above_the_accounts_limit_is_handled_whole(sandbox, tmp_path):
    with NatsServer(tmp_path, SMALL_ACCOUNT) as server, Rig(sandbox, server, tmp_path) as rig:
        processes = rig.start()
        rig.create("large", padding="x" * 20_000)
        assert rig.handled("large")["padding"] == 20_000
        assert not any(logged(process, "NATS is away") for process in processes)


def account_with(limits):
    account = f"jetstream: {{ {limits} }}, users: [{{user: a, password: a}}]"
    return f"accounts {{ A {{ {account} }} }}\nno_auth_user: a"


@pytest.mark.parametrize(
    ("limit", "named"),
    [
        ("max_bytes_required: true", "max_bytes_required"),
        ("max_streams: 4", "max_streams"),
        ("max_consumers: 1", "max_consumers"),
    ],
)
def test_a_limit_that_stops_the_work_is_named_by_the_process_and_by_doctor(sandbox, tmp_path, limit, named):
    with NatsServer(tmp_path, account_with(limit)) as server, Rig(sandbox, server, tmp_path) as rig:
        probes = [rig.probe(), rig.probe(PROBE_NAME="other")]
        wait_until(lambda: any(named in each.output() for each in probes), "the limit to be named", 60)
        lines = rig.cli("doctor").stdout.splitlines()
        assert [line for line in lines if line.startswith("problem") and f"has {named}" in line], lines


def test_low_limits_that_leave_enough_room_work_and_doctor_shows_them(sandbox, tmp_path):
    limits = account_with("max_file: 2MB, max_streams: 10, max_consumers: 4").replace(
        "users:", "limits { max_payload: 100000 }, users:"
    )
    server = with_jetstream_settings(
        NatsServer(tmp_path, limits), "domain: hub\nlimits { max_request_batch: 7 }"
    )
    with server, Rig(sandbox, server, tmp_path) as rig:
        bridge, _ = rig.start()
        done = rig.cli("doctor")
        assert done.returncode == 0, done.stdout
        for fact in (
            "max_file=",
            "max_consumers=4",
            "max_payload=100000",
            "max_request_batch=7",
            "domain hub",
        ):
            assert fact in done.stdout
        for n in range(30):
            rig.create(f"w{n}", padding="x" * 80_000)
        assert "the account's max_file" in wait_for_log(bridge, "no longer leading")["cause"]


@pytest.mark.parametrize("domain", ["a.b", "a b", "*"])
def test_a_domain_is_one_word(monkeypatch, domain):
    monkeypatch.setenv("NATS_URL", "127.0.0.1:1")
    monkeypatch.setenv("NATS_JETSTREAM_DOMAIN", domain)
    with pytest.raises(UserError, match="NATS_JETSTREAM_DOMAIN="):
        Connection("test")


def plain_authority(folder):
    """An authority and its server's certificate and key, without key usage or key identifiers."""
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer, server = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("authority", "server"))
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem, paths = serialization.Encoding.PEM, [folder / name for name in ("ca.crt", "tls.crt", "tls.key")]
    for path, name, own_key, extension in (
        (paths[0], issuer, signer, x509.BasicConstraints(ca=True, path_length=None)),
        (paths[1], server, key, loopback),
    ):
        request = x509.CertificateBuilder(issuer, name, own_key.public_key(), 1, now - day, now + day)
        path.write_bytes(
            request.add_extension(extension, False).sign(signer, hashes.SHA256()).public_bytes(pem)
        )
    paths[2].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return paths


def test_a_plain_private_authority_is_trusted_in_strict_mode_and_a_stranger_is_not(tmp_path, monkeypatch):
    default = ssl.create_default_context

    def as_in_python_3_13(**options):
        context = default(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    async def connect():
        async with (connection := Connection("test")).kept(patient=False):
            return connection.generation

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    authority, certificate, key = plain_authority(tmp_path)
    with NatsServer(tmp_path, f'tls {{ cert_file: "{certificate}", key_file: "{key}" }}') as server:
        monkeypatch.setenv("NATS_URL", server.url)
        monkeypatch.setenv("NATS_CA", str(authority))
        assert asyncio.run(connect()) == 1
        (tmp_path / "other").mkdir()
        monkeypatch.setenv("NATS_CA", str(plain_authority(tmp_path / "other")[0]))
        with pytest.raises(UserError, match="CERTIFICATE_VERIFY_FAILED"):
            asyncio.run(connect())
