"""Sits on loopback between a reactor and the real API server, to count its calls and to race them."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from bus.sandbox import RequestFailed


class Relay:
    """Calls go on as the administrator. It does not carry watches, so the bridge connects directly."""

    def __init__(self, stack):
        self.calls = []
        """Method, path and status of each."""
        self._stack = stack
        self._races = []

    def before(self, method, path_end, action):
        """Runs `action` once, after the reactor has sent such a call and before the server gets it."""
        self._races.append((method, path_end, action))

    def _forward(self, method, target, body):
        path = target.partition("?")[0]
        for race in list(self._races):
            if race[0] == method and path.endswith(race[1]):
                self._races.remove(race)
                race[2]()
        try:
            status, reply = 200, self._stack.api.request(method, target, body)
        except RequestFailed as error:
            status, reply = error.status, error.reply
        self.calls.append((method, path, status))
        return status, json.dumps(reply).encode()

    def __enter__(self):
        forward = self._forward

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, reply = forward(self.command, self.path, json.loads(body) if body else None)
                with contextlib.suppress(ConnectionError):
                    self.send_response(status)
                    self.send_header("Content-Type", "application/json")
                    self.send_header("Content-Length", str(len(reply)))
                    self.end_headers()
                    self.wfile.write(reply)

            do_GET = do_POST = do_PATCH = do_DELETE = answer  # noqa: N815

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {"KUBECONFIG": str(self._stack.box.kubeconfig_for(self._stack.namespace, "relayed", url))}
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
