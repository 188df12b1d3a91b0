"""Asks the API server what a contender has done, so that every contender is judged by the same witness."""

import contextlib
import http.client
import re
import socket
import ssl
import threading
import time
from typing import Self

import msgspec

from bus.sandbox import NatsServer, Sandbox


def api_calls(box: Sandbox, resources: str = "tfjobs|events") -> float:
    """Requests so far about these resources, watches aside. The server counts them in any case."""
    series = re.findall(r"^apiserver_request_total\{(.*)\} (\S+)$", box.api.request("GET", "/metrics"), re.M)
    return sum(
        float(count)
        for labels, count in series
        if re.search(rf'\bresource="({resources})"', labels) and 'verb="WATCH"' not in labels
    )


def nats_writes(server: NatsServer) -> int:
    """So far, to all streams on disk."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.monitor_port)) as connection:
        connection.request("GET", "/jsz?streams=true&config=true")
        accounts = msgspec.json.decode(connection.getresponse().read())["account_details"]
    streams = (stream for account in accounts for stream in account.get("stream_detail", ()))
    return sum(each["state"]["last_seq"] for each in streams if each["config"]["storage"] == "file")


class StoredStatuses:
    """Watches the jobs of one namespace, from when it is entered."""

    def __init__(self, box: Sandbox, namespace: str) -> None:
        self._box, self._path = box, box.api.path("kubeflow.org/v1", "TFJob", namespace=namespace)
        self.at: dict[tuple[str, int], float] = {}
        """When a job's status first showed each edit."""
        self._reader = threading.Thread(target=self._read, daemon=True)

    def __enter__(self) -> Self:
        server = self._box.apiserver
        version = self._box.api.request("GET", f"{self._path}?limit=1")["metadata"]["resourceVersion"]
        trust = ssl.create_default_context(cafile=server.certificate)
        self._connection = http.client.HTTPSConnection("127.0.0.1", server.port, context=trust)
        headers = {"Authorization": f"Bearer {server.token}"}
        self._connection.request("GET", f"{self._path}?watch=1&resourceVersion={version}", headers=headers)
        self._events = self._connection.getresponse()
        self._reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._connection.sock.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        self._connection.close()

    def _read(self) -> None:
        with contextlib.suppress(OSError, http.client.HTTPException, msgspec.DecodeError):
            for line in self._events:
                job = msgspec.json.decode(line)["object"]
                if "observedEdit" in job.get("status", ()):
                    self.at.setdefault((job["metadata"]["name"], job["status"]["observedEdit"]), time.time())

    def count(self) -> int:
        if not self._reader.is_alive():
            raise RuntimeError("the benchmark's own watch has ended")
        return len(self.at)
