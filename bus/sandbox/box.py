"""Starts the servers together, and runs kubereactor processes against them."""

import contextlib
import itertools
import json
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

from bus.model.admission import CONFIGURATION, LISTEN_SETTING
from bus.model.objects import Object, copied
from bus.sandbox.crds import CRDS
from bus.sandbox.process import KUBEREACTOR, ExitCommand, Process, free_port
from bus.sandbox.servers import HOST, ApiServer, ControllerManager, Etcd, NatsServer


class Sandbox:
    """A context manager. Leaving it kills every process that it started and removes `directory`.

    There is no kubelet or scheduler, so pods never run. Without `controllers` or `start_controllers`, owned
    objects are not collected, and a deleted namespace stays Terminating.
    """

    def __init__(self, apiserver_flags: Sequence[str] = (), *, controllers: bool = False) -> None:
        self.controllers: Process | None = None
        self._starts_controllers = controllers
        self._apiserver_flags = apiserver_flags
        self._numbers = itertools.count(1)
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _start(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="kubereactor-sandbox-"))
        # The pause lets the servers die first.
        self._cleanup.callback(ExitCommand('sleep 1; rm -rf -- "$1"', str(self.directory)).revoke)
        self._cleanup.callback(shutil.rmtree, self.directory, ignore_errors=True)

        self.etcd = Etcd(self.directory)
        self.apiserver = ApiServer(self.directory, self.etcd.url, self._apiserver_flags)
        self.nats = NatsServer(self.directory)
        self.api = self.apiserver.api
        self._cleanup.callback(self.api.close)
        servers = (self.etcd, self.nats, self.apiserver)
        for server in servers:
            self._cleanup.callback(server.kill)
            server.start(wait=False)
        for server in servers:
            server.start()
        self.api.install_crd(*CRDS)

        self.nats_url = self.nats.url
        self.kubeconfig = self._write_kubeconfig(
            "kubeconfig", self.apiserver.token, "default", self.apiserver.url
        )
        self.env = {"KUBECONFIG": str(self.kubeconfig), "NATS_URL": self.nats_url}
        if self._starts_controllers:
            self.start_controllers()

    def start_controllers(self) -> Process:
        """Starts kube-controller-manager afresh. As a context manager, the result stops it again.

        It looks for new kinds only every 30 seconds, so call this after installing CRDs. It acts on the whole
        sandbox, including what earlier tests left there.
        """
        if self.controllers is None:
            self.controllers = ControllerManager(self.directory, self.kubeconfig, self.api)
            self._cleanup.callback(self.controllers.kill)
        self.controllers.kill()
        return self.controllers.start()

    def route_admission(self, manifests: Iterable[Object]) -> dict[str, str]:
        """Applies the admission objects among these, with a Service that leads to a port of this machine.

        Returns the setting with which a replica listens there.
        """
        objects, port = copied(list(manifests)), free_port()
        names = {each["metadata"]["name"] for each in objects if each["kind"] == CONFIGURATION[1]}
        for obj in (each for each in objects if each["metadata"]["name"] in names):
            if obj["kind"] == "Service":
                obj["spec"] = {"type": "ExternalName", "externalName": HOST}
            for webhook in obj.get("webhooks", ()):
                webhook["clientConfig"]["service"]["port"] = port
            if namespace := obj["metadata"].get("namespace"):
                self.api.namespace(namespace)
            self.api.apply(obj, "sandbox")
        return {LISTEN_SETTING: f"{HOST}:{port}"}

    def token_for(self, namespace: str, service_account: str) -> str:
        """A token of this service account, which is created if need be. It has only the roles bound to it."""
        self.api.namespace(namespace)
        metadata = {"name": service_account, "namespace": namespace}
        if not self.api.get("v1", "ServiceAccount", service_account, namespace):
            self.api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        path = self.api.path("v1", "ServiceAccount", service_account, namespace)
        reply = self.api.request("POST", f"{path}/token", {"spec": {"expirationSeconds": 86400}})
        return str(reply["status"]["token"])

    def kubeconfig_for(self, namespace: str, service_account: str, server: str | None = None) -> Path:
        """`server` replaces the API server's URL, for a TCP proxy on 127.0.0.1."""
        name = f"kubeconfig-{service_account}-{next(self._numbers)}"
        token = self.token_for(namespace, service_account)
        return self._write_kubeconfig(name, token, namespace, server or self.apiserver.url)

    def _write_kubeconfig(self, name: str, token: str, namespace: str, server: str) -> Path:
        cluster = {"server": server, "certificate-authority": str(self.apiserver.certificate)}
        context = {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": context}],
        }
        path = self.directory / name
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path

    def spawn(self, *args: str | Path, env: Mapping[str, str] | None = None) -> Process:
        """Starts `kubereactor ARGS` against the sandbox, as its administrator unless `env` says otherwise."""
        label = "-".join(re.findall(r"\w+", " ".join(Path(arg).stem for arg in args[:2])))
        log = self.directory / f"{label[:60]}-{next(self._numbers)}.log"
        process = Process([*KUBEREACTOR, *args], log, {**self.env, **(env or {})})
        self._cleanup.callback(process.kill)
        return process.start()
