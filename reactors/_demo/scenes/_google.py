"""Stands in on loopback for Google's list of proxies, metadata server and proxies.

It follows what the stock agent sends and reads. The real service is closed, so its errors are guesses.
"""

import base64
import contextlib
import hashlib
import json
import secrets
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self
from urllib.parse import parse_qs, urlsplit

# The regions that had a proxy in May 2020, as a maintainer listed them in kubeflow/pipelines#3802.
LISTED_REGIONS = (
    *("us-central1", "us-central2", "us-west1", "us-east1", "us-east4", "northamerica-northeast1"),
    *("europe-west1", "europe-west2", "europe-west6"),
    *("asia-southeast1", "asia-northeast1", "asia-east1", "australia-southeast1"),
)
_ACCOUNT = "/computeMetadata/v1/instance/service-accounts/default"
_TUNNEL = "/tun/m/0123456789abcdef0123456789abcdef01234567"
_REGISTER = "/request-service-account-endpoint"

Reply = tuple[int, str]


@dataclass(frozen=True)
class Registration:
    region: str
    hostname: str
    backend_id: str


class Google:
    """A context manager. Change its attributes to make it misbehave."""

    def __init__(self) -> None:
        self.vm: str | None = "node-a"
        """None gives identity tokens with no VM claims, as Workload Identity does."""
        self.fresh_ids = False
        """Otherwise one VM always gets the same hostname from one proxy."""
        self.registrations: list[Registration] = []
        self.violations: list[str] = []
        self.access_token = secrets.token_urlsafe(24)
        self.identity_tokens: dict[str, str] = {}
        """The audience of each token that was given out."""

    def __enter__(self) -> Self:
        google = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, text = google.answer(self.command, self.path, self.headers, body)
                with contextlib.suppress(ConnectionError):
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(text.encode())))
                    if 300 <= status < 400:
                        self.send_header("Location", f"{google.url}/redirected")
                    self.end_headers()
                    self.wfile.write(text.encode())

            do_GET = do_HEAD = do_POST = answer  # noqa: N815

            def log_message(self, format: str, *args: object) -> None:
                """The demo's output is not the place for it."""

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def settings(self) -> dict[str, str]:
        return {
            "KUBEREACTOR_REGISTRATION_CONFIG": f"{self.url}/proxy-agent-config.json",
            "KUBEREACTOR_REGISTRATION_METADATA_URL": self.url,
        }

    def proxy_url(self, region: str) -> str:
        return f"{self.url}/{region}{_TUNNEL}"

    def answer(self, method: str, target: str, headers: Message, body: bytes) -> Reply:
        path, query = urlsplit(target).path, parse_qs(urlsplit(target).query)
        region = path.split("/")[1]
        if (method, path) == ("POST", f"/{region}{_TUNNEL}{_REGISTER}"):
            return self._register(region, headers, body)
        if "Authorization" in headers or "X-Inverting-Proxy-VM-ID" in headers:
            return self._refuse(400, f"{method} {path} carries a token")
        if (method, path) == ("HEAD", f"/{region}{_TUNNEL}"):
            return 307, ""
        if (method, path) == ("GET", "/proxy-agent-config.json"):
            urls = {name: [self.proxy_url(name)] for name in LISTED_REGIONS}
            return 200, json.dumps({"agent-docker-containers": {"latest": {"proxy-urls": urls}}})
        if method != "GET" or path not in (f"{_ACCOUNT}/token", f"{_ACCOUNT}/identity"):
            return self._refuse(404, f"{method} {path} is not part of the protocol")
        if headers["Metadata-Flavor"] != "Google":
            return self._refuse(403, f"{path} lacks Metadata-Flavor")
        if path.endswith("/token"):
            return 200, json.dumps({"access_token": self.access_token, "token_type": "Bearer"})
        if query.get("format") != ["full"] or "audience" not in query:
            return self._refuse(400, "an identity token needs format=full and an audience")
        return 200, self._identity_token(query["audience"][0])

    def _identity_token(self, audience: str) -> str:
        claims: dict[str, object] = {"aud": audience, "email": "nodes@project.example.test"}
        if self.vm:
            claims["google"] = {"compute_engine": {"instance_id": "1", "instance_name": self.vm}}
        parts = (b'{"alg":"RS256"}', json.dumps(claims).encode(), secrets.token_bytes(32))
        token = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
        self.identity_tokens[token] = audience
        return token

    def _register(self, region: str, headers: Message, body: bytes) -> Reply:
        if headers["Authorization"] != f"Bearer {self.access_token}":
            return self._refuse(401, "the access token is wrong")
        audience = self.identity_tokens.get(headers.get("X-Inverting-Proxy-VM-ID", ""))
        if audience != self.proxy_url(region) + _REGISTER or not self.vm:
            return self._refuse(401, f"the identity token names no VM, or is for {audience}")
        if body or headers["Content-Type"] != "application/x-www-form-urlencoded":
            return self._refuse(400, "the body is not an empty form")
        key = secrets.token_hex() if self.fresh_ids else hashlib.sha256(self.vm.encode()).hexdigest()
        made = Registration(region, f"{key[:16]}-dot-{region}.pipelines.example.test", key[16:48])
        self.registrations.append(made)
        return 200, json.dumps({"hostname": made.hostname, "backendID": made.backend_id})

    def _refuse(self, status: int, violation: str) -> Reply:
        self.violations.append(violation)
        return status, f"<html><body>{violation}</body></html>"
