"""The servers. Each keeps its port and data across restarts, and `start` returns once it is ready."""

import contextlib
import http.client
import secrets
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from bus.model.errors import UserError
from bus.sandbox.api import Api, Object, RequestFailed
from bus.sandbox.binaries import binary
from bus.sandbox.process import Process, free_port, wait_until

HOST = "127.0.0.1"
START_TIMEOUT = 120
_CONTROLLERS = ("garbagecollector", "namespace", "deployment", "replicaset", "disruption")


class Server(Process):
    port: int
    url: str
    data: Path

    def ready(self) -> bool:
        raise NotImplementedError

    def start(self, *, wait: bool = True) -> Self:
        super().start()
        if wait:
            try:
                wait_until(self._ready_or_dead, f"{self.name} to be ready", START_TIMEOUT)
            except (TimeoutError, ChildProcessError) as error:
                self.kill()
                raise UserError(
                    f"the sandbox could not start: {error}. Its log ends: {self.tail(3)}"
                ) from None
        return self

    def _ready_or_dead(self) -> bool:
        if not self.running:
            raise ChildProcessError(f"{self.name} exited with code {self.returncode}")
        try:
            return self.ready()
        except (OSError, http.client.HTTPException, RequestFailed):
            return False


def _answers(port: int, path: str) -> bool:
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status == 200


class Etcd(Server):
    def __init__(self, directory: Path) -> None:
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.data = directory / "etcd"
        peer = f"http://{HOST}:{free_port()}"
        command: list[str | Path] = [
            binary("etcd"),
            f"--data-dir={self.data}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        ]
        # etcd 3.4 refuses to start on Arm without this; elsewhere it is ignored.
        super().__init__(command, directory / "etcd.log", {"ETCD_UNSUPPORTED_ARCH": "arm64"})

    def ready(self) -> bool:
        return _answers(self.port, "/health")


class ApiServer(Server):
    """`data` holds its keys; `token` is an administrator's."""

    def __init__(self, directory: Path, etcd_url: str, flags: Sequence[str] = ()) -> None:
        self.port = free_port()
        self.url = f"https://{HOST}:{self.port}"
        self.data = directory / "apiserver"
        self.data.mkdir(mode=0o700, parents=True)
        self.certificate = self.data / "apiserver.crt"
        self.token = secrets.token_hex(16)
        self.api = Api(self.port, self.certificate, self.token)
        tokens, signing_key = self.data / "tokens.csv", self.data / "service-accounts.key"
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        signing_key.write_bytes(_new_private_key())
        command: list[str | Path] = [
            binary("kube-apiserver"),
            f"--etcd-servers={etcd_url}",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--secure-port={self.port}",
            f"--cert-dir={self.data}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={signing_key}",
            f"--service-account-signing-key-file={signing_key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            # No controller here creates the default service account that this plugin demands of pods.
            "--disable-admission-plugins=ServiceAccount",
            "--allow-privileged=true",
            # Open watches would otherwise hold up a SIGTERM for a minute.
            "--shutdown-watch-termination-grace-period=1s",
            *flags,
        ]
        super().__init__(command, directory / "kube-apiserver.log")

    def ready(self) -> bool:
        self.api.request("GET", "/readyz")
        self.api.request("GET", "/api/v1/namespaces/default")
        return True


class ControllerManager(Server):
    """Listens nowhere and stores nothing. It is ready once it has collected an object."""

    def __init__(self, directory: Path, kubeconfig: Path, api: Api) -> None:
        self._api = api
        self._orphan: Object | None = None
        command: list[str | Path] = [
            binary("kube-controller-manager"),
            f"--kubeconfig={kubeconfig}",
            f"--controllers={','.join(_CONTROLLERS)}",
            "--leader-elect=false",
            "--secure-port=0",
            # At the default of 20 calls a second, listing every kind takes seconds.
            "--kube-api-qps=500",
            "--kube-api-burst=500",
        ]
        super().__init__(command, directory / "kube-controller-manager.log")

    def ready(self) -> bool:
        if self._orphan is None:
            owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": secrets.token_hex(16)}
            metadata = {
                "generateName": "sandbox-probe-",
                "namespace": "kube-system",
                "ownerReferences": [owner],
            }
            self._orphan = self._api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
        self._orphan = self._api.refresh(self._orphan)
        return self._orphan is None


def _new_private_key() -> bytes:
    # Imported late because pytest loads this package in every project that has kubereactor installed.
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())


class NatsServer(Server):
    """JetStream is on. `config` is added to its configuration file, `config_file`."""

    def __init__(self, directory: Path, config: str | None = None) -> None:
        self.port = free_port()
        self.url = f"nats://{HOST}:{self.port}"
        self.monitor_port = free_port()
        self.data = directory / "nats"
        self.config_file = directory / "nats.conf"
        directory.mkdir(parents=True, exist_ok=True)
        self.config_file.write_text(
            f'listen: "{HOST}:{self.port}"\nhttp: "{HOST}:{self.monitor_port}"\n'
            f'jetstream {{ store_dir: "{self.data}" }}\n{config or ""}\n'
        )
        super().__init__([binary("nats-server"), "-c", self.config_file], directory / "nats-server.log")

    def ready(self) -> bool:
        return _answers(self.monitor_port, "/healthz")


class PrivateNatsServer(Server):
    """Takes only the password in its `url`, and has no monitoring port, which would ask for none."""

    def __init__(self, directory: Path) -> None:
        self.port, password = free_port(), secrets.token_hex(24)
        self.url = f"nats://dev:{password}@{HOST}:{self.port}"
        self.data = directory / "nats"
        self.data.mkdir(mode=0o700)
        # Not on the command line, which every user of the machine can read.
        config = self.data / "nats.conf"
        config.write_text(
            f'listen: "{HOST}:{self.port}"\njetstream {{ store_dir: "{self.data}" }}\n'
            f'authorization {{ user: dev, password: "{password}" }}\n'
        )
        super().__init__([binary("nats-server"), "-c", config], directory / "nats-server.log")

    def ready(self) -> bool:
        # It listens only once JetStream has started.
        with socket.create_connection((HOST, self.port), timeout=5) as connection:
            return connection.recv(4) == b"INFO"


@contextlib.contextmanager
def nats_cluster(directory: Path, config: str | None = None, size: int = 3) -> Iterator[list[NatsServer]]:
    """Running servers that have elected a JetStream leader. None is ready without a majority, so after
    stopping most of them restart each with `start(wait=False)` first."""
    ports = [free_port() for _ in range(size)]
    routes = ", ".join(f'"nats://{HOST}:{port}"' for port in ports)
    with contextlib.ExitStack() as running:
        servers = []
        for number, port in enumerate(ports):
            membership = f'cluster {{ name: sandbox, listen: "{HOST}:{port}", routes: [{routes}] }}'
            server = NatsServer(
                directory / f"node-{number}", f"server_name: node-{number}\n{membership}\n{config or ''}"
            )
            running.callback(server.kill)
            servers.append(server.start(wait=False))
        yield [server.start() for server in servers]
