"""Predicts the server container that the operator builds from `kubernetesPodTemplateSpecPatches`."""

import contextlib
import copy
from collections.abc import Mapping, Sequence
from typing import Any

from reactors._shared.shinyproxy.patches import Operation
from reactors._shared.shinyproxy.spring import CONFIG_FILE, server_container

_OPERATOR_VARIABLES = ("SP_KUBE_POD_NAME", "SP_KUBE_POD_UID", "PROXY_REALM_ID", "PROXY_VERSION")


def patched_container(operations: Sequence[Operation]) -> Mapping[str, Any]:
    container = {
        "name": "shinyproxy",
        "env": [{"name": name, "value": ""} for name in _OPERATOR_VARIABLES],
        "volumeMounts": [{"mountPath": CONFIG_FILE}],
    }
    holder: dict[str, Any] = {"template": {"spec": {"containers": [container]}}}
    for operation in operations:
        # This template has only the parts that configure Spring, so a sound operation may not fit it.
        with contextlib.suppress(LookupError, TypeError, ValueError, RecursionError):
            _apply(holder, operation)
    template = holder.get("template")
    return server_container(template.get("spec") if isinstance(template, dict) else None)


def _apply(holder: dict[str, Any], operation: Operation) -> None:
    value = operation.value
    if operation.source is not None:
        parent, key = _locate(holder, operation.source)
        value = parent[key]
        if operation.op == "move":
            del parent[key]
        elif len(str(value)) > 100_000:  # repeated copies of a parent into itself double it each time
            return
    parent, key = _locate(holder, operation.path)
    if operation.op == "remove":
        del parent[key]
    elif isinstance(parent, list) and operation.op not in ("replace", "test"):
        parent.insert(key, copy.deepcopy(value))
    elif operation.op != "test":
        parent[key] = copy.deepcopy(value)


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
