import contextlib
import http.server
import json
import threading
from pathlib import Path

import pytest
import yaml

from bus.sandbox import wait_until
from tests.proxies import ApiProxy

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


class Installed:
    """A reactor file and a bridge, each with only what `kubereactor manifests` prints for it."""

    def __init__(self, rig, proxy, file, settings):
        self.rig, self.api, self.proxy, self.file, self.settings = rig, rig.api, proxy, file, settings
        printed = rig.cli("manifests", file, env=settings)
        assert printed.returncode == 0, printed.stderr
        self.objects = list(yaml.safe_load_all(printed.stdout))
        self.account = next(each for each in self.objects if each["kind"] == "ServiceAccount")["metadata"][
            "name"
        ]
        self.api.install_crd(*(each for each in self.objects if each["kind"] == "CustomResourceDefinition"))
        for each in self.objects:
            if each["kind"].endswith(("Role", "RoleBinding")):
                self.api.patch(each, each) if self.api.refresh(each) else self.api.create(each)

    def bridge(self):
        return self.rig.bridge(
            KUBECONFIG=str(self.rig.box.kubeconfig_for("kubereactor", "kubereactor-bridge"))
        )

    def replica(self, *flags, **env):
        """Its calls to the API server are noted in `proxy.calls`."""
        kubeconfig = self.rig.box.kubeconfig_for("kubereactor", self.account, self.proxy.url)
        return self.rig.spawn(
            "run", self.file, *flags, env=self.settings | env | {"KUBECONFIG": str(kubeconfig)}
        )

    def create(self, api_version, kind, name, **fields):
        metadata = {"name": name, "namespace": self.rig.namespace} | fields.pop("metadata", {})
        return self.api.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields})

    def get(self, api_version, kind, name):
        return self.api.get(api_version, kind, name, self.rig.namespace)

    def settle(self):
        """Returns the calls about objects since the last time."""
        seen = None

        def is_still():
            nonlocal seen
            is_quiet = self.rig.is_quiet()
            before, seen = (
                seen,
                is_quiet and {key: each.sequence for key, each in self.rig.messages("record").items()},
            )
            return is_quiet and seen == before

        wait_until(is_still, "the reactor to settle", 90)
        calls, self.proxy.calls = self.proxy.calls, []
        about = f"/namespaces/{self.rig.namespace}/"
        return [(method, path.partition(about)[2], status) for method, path, status in calls if about in path]


@pytest.fixture
def install(rig):
    with contextlib.ExitStack() as cleanup:
        yield lambda file, **settings: Installed(
            rig, cleanup.enter_context(ApiProxy(rig.box)), EXAMPLES / file, settings
        )


@pytest.fixture
def webhook():
    posts = []

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(204)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", posts
        server.shutdown()
