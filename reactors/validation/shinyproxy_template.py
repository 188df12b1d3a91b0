"""Predicts the pod that the operator builds from `kubernetesPodTemplateSpecPatches`."""

import contextlib
import copy
from collections.abc import Sequence
from typing import Any

from reactors._shared.shinyproxy.patches import Operation
from reactors._shared.shinyproxy.spring import CONFIG_FILE

CONFIG_VOLUME = "config-volume"
_OPERATOR_VARIABLES = ("SP_KUBE_POD_NAME", "SP_KUBE_POD_UID", "PROXY_REALM_ID", "PROXY_VERSION")
# Repeated copies of a parent into itself double it each time, so all copies share this many characters.
_COPIED = 100_000


def patched_pod(operations: Sequence[Operation]) -> Any:
    """The pod's spec, with only the parts that configure Spring. A patch can make it any value."""
    container = {
        "name": "shinyproxy",
        "env": [{"name": name, "value": ""} for name in _OPERATOR_VARIABLES],
        "volumeMounts": [{"name": CONFIG_VOLUME, "mountPath": CONFIG_FILE}],
    }
    pod = {"containers": [container], "volumes": [{"name": CONFIG_VOLUME}]}
    holder: dict[str, Any] = {"template": {"spec": pod}}
    room = _COPIED
    for operation in operations:
        # A sound operation may not fit this template, which lacks most fields.
        with contextlib.suppress(LookupError, TypeError, ValueError, RecursionError):
            if operation.source is None:
                _apply(holder, operation, copy.deepcopy(operation.value))
                continue
            parent, key = _locate(holder, operation.source)
            value = parent[key]
            if operation.op == "move":
                del parent[key]
                _apply(holder, operation, value)
            elif room > 0 and (room := room - len(str(value))) > 0:
                _apply(holder, operation, copy.deepcopy(value))
    template = holder.get("template")
    return template.get("spec") if isinstance(template, dict) else None


def _apply(holder: dict[str, Any], operation: Operation, value: Any) -> None:
    parent, key = _locate(holder, operation.path)
    if operation.op == "remove":
        del parent[key]
    elif isinstance(parent, list) and operation.op not in ("replace", "test"):
        parent.insert(key, value)
    elif operation.op != "test":
        parent[key] = value


def _locate(holder: dict[str, Any], path: Sequence[str]) -> tuple[Any, Any]:
    """The list or mapping that holds the path's last part, and that part as its key."""
    parent: Any = holder
    key: Any = "template"
    for part in path:
        if isinstance(parent, dict) and key not in parent and (part == "-" or part.isdigit()):
            parent[key] = []
        parent = parent[key]
        key = (len(parent) if part == "-" else int(part)) if isinstance(parent, list) else part
    return parent, key
