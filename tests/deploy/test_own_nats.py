"""The own-nats component, with each way to sign in that docs/reference/install.md lists."""

import pytest

from bus.sandbox import NatsServer, Sandbox
from tests.deploy import nats_keys
from tests.deploy.install import NAMESPACE, apply, edited_copy
from tests.deploy.pods import Node


def with_password(folder):
    config = 'authorization { user: "a.b", password: "p@ss/word" }'
    return config, {"NATS_USER": "a.b", "NATS_PASSWORD": "p@ss/word"}


def with_token(folder):
    return 'authorization { token: "t0ken" }', {"NATS_TOKEN": "t0ken"}


def with_creds(folder):
    config, creds = nats_keys.operator_mode(folder)
    return config, {"NATS_CREDS": "/etc/nats/user.creds", "user.creds": creds.read_text()}


def with_tls(folder):
    crt, key = nats_keys.certificate(folder)
    config = f'tls {{ cert_file: "{crt}", key_file: "{key}", ca_file: "{crt}", verify: true }}'
    paths = {
        "NATS_CA": "/etc/nats/tls.crt",
        "NATS_CERT": "/etc/nats/tls.crt",
        "NATS_KEY": "/etc/nats/tls.key",
    }
    return config, paths | {"tls.crt": crt.read_text(), "tls.key": key.read_text()}


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    with Sandbox() as own:
        apply(own, "-k", edited_copy(tmp_path_factory.mktemp("own"), enable=["components/own-nats"]))
        assert own.api.list("apps/v1", "StatefulSet") == []
        yield own


@pytest.mark.slow
@pytest.mark.parametrize("way", [with_password, with_token, with_creds, with_tls])
def test_the_pods_sign_in_and_a_stranger_cannot(box, tmp_path, way):
    config, keys = way(tmp_path)
    with NatsServer(tmp_path / "server", config) as server, Node(box, tmp_path / "node") as node:
        for user, values in (("bridge", keys), ("reactor", keys), ("stranger", {})):
            metadata = {"name": f"nats-{user}", "namespace": NAMESPACE}
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
            if box.api.refresh(secret):
                box.api.delete(secret)
            box.api.create(secret | {"stringData": {"NATS_URL": server.url, **values}})
        for pod in [node.start("bridge"), node.start("reporting")]:
            pod.wait_until_ready()
        refused = node.cli("stranger", "runs")
        assert refused.returncode == 2
        assert refused.stderr.startswith("kubereactor: cannot connect to NATS")
        assert len(refused.stderr.splitlines()) == 1
