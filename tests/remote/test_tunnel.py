"""The way from a laptop to NATS, through the real API server and the stand-in kubelet."""

import asyncio
import os
import socket
from unittest import mock

import pytest
from aiohttp import test_utils, web

from bus.admin.lookup import on_the_bus
from bus.kube.portforward import PortForwards
from bus.kube.transport import Transport
from bus.model.errors import Unavailable, UserError
from bus.model.settings import CoreSettings
from bus.rpc import presence
from bus.sandbox import NatsServer
from tests.deploy.test_own_nats import with_creds, with_token
from tests.kube.servers import ConnectProxy, write_certificate


async def echo(store):
    heard, inbox = asyncio.Queue(), store.connection.new_inbox()
    async with store.connection.listening(inbox, heard.put_nowait):
        await store.connection.publish(inbox, sent := os.urandom(900_000))
        return (await heard.get()).data == sent


def test_pods_that_refuse_or_are_not_ready_are_passed_over(site, enter, tmp_path, monkeypatch):
    monkeypatch.setattr("random.sample", lambda items, _: list(items))
    with NatsServer(tmp_path) as server:
        site.add_pod("nats-0", server, ready=False)
        enter()
        with pytest.raises(UserError, match="/nats has no ready pod"):
            on_the_bus(echo)
        site.add_pod("nats-1", None)
        with pytest.raises(UserError, match=r"tunnel to pod .*/nats-1 failed: .*connection refused"):
            on_the_bus(echo)
        site.add_pod("nats-2", server)
        assert on_the_bus(echo)


def test_a_scan_through_a_tunnel_is_whole_and_leaves_room_for_other_replies(site, enter, nats, monkeypatch):
    async def scan(store):
        await store.ready()
        for number in range(30):
            await store.streams["state"].put(f"big.value.{number}", b"x" * 100_000)
        monkeypatch.setattr(
            store.connection, "publish", publish := mock.AsyncMock(wraps=store.connection.publish)
        )
        sizes = [len(each.data) async for each in store.streams["state"].scan("big.>")]
        return sizes, sum("MSG.NEXT" in call.args[0] for call in publish.call_args_list)

    site.add_pod("nats-0", nats)
    enter()
    sizes, pulls = on_the_bus(scan)
    assert (sizes, pulls >= 3) == ([100_000] * 30, True)


def test_a_testers_ping_asks_for_nothing_that_it_may_not(site, enter, nats, monkeypatch):
    monkeypatch.setattr("bus.jetstream.connection.log", log := mock.Mock())
    site.add_pod("nats-0", nats)
    enter("tester")
    assert on_the_bus(presence.ping, of_any_cluster=True) == []
    log.warning.assert_not_called()


@pytest.mark.parametrize("status", [200, 400, 426])
def test_a_proxy_that_passes_no_websockets_is_suspected(site, enter, status):
    async def answer(_):
        return web.Response(status=status)

    async def scenario():
        async with test_utils.RawTestServer(answer) as proxy:
            site.sign_in({"token": "a"}, server=f"http://127.0.0.1:{proxy.port}")
            transport = Transport(CoreSettings.from_environment(), "test")
            with pytest.raises(Unavailable, match=f"HTTP {status}; does a proxy .* not pass WebSockets"):
                await PortForwards(transport).open("a", "b", 1)
            await transport.close()

    enter()
    asyncio.run(scenario())


def test_a_wrong_password_is_named_but_not_shown(site, enter, nats):
    site.add_pod("nats-0", nats)
    site.set_secret("nats-operator", NATS_URL="nats://operator:hunter2@nats")
    enter()
    with pytest.raises(UserError, match="Authorization Violation") as caught:
        on_the_bus(echo)
    assert "hunter2" not in str(caught.value)


def test_the_tunnel_takes_the_kubeconfigs_proxy_and_server_name(site, enter, tmp_path):
    with NatsServer(tmp_path) as server, ConnectProxy(site.box.apiserver.port) as proxy:
        route = {"server": "https://api.test", "proxy-url": proxy.url, "tls-server-name": "kubernetes"}
        site.sign_in({"token": site.box.apiserver.token}, **route)
        site.add_pod("nats-0", server)
        enter()
        assert on_the_bus(echo)


@pytest.mark.parametrize("way", [with_token, with_creds])
def test_a_host_outside_the_cluster_is_reached_directly(site, enter, tmp_path, way):
    config, keys = way(tmp_path)
    with NatsServer(tmp_path, config) as server:
        alias = {"type": "ExternalName", "externalName": "127.0.0.1"}
        site.add({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "alias"}, "spec": alias})
        for url in (server.url, f"nats://alias:{server.port}"):
            site.set_secret("nats-operator", NATS_URL=url, **keys)
            enter()
            assert on_the_bus(echo)


def test_tls_in_a_tunnel_checks_the_name_in_the_url(site, enter, tmp_path):
    """The certificate is for `cluster.test`, which is the Service `cluster` in the namespace `test`."""
    write_certificate(tmp_path, "tls")
    crt, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    keys = {f"NATS_{name}": "/etc/nats/tls.crt" for name in ("CA", "CERT")} | {
        "NATS_KEY": "/etc/nats/tls.key"
    }
    keys |= {"tls.crt": crt.read_text(), "tls.key": key.read_text()}
    config = f'tls {{ cert_file: "{crt}", key_file: "{key}", ca_file: "{crt}", verify: true }}'
    with NatsServer(tmp_path, config) as server:
        with pytest.MonkeyPatch.context() as patch:
            site.api.namespace("test")
            patch.setattr(site, "namespace", "test")
            spec = {"selector": {"app.kubernetes.io/name": "nats"}, "ports": [{"port": 4333}]}
            site.add({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "cluster"}, "spec": spec})
            site.add_pod("own-0", server)
        site.set_secret("nats-operator", NATS_URL="tls://cluster.test:4333", **keys)
        enter()
        assert on_the_bus(echo)
        site.set_secret("nats-operator", NATS_URL="tls://cluster.test.svc:4333", **keys)
        enter()
        with pytest.raises(UserError, match="Hostname mismatch"):
            on_the_bus(echo)


def test_a_reader_that_stops_holds_the_pod_back_and_then_gets_everything(site, enter):
    chunk, most = b"x" * 2**20, 256

    async def flood(listener):
        """Returns how much it had sent when the tunnel took no more."""
        loop, sent = asyncio.get_running_loop(), 0
        with (await loop.sock_accept(listener))[0] as pod:
            idle = 0
            while idle < 50 and sent < most * len(chunk):
                try:
                    sent, idle = sent + pod.send(chunk), 0
                except BlockingIOError:
                    idle += 1
                    await asyncio.sleep(0.01)
        return sent

    async def scenario(listener):
        forwards = PortForwards(transport := Transport(CoreSettings.from_environment(), "test"))
        flooding, received = asyncio.create_task(flood(listener)), 0
        with await forwards.open(site.namespace, "flood", 1) as ours:
            sent = await flooding
            ours.setblocking(False)
            while data := await asyncio.get_running_loop().sock_recv(ours, 2**20):
                received += len(data)
        await forwards.close()
        await transport.close()
        assert received == sent < most * len(chunk) / 2

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        site.kubelet.set_port(site.add_pod("flood", None), 1, listener.getsockname()[1])
        enter()
        asyncio.run(scenario(listener))
