"""Puts many custom objects straight into etcd, far faster than the API server creates them."""

import base64
import contextlib
import http.client
import itertools
import json
import uuid
from collections.abc import Iterable

from bus.model.declarations import group_of, plural_of
from bus.model.objects import Object
from bus.sandbox import Sandbox, wait_until

_PUTS_PER_TRANSACTION = 128


def load(box: Sandbox, objects: Iterable[Object]) -> None:
    """Returns once the API server serves them. They must be of one kind, in its storage version."""
    remaining, last = iter(objects), None
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", box.etcd.port)) as etcd:
        while batch := list(itertools.islice(remaining, _PUTS_PER_TRANSACTION)):
            etcd.request("POST", "/v3/kv/txn", json.dumps({"success": [_put(obj) for obj in batch]}))
            if not json.load(reply := etcd.getresponse()).get("succeeded"):
                raise RuntimeError(f"etcd answered {reply.status}")
            last = batch[-1]
    if last:
        metadata = last["metadata"]
        path = box.api.path(last["apiVersion"], last["kind"], namespace=metadata["namespace"])
        # Version 0 is answered from the watch cache, which is what has to catch up.
        cached = f"{path}?resourceVersion=0&fieldSelector=metadata.name={metadata['name']}"
        wait_until(lambda: box.api.request("GET", cached)["items"], "the API server to load the objects", 300)


def unload(box: Sandbox, example: Object) -> None:
    """Removes every object of this one's kind and namespace."""
    folder = _folder_of(example)
    # "0" is the character after "/".
    keys = {"key": _base64(f"{folder}/"), "range_end": _base64(f"{folder}0")}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", box.etcd.port)) as etcd:
        etcd.request("POST", "/v3/kv/deleterange", json.dumps(keys))
        etcd.getresponse().read()


def _folder_of(obj: Object) -> str:
    return f"/registry/{group_of(obj['apiVersion'])}/{plural_of(obj['kind'])}/{obj['metadata']['namespace']}"


def _put(obj: Object) -> Object:
    metadata = {"uid": str(uuid.uuid4()), "generation": 1, "creationTimestamp": "2025-01-01T00:00:00Z"}
    metadata |= obj["metadata"]
    key, value = f"{_folder_of(obj)}/{metadata['name']}", json.dumps(obj | {"metadata": metadata})
    return {"requestPut": {"key": _base64(key), "value": _base64(value)}}


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
