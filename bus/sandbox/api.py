"""A small synchronous Kubernetes client, independent of the one that the product uses."""

import http.client
import json
import queue
import ssl
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from bus.sandbox.process import wait_until

Object = dict[str, Any]


class RequestFailed(Exception):
    def __init__(self, message: str, status: int, reply: object = None) -> None:
        super().__init__(message)
        self.status = status
        self.reply = reply


class Api:
    """Safe to share between threads. Namespaced objects that name no namespace go to `default`."""

    def __init__(self, port: int, certificate: Path, token: str) -> None:
        self._port = port
        self._certificate = certificate
        self._token = token
        self._idle: queue.SimpleQueue[http.client.HTTPSConnection] = queue.SimpleQueue()
        self._resources: dict[tuple[str, str], Object] = {}

    def request(self, method: str, path: str, body: object = None, *, token: str | None = None) -> Any:
        """The reply, decoded if it is JSON. A status of 400 or more raises `RequestFailed`.

        A PATCH is a merge patch, or a JSON patch if `body` is a list.
        """
        patch_type = "json-patch+json" if isinstance(body, list) else "merge-patch+json"
        return self._send(method, path, body, patch_type if method == "PATCH" else "json", token)

    def _send(self, method: str, path: str, body: object, body_type: str, token: str | None = None) -> Any:
        headers = {
            "Authorization": f"Bearer {token or self._token}",
            "Content-Type": f"application/{body_type}",
        }
        payload = None if body is None else json.dumps(body).encode()
        for _ in range(100):
            response, data = self._exchange(method, path, payload, headers)
            # A new kind answers 429 until its cache is filled; a replaced one ends its calls with this 503.
            if response.status != 429 and not (response.status == 503 and b"is shutting down" in data):
                break
            time.sleep(0.1)
        is_json = "json" in response.headers.get("Content-Type", "")
        reply = json.loads(data) if is_json else data.decode(errors="replace")
        if response.status >= 400:
            cause = reply.get("message") if isinstance(reply, dict) else reply
            raise RequestFailed(f"{method} {path}: {response.status} {cause}", response.status, reply)
        return reply

    def _exchange(
        self, method: str, path: str, payload: bytes | None, headers: dict[str, str]
    ) -> tuple[http.client.HTTPResponse, bytes]:
        while True:
            try:
                connection, reused = self._idle.get_nowait(), True
            except queue.Empty:
                trust = ssl.create_default_context(cafile=self._certificate)
                connection = http.client.HTTPSConnection("127.0.0.1", self._port, context=trust, timeout=70)
                reused = False
            try:
                connection.request(method, path, payload, headers)
                response = connection.getresponse()
                data = response.read()
            except (OSError, http.client.HTTPException) as error:
                connection.close()
                # A kept connection dies when the server restarts.
                if not reused or isinstance(error, TimeoutError):
                    raise
            else:
                self._idle.put(connection)
                return response, data

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()

    def path(self, api_version: str, kind: str, name: str | None = None, namespace: str | None = None) -> str:
        root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
        if (api_version, kind) not in self._resources:
            for resource in self.request("GET", root)["resources"]:
                if "/" not in resource["name"]:
                    self._resources[api_version, resource["kind"]] = resource
        resource = self._resources.get((api_version, kind))
        if resource is None:
            raise RequestFailed(f"{api_version} has no kind {kind}", 404)
        if resource["namespaced"] and (namespace or name):
            root += f"/namespaces/{namespace or 'default'}"
        return f"{root}/{resource['name']}" + (f"/{quote(name, safe='')}" if name else "")

    def _path_of(self, obj: Object) -> str:
        metadata = obj["metadata"]
        return self.path(obj["apiVersion"], obj["kind"], metadata["name"], metadata.get("namespace"))

    def _object(self, method: str, path: str, body: object = None) -> Object:
        reply: Object = self.request(method, path, body)
        return reply

    def create(self, obj: Object) -> Object:
        namespace = obj["metadata"].get("namespace") or "default"
        return self._object("POST", self.path(obj["apiVersion"], obj["kind"], namespace=namespace), obj)

    def get(self, api_version: str, kind: str, name: str, namespace: str | None = None) -> Object | None:
        try:
            return self._object("GET", self.path(api_version, kind, name, namespace))
        except RequestFailed as error:
            if error.status == 404:
                return None
            raise

    def refresh(self, obj: Object) -> Object | None:
        """The object of the same kind and name as it is now."""
        metadata = obj["metadata"]
        return self.get(obj["apiVersion"], obj["kind"], metadata["name"], metadata.get("namespace"))

    def patch(self, obj: Object, merge_patch: Object, status: bool = False) -> Object:
        """With `status`, the patch goes to that subresource, and still starts with the key `status`."""
        return self._object("PATCH", self._path_of(obj) + ("/status" if status else ""), merge_patch)

    def apply(self, obj: Object, manager: str) -> Object:
        """A server-side apply, which takes over any field that another manager holds."""
        query = urlencode({"fieldManager": manager, "force": "true"})
        reply: Object = self._send("PATCH", f"{self._path_of(obj)}?{query}", obj, "apply-patch+yaml")
        return reply

    def delete(self, obj: Object) -> None:
        """Deletes at once: no kubelet is there to finish a graceful deletion."""
        self.request(
            "DELETE", self._path_of(obj), {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        )

    def namespace(self, name: str) -> Object:
        """Creates the namespace unless it exists."""
        new = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        return self.refresh(new) or self.create(new)

    def events(self, obj: Object) -> list[Object]:
        """The Kubernetes Events about this object."""
        metadata = obj["metadata"]
        about = {"kind": obj["kind"], "name": metadata["name"], "uid": metadata.get("uid")}
        fields = ",".join(f"involvedObject.{key}={value}" for key, value in about.items() if value)
        return self.list("v1", "Event", metadata.get("namespace"), fields=fields)

    def install_crd(self, *crds: Object) -> None:
        """Creates or replaces each definition, and waits until all their versions are served."""
        for crd in crds:
            wait_until(lambda: self._store_crd(crd), f"{crd['metadata']['name']} to be stored")  # noqa: B023
        self._resources.clear()
        wait_until(lambda: all(map(self._serves, crds)), "custom resources to be served")

    def _store_crd(self, crd: Object) -> bool:
        try:
            if old := self.refresh(crd):
                metadata = {**crd["metadata"], "resourceVersion": old["metadata"]["resourceVersion"]}
                self.request("PUT", self._path_of(crd), {**crd, "metadata": metadata})
            else:
                self.create(crd)
        except RequestFailed as error:
            if error.status != 409:
                raise
            return False
        return True

    def _serves(self, crd: Object) -> bool:
        spec = crd["spec"]
        try:
            for version in spec["versions"]:
                if version["served"]:
                    path = self.path(f"{spec['group']}/{version['name']}", spec["names"]["kind"])
                    self.request("GET", f"{path}?limit=1")
        except RequestFailed as error:
            if error.status not in (404, 503):
                raise
            return False
        return True

    def list(
        self, api_version: str, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> list[Object]:
        query = urlencode({"labelSelector": labels, "fieldSelector": fields})
        reply = self.request("GET", f"{self.path(api_version, kind, namespace=namespace)}?{query}")
        return [{"apiVersion": api_version, "kind": kind, **item} for item in reply["items"]]
