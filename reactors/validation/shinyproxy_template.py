"""Predicts the pod that the operator builds from `kubernetesPodTemplateSpecPatches`."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any

from reactors._shared.shinyproxy.patches import Operation
from reactors._shared.shinyproxy.spring import CONFIG_FILE
from reactors.validation.place import Place
from reactors.validation.typecheck import pod_tables

CONFIG_VOLUME = "config-volume"
_OPERATOR_VARIABLES = ("SP_KUBE_POD_NAME", "SP_KUBE_POD_UID", "PROXY_REALM_ID", "PROXY_VERSION")
# Repeated copies of a parent into itself double it each time, so all copies share this many characters.
_COPIED = 100_000


def patched_template(operations: Sequence[Operation]) -> Any:
    """It has only those of the operator's parts that configure Spring. A patch can make it anything."""
    container = {
        "name": "shinyproxy",
        "env": [{"name": name, "value": ""} for name in _OPERATOR_VARIABLES],
        "volumeMounts": [{"name": CONFIG_VOLUME, "mountPath": CONFIG_FILE}],
    }
    pod = {"containers": [container], "volumes": [{"name": CONFIG_VOLUME}]}
    holder: dict[str, Any] = {"template": {"metadata": {"labels": {}, "annotations": {}}, "spec": pod}}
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
    return holder.get("template")


def misshapen(place: Place, type_: str = "PodTemplateSpec") -> Iterator[tuple[str, str]]:
    """The path of each part that the operator cannot read, and what belongs there.

    Only the shape counts, since the operator converts between numbers, booleans and text.
    """
    tables = pod_tables()
    if not place or type_ in ("any", "quantity"):
        return
    if type_.startswith("[]"):
        if not isinstance(place.value, list):
            yield place.path, "a list"
        for item in place:
            yield from misshapen(item, type_[2:])
    elif not type_.startswith("{}") and type_ not in tables:
        if isinstance(place.value, dict | list):
            yield place.path, "a single value"
    elif not isinstance(place.value, dict):
        yield place.path, "a mapping"
    elif type_.startswith("{}"):
        for entry in place.entries().values():
            yield from misshapen(entry, type_[2:])
    else:
        for field, its_type in tables[type_].items():
            yield from misshapen(place[field], its_type.removesuffix("!"))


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
