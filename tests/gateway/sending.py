"""Sends requests as a webhook's sender would."""

import contextlib
import hmac
import http.client
import json
from typing import NamedTuple

SECRET = "c0ffee-0123456789-abcdef"
BEARER = {"Authorization": f"Bearer {SECRET}"}


class Answer(NamedTuple):
    status: int
    body: dict
    headers: http.client.HTTPMessage


def signed(body, secret=SECRET):
    return {"X-Hub-Signature-256": "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()}


def post(address, hook, body=b"{}", headers=BEARER, method="POST"):
    """A dict is sent as JSON, and an iterator in chunks."""
    with contextlib.closing(http.client.HTTPConnection(*address, timeout=30)) as connection:
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method, f"/hooks/{hook}", data, headers)
        response = connection.getresponse()
        return Answer(response.status, json.loads(response.read() or "{}"), response.headers)
