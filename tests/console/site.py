"""A running console, a bare HTTP client for it, and the objects that its tests make."""

import http.client
import json
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from bus.sandbox import wait_until
from tests.console.cast import ROLE

CAST = Path(__file__).with_name("cast.py")
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


class Client:
    def __init__(self, output):
        """Opens the link, once `output()` has it."""
        self.link = wait_until(lambda: re.search(r"console is at (\S+)\n", output()), "the link", 90)[1]
        self.address = urlsplit(self.link).netloc
        self.origin = f"http://{self.address}"
        self.cookie = self.root = ""
        signed_in = self.get(self.link.removeprefix(self.origin)).headers
        self.cookie, self.root = signed_in["Set-Cookie"].partition(";")[0], signed_in["Location"].rstrip("/")

    def below_root(self, path):
        return path if path.startswith((self.root, "/static/console.", "/static/icon.")) else self.root + path

    def request(self, method, path, body=None, *, as_written=False, **headers):
        """A header that is None is left out."""
        path = path if as_written else self.below_root(path)
        headers = {name: value for name, value in ({"Cookie": self.cookie} | headers).items() if value}
        connection = http.client.HTTPConnection(self.address, timeout=30)
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def get(self, path, **headers):
        return self.request("GET", path, **headers)

    def showing(self, path, text):
        """Waits until the page has this text."""
        return wait_until(lambda: text in (page := self.get(path)).text and page, f"{text!r} on {path}", 60)

    def form_token(self, path):
        return re.search(r'name="form_token" value="(.*?)"', self.showing(path, "form_token").text)[1]

    def post(self, path, token, **headers):
        usual = {"Origin": self.origin, "Content-Type": "application/x-www-form-urlencoded"}
        return self.request("POST", path, urlencode({"form_token": token}), **usual | headers)


class Console(Client):
    def __init__(self, stack, *args, env=None):
        self.process = stack.spawn("console", "--listen", "127.0.0.1:0", *args, env=env)
        super().__init__(self.process.output)


def add_role(stack, name, part, **annotations):
    metadata = {"name": name, "namespace": stack.namespace, "labels": {"part": part}}
    role = {"apiVersion": ROLE[0], "kind": ROLE[1], "metadata": metadata | {"annotations": annotations}}
    return stack.api.create(role)


def set_signal(stack, **data):
    metadata = {"name": "signal", "namespace": stack.namespace}
    signal = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    if not stack.api.refresh(signal):
        stack.api.create(signal | {"data": {"value": "first", "mended": ""}})
    stack.api.patch(signal, {"data": data})


def listed(stack, *args):
    done = stack.cli(*args, "-o", "json")
    assert done.stdout, done.stderr
    return json.loads(done.stdout)
