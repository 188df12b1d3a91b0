"""Stand-ins for what cannot run in the sandbox: the ShinyProxy operator, and the servers in its pods."""

import contextlib
import hashlib
import json
import secrets
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self

import yaml

from bus.sandbox import Api, Object, RequestFailed
from reactors._shared.shinyproxy import actuator, spring
from reactors.recycling.objects import HASH, PROXIED_APP, REALM, RESOURCE_NAME, REVISION, owners, uid

HIDDEN: Object = {"endpoints": {"web": {"exposure": {"include": "info,health,beans,prometheus,metrics"}}}}

Reply = tuple[int, Object]
IDLE: Reply = 200, {"isRecyclable": True, "activeConnections": 0}
BUSY: Reply = 200, {"isRecyclable": False, "activeConnections": 2}
NOT_FOUND: Reply = 404, {"timestamp": 1700000000, "status": 404, "error": "Not Found", "path": actuator.PATH}


class _Handler(BaseHTTPRequestHandler):
    server: "Server"

    def do_GET(self) -> None:
        self.server.requests.append(self.path)
        reply = self.server.reply if self.path == actuator.PATH else NOT_FOUND
        with contextlib.suppress(ConnectionError):
            if callable(reply):
                reply(self)
            else:
                self.send(reply[0], json.dumps(reply[1]).encode(), {"Content-Type": "application/json"})

    def send(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(ThreadingTCPServer):
    """A pod's management port, on a loopback address of its own. With no `reply` it refuses connections."""

    daemon_threads = True

    def __init__(self, reply: Reply | Callable[[_Handler], object] | None) -> None:
        self.address = "127." + ".".join(str(2 + secrets.randbelow(250)) for _ in range(3))
        self.reply = reply or NOT_FOUND
        self.requests: list[str] = []
        self._listens = reply is not None
        super().__init__((self.address, actuator.PORT), _Handler, bind_and_activate=False)

    def __enter__(self) -> Self:
        try:
            self.server_bind()
        except OSError as error:
            self.server_close()
            advice = "stop the program that holds this port on every address"
            raise OSError(
                f"a stand-in pod needs {self.address}:{actuator.PORT} ({error}): {advice}"
            ) from error
        if self._listens:
            self.server_activate()
            threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._listens:
            self.shutdown()
        self.server_close()


@dataclass
class Started:
    """The objects of one instance, as they were created."""

    hash: str
    entry: Object
    config_map: Object
    replica_set: Object
    pods: list[Object]


class Operator:
    """Writes one ShinyProxy and its instances as this version of the operator does, one step per call."""

    def __init__(self, api: Api, namespace: str, name: str, version: str = "2.2") -> None:
        self.api, self.namespace, self.name, self.version = api, namespace, name, version
        self.realm = {"1.1": name, "2.2": f"{namespace}-{name}"}.get(version, f"{name}-{namespace}")
        self.resource: Object = {}
        self.service: Object = {}

    def spec(self, title: str, proxy: Object | None = None, **fields: Any) -> Object:
        """The recommended set-up, with Redis. A `proxy` setting of None is left out."""
        settings = {
            "title": title,
            "container-backend": "kubernetes",
            "kubernetes": {"namespace": self.namespace},
            "store-mode": "Redis",
            "stop-proxies-on-shutdown": False,
            "specs": [{"id": "hello", "container-image": "example/hello:1"}],
            **(proxy or {}),
        }
        return {
            "fqdn": "apps.example",
            "proxy": {k: v for k, v in settings.items() if v is not None},
            **fields,
        }

    def roll_out(self, spec: Object, *addresses: str, container: Object | None = None) -> Started:
        self.apply(spec)
        started = self.start(spec, addresses, container=container)
        self.mark_latest(started)
        self.route_to(started)
        return started

    def apply(self, spec: Object) -> None:
        if self.resource:
            self.change(self.resource, "spec", lambda _: spec)
        else:
            metadata = {"name": self.name, "namespace": self.namespace}
            new = {"apiVersion": "openanalytics.eu/v1", "kind": "ShinyProxy", "metadata": metadata}
            self.resource = self.api.create({**new, "spec": spec})

    def start(
        self, spec: Object, addresses: Sequence[str], *, ready: bool = True, container: Object | None = None
    ) -> Started:
        """Lists an instance and creates what it lacks. `container` stands for the pod template's patches."""
        text = yaml.safe_dump(spec, explicit_start=True)
        digest = hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()
        entry: Object = {"hashOfSpec": digest, "isLatestInstance": False}
        labels = {"app": "shinyproxy", RESOURCE_NAME if self.version == "1.1" else REALM: self.realm}
        labels[HASH], suffix = digest, digest
        if self.version >= "2.1":
            taken = [other["revision"] for other in self.entries() if other["hashOfSpec"] == digest]
            entry["revision"] = max(taken, default=-1) + 1
            labels[REVISION], suffix = str(entry["revision"]), f"{entry['revision']}-{digest}"
        self._change_entries(lambda old: old if any(_same(entry, other) for other in old) else [*old, entry])

        config_map = self._ensure("v1", "ConfigMap", f"cm-{digest}", labels, data={"application.yml": text})
        template = {"metadata": {"labels": labels}, "spec": self._pod_spec(config_map, container or {})}
        count = len(addresses) or 1
        wanted = {"replicas": count, "selector": {"matchLabels": labels}, "template": template}
        replica_set = self._ensure("apps/v1", "ReplicaSet", f"rs-{suffix}", labels, spec=wanted)
        pods = [self._run_pod(replica_set, address) for address in addresses]
        status = {"replicas": count, "readyReplicas": count if ready else 0}
        self.change(replica_set, "status", lambda _: status)
        return Started(digest, entry, config_map, replica_set, pods)

    def mark_latest(self, started: Started) -> None:
        self._change_entries(
            lambda entries: [{**entry, "isLatestInstance": _same(entry, started.entry)} for entry in entries]
        )

    def route_to(self, started: Started) -> None:
        wanted = {"selector": started.replica_set["metadata"]["labels"], "ports": [{"port": 80}]}
        self.service = self._ensure("v1", "Service", "svc", {"app": "shinyproxy"}, spec=wanted)
        self.change(self.service, "spec", lambda spec: {**spec, **wanted})

    def unlist(self, started: Started) -> None:
        self._change_entries(lambda entries: [entry for entry in entries if not _same(entry, started.entry)])

    def launch_app(self, through: Started, namespace: str | None = None) -> Object:
        metadata = {
            "name": f"sp-pod-{secrets.token_hex(4)}",
            "namespace": namespace or self.namespace,
            "labels": {PROXIED_APP: "true", HASH: through.hash},
            "annotations": {REALM: self.realm},
        }
        spec = {"containers": [{"name": "app", "image": "example/hello:1"}]}
        return self.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    def collect_garbage(self) -> None:
        """Deletes the server pods whose ReplicaSet is gone, as Kubernetes would."""
        pods = self.api.list("v1", "Pod", self.namespace)
        alive = set(map(uid, self.api.list("apps/v1", "ReplicaSet", self.namespace)))
        for pod in pods:
            if owners(pod) and not owners(pod) & alive:
                self.api.delete(pod)

    def entries(self) -> list[Object]:
        entries: list[Object] = (self.api.refresh(self.resource) or {}).get("status", {}).get("instances", [])
        return entries

    def left_of(self, started: Started) -> list[str]:
        """Those of the instance's `entry`, `replica_set` and `config_map` that still exist."""
        exists = {
            "entry": any(_same(entry, started.entry) for entry in self.entries()),
            "replica_set": self.api.refresh(started.replica_set),
            "config_map": self.api.refresh(started.config_map),
        }
        return [part for part, found in exists.items() if found]

    def change(self, obj: Object, field: str, new: Callable[[Any], Any]) -> None:
        """Replaces one top-level field by a function of its value, and tries again on a conflict."""
        path = self.api.path(
            obj["apiVersion"], obj["kind"], obj["metadata"]["name"], obj["metadata"]["namespace"]
        )
        while True:
            live = self.api.request("GET", path)
            live[field] = new(live.get(field, {}))
            try:
                self.api.request("PUT", f"{path}/status" if field == "status" else path, live)
            except RequestFailed as error:
                if error.status != 409:
                    raise
            else:
                return

    def _change_entries(self, new: Callable[[list[Object]], list[Object]]) -> None:
        self.change(self.resource, "status", lambda status: {"instances": new(status.get("instances", []))})

    def _ensure(self, api_version: str, kind: str, suffix: str, labels: Object, **fields: Any) -> Object:
        metadata = self._owned_by(self.resource, f"sp-{self.name}-{suffix}"[:63], labels)
        new = {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
        return self.api.refresh(new) or self.api.create(new)

    def _owned_by(self, owner: Object, name: str, labels: Object) -> Object:
        reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
        reference |= {"name": owner["metadata"]["name"], "uid": uid(owner)}
        return {"name": name, "namespace": self.namespace, "labels": labels, "ownerReferences": [reference]}

    def _pod_spec(self, config_map: Object, patched: Object) -> Object:
        container = {
            "name": "shinyproxy",
            "image": "openanalytics/shinyproxy:3.2.0",
            "volumeMounts": [
                {"name": "config", "mountPath": spring.CONFIG_FILE, "subPath": "application.yml"}
            ],
            **patched,
            "env": [{"name": "PROXY_REALM_ID", "value": self.realm}, *patched.get("env", [])],
        }
        volume = {"name": "config", "configMap": {"name": config_map["metadata"]["name"]}}
        return {"containers": [container], "volumes": [volume]}

    def _run_pod(self, replica_set: Object, address: str) -> Object:
        template = replica_set["spec"]["template"]
        name = replica_set["metadata"]["name"][:58] + secrets.token_hex(3)[:5]
        metadata = self._owned_by(replica_set, name, template["metadata"]["labels"])
        pod = self.api.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        )
        server = {"name": "shinyproxy", "image": "-", "imageID": "-", "ready": True, "state": {"running": {}}}
        running = {"phase": "Running", "podIP": address, "containerStatuses": [server]}
        self.change(pod, "status", lambda status: {**status, **running})
        return pod


def _same(entry: Object, other: Object) -> bool:
    return all(entry.get(key) == other.get(key) for key in ("hashOfSpec", "revision"))
