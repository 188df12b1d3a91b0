"""Loopback proxies that misbehave on request."""

import collections
import contextlib
import http.client
import json
import select
import socket
import socketserver
import ssl
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler

from bus.kube.transport import PRIORITY_LEVEL


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128
    latency = 0

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.port = self.server_address[1]
        self.closed = False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed = True
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients are killed all the time."""


class _Pipe(socketserver.BaseRequestHandler):
    def handle(self):
        self.fate = "frozen" if self.server.frozen else "open"
        self.server.pipes.append(self)
        with socket.create_connection(("127.0.0.1", self.server.target)) as upstream:
            other = {self.request: upstream, upstream: self.request}
            sources, on_the_way = list(other), collections.deque()
            for each in other:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self.fate != "reset" and not self.server.closed:
                is_due = self.fate == "open" and on_the_way
                pause = min(max(on_the_way[0][0] - time.monotonic(), 0), 0.05) if is_due else 0.05
                readable = select.select(sources if self.fate == "open" else [], [], [], pause)[0]
                for source in readable if self.fate == "open" else ():
                    if not (data := source.recv(65536)):
                        sources.remove(source)
                    on_the_way.append((time.monotonic() + self.server.latency / 2, other[source], data))
                while self.fate == "open" and on_the_way and on_the_way[0][0] <= time.monotonic():
                    _, receiver, data = on_the_way.popleft()
                    if not data:
                        return
                    receiver.sendall(data)
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.request.close()


class TcpProxy(_Server):
    def __init__(self, target, latency=0):
        """`latency` is the seconds that it adds to each round trip. It limits no bandwidth."""
        super().__init__(_Pipe)
        self.latency = latency
        self.target, self.pipes, self.frozen = target, [], False

    def freeze(self, *, new_ones_too=False):
        """The open connections go silent for good, without closing."""
        self.frozen = new_ones_too
        for pipe in self.pipes:
            pipe.fate = "frozen"

    def reset(self):
        self.frozen = False
        for pipe in self.pipes:
            pipe.fate = "reset"


def status(code, reason):
    return {"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason}


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((time.monotonic(), self.command, self.path))
        time.sleep(self.server.latency)
        if answer := self.server.rule(self.command, self.path):
            code, content, *headers = answer
            self._begin(code, dict(*headers))
            self.wfile.write(json.dumps(content).encode() + b"\n")
            return
        server = self.server.apiserver
        tls = ssl.create_default_context(cafile=server.certificate)
        with contextlib.closing(
            http.client.HTTPSConnection("127.0.0.1", server.port, context=tls)
        ) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers) | self.server.added)
            reply = upstream.getresponse()
            self.server.calls.append((self.command, self.path.partition("?")[0], reply.status))
            self._begin(
                reply.status,
                {name: value for name, value in reply.getheaders() if name.lower() in self.server.passed_on},
            )
            while chunk := reply.read1():
                self.wfile.write(chunk)

    def _begin(self, code, headers):
        self.send_response(code)
        for name, value in ({"Content-Type": "application/json"} | headers).items():
            self.send_header(name, value)
        self.end_headers()

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay  # noqa: N815

    def log_message(self, *_):
        pass


class ApiProxy(_Server):
    """Passes requests to the real API server, unless `rule(method, path)` gives (code, body[, headers])."""

    def __init__(self, box, latency=0):
        super().__init__(_Relay)
        self.latency = latency
        self.apiserver = box.apiserver
        self.added = {"Accept-Encoding": "identity"}
        self.passed_on = {"retry-after", "warning", PRIORITY_LEVEL.lower()}
        """The headers that are set on each request, and those of a reply that reach the client."""
        self.requests = []
        """The time, method and target of each request."""
        self.calls = []
        """The method, path and status of each that was passed on."""
        self.rule = lambda method, path: None
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {"KUBECONFIG": kubeconfig_through(box, self.url)}

    def real_writes(self):
        """The target of each request that could change something."""
        return [path for _, method, path in self.requests if method != "GET" and "dryRun=All" not in path]

    def before(self, wanted_method, path_end, action):
        """Runs `action` once, after a client has sent such a call and before the server gets it."""
        pending = [action]

        def race(method, target):
            if pending and method == wanted_method and target.partition("?")[0].endswith(path_end):
                pending.pop()()

        self.rule = race


def kubeconfig_through(box, url):
    config = json.loads(box.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] = url
    path = box.directory / f"kubeconfig-through-{url.rpartition(':')[2]}"
    path.write_text(json.dumps(config))
    return str(path)
