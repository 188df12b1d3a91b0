"""A stand-in kubelet. It runs nothing, but serves logs for the real API server's `pods/NAME/log`."""

import io
import secrets
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Kubelet:
    """A context manager. Give a pod `nodeName: kubelet.node`. `queries` lists the options of each request."""

    def __init__(self, box):
        self.node = f"node-{secrets.token_hex(4)}"
        self.queries = []
        self._box = box
        self._logs = {}

    def set_log(self, pod, container, text, previous=False):
        """`text` is str or bytes. A container without a log is waiting to start."""
        key = (pod["metadata"]["namespace"], pod["metadata"]["name"], container, previous)
        self._logs[key] = text.encode() if isinstance(text, str) else text

    def __enter__(self):
        # The API server checks no kubelet's certificate, so its own will do.
        certificate = self._box.apiserver.certificate
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self._server.answer = self._answer
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.server_port}},
        }
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": self.node}, "status": status}
        self._node = self._box.api.create(node)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self._box.api.delete(self._node)

    def _answer(self, target):
        url = urlsplit(target)
        if not url.path.startswith("/containerLogs/"):
            return 404, b"404 page not found\n"
        namespace, pod, container = url.path.split("/")[2:]
        query = dict(parse_qsl(url.query))
        self.queries.append(query)
        if unknown := query.keys() - {"tailLines", "limitBytes", "previous"}:
            return 400, f"the stand-in kubelet does not know {', '.join(sorted(unknown))}".encode()
        previous = query.get("previous") == "true"
        log = self._logs.get((namespace, pod, container, previous))
        if log is None:
            which = f'container "{container}" in pod "{pod}"'
            waiting = f"{which} is waiting to start: ContainerCreating"
            return 400, (f"previous terminated {which} not found" if previous else waiting).encode()
        if "tailLines" in query:
            lines = io.BytesIO(log).readlines()
            log = b"".join(lines[max(0, len(lines) - int(query["tailLines"])) :])
        # The limit cuts off the end of the tail, even within a character.
        return 200, log[: int(query.get("limitBytes", len(log)))]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = self.server.answer(self.path)
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
