import asyncio

import nats
import psutil
import pytest

from bus.model.errors import UserError
from bus.sandbox import NatsServer, RequestFailed, Sandbox, minimal_crd, nats_cluster
from bus.sandbox.crds import CRDS


def pod(namespace, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "p", "namespace": namespace},
        "spec": {"containers": [{"name": "c", "image": "none"}], **spec},
    }


def on_jetstream(url, action, **options):
    async def run():
        async with await nats.connect(url, allow_reconnect=False, **options) as client:
            return await action(client.jetstream(timeout=30))

    return asyncio.run(run())


def test_servers_listen_on_loopback_only(sandbox):
    for server in (sandbox.etcd, sandbox.apiserver, sandbox.nats):
        sockets = psutil.Process(server.pid).net_connections()
        listening = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
        assert {address.ip for address in listening} == {"127.0.0.1"}
        assert server.port in {address.port for address in listening}


def test_every_version_of_our_kinds_is_served(stack):
    for crd in CRDS:
        for version in crd["spec"]["versions"]:
            api_version, kind = f"{crd['spec']['group']}/{version['name']}", crd["spec"]["names"]["kind"]
            assert stack.api.list(api_version, kind, stack.namespace) == []


def test_an_object_is_created_patched_listed_and_deleted(stack):
    created = stack.api.create(pod(stack.namespace, nodeName="nowhere"))
    stack.api.patch(created, {"status": {"phase": "Running"}}, status=True)
    [listed] = stack.api.list("v1", "Pod", stack.namespace)
    assert listed["status"]["phase"] == "Running"
    stack.api.delete(listed)
    assert stack.api.refresh(created) is None


def test_a_definition_can_be_replaced(stack):
    group = f"{stack.prefix}.example"
    stack.api.install_crd(minimal_crd(group, "Thing", "v1"))
    stack.api.install_crd(minimal_crd(group, "Thing", "v1", "v2"))
    assert stack.api.list(f"{group}/v2", "Thing") == []


def test_a_service_account_is_known_and_has_no_rights(sandbox, stack):
    token = sandbox.token_for(stack.namespace, "nobody")
    with pytest.raises(RequestFailed, match=f"system:serviceaccount:{stack.namespace}:nobody") as refusal:
        stack.api.request("GET", "/api/v1/pods", token=token)
    assert refusal.value.status == 403


def test_pod_security_is_enforced(stack):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    stack.api.patch(stack.api.namespace(stack.namespace), {"metadata": {"labels": labels}})
    with pytest.raises(RequestFailed, match="violates PodSecurity"):
        stack.api.create(pod(stack.namespace))


def test_nats_takes_extra_configuration_and_keeps_its_store(tmp_path):
    with NatsServer(tmp_path, "authorization { token: open }") as server:
        with pytest.raises(nats.errors.Error, match="Authorization"):
            on_jetstream(server.url, lambda js: js.account_info())
        on_jetstream(server.url, lambda js: js.add_stream(name="kept"), token="open")
        server.kill()
        server.start()
        assert on_jetstream(server.url, lambda js: js.stream_info("kept"), token="open").config.name == "kept"


def test_a_server_that_cannot_start_says_why(tmp_path):
    with pytest.raises(UserError, match=r"nats-server exited.*no_such_option"):
        NatsServer(tmp_path, "no_such_option: 1").start()


@pytest.mark.slow
def test_a_cluster_holds_three_replicas(tmp_path):
    with nats_cluster(tmp_path) as servers:
        info = on_jetstream(servers[0].url, lambda js: js.add_stream(name="three", num_replicas=3))
        assert len(info.cluster.replicas) == 2
    assert not any(server.running for server in servers)


@pytest.mark.slow
def test_the_cluster_survives_restarts_and_leaves_nothing():
    with Sandbox(apiserver_flags=["--disable-admission-plugins=PodSecurity"]) as box:
        created = box.api.create(pod("default"))
        box.apiserver.stop()
        box.etcd.kill()
        with pytest.raises(ConnectionError):
            box.api.refresh(created)
        box.etcd.start()
        box.apiserver.start()
        assert box.api.refresh(created) == created
    assert not box.directory.exists()
    assert not any(server.running for server in (box.etcd, box.apiserver, box.nats))
