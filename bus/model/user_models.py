"""Turns the models that a handler gives to a write into plain data."""

import re
from typing import Any

import msgspec

from bus.model.errors import Reject
from bus.model.kinds import BUILT_IN
from bus.model.objects import Object

_CLIENT_CLASS = re.compile(r"(?P<group>Core|Events)?(?P<version>V\d+((alpha|beta)\d+)?)(?P<kind>\w+)")
_NAMED_GROUPS = {"Core": "", "Events": "events.k8s.io"}
_GROUPS = {kind: group for group, kind in BUILT_IN}
_HIDDEN_BY_PYDANTIC = b'"**********"'


def plain(value: Any) -> Object:
    """A copy. Pydantic models, which the Kubernetes client's `V1...` are too, may be anywhere in it."""
    if not isinstance(data := _as_data(value), dict):
        raise Reject(f"a patch is a dict or a model, not {type(value).__name__}")
    return data


def plain_object(value: Any) -> Any:
    """With the apiVersion and kind that the client's own calls would supply."""
    classes = type(value).__mro__ if _is_of_the_client(value) else ()
    for named in filter(None, (_CLIENT_CLASS.fullmatch(each.__name__) for each in classes)):
        if (group := _NAMED_GROUPS.get(named["group"], _GROUPS.get(named["kind"]))) is not None:
            api_version = f"{group}/{named['version'].lower()}".removeprefix("/")
            return {"apiVersion": api_version, "kind": named["kind"]} | plain(value)
    return _as_data(value)


def _as_data(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_dumped))


def _is_of_the_client(value: Any) -> bool:
    return hasattr(type(value), "attribute_map")


def _dumped(model: Any) -> Any:
    """A None counts only if it was given, since in a patch it removes the field. The client sends none."""
    if _is_of_the_client(model):
        fields = ((key, getattr(model, name)) for name, key in model.attribute_map.items())
        return {key: value for key, value in fields if value is not None}
    if not hasattr(type(model), "model_dump"):
        raise Reject(f"a write takes JSON data and pydantic models, not {type(model).__name__}")
    given = model.model_dump(mode="json", by_alias=True, exclude_unset=True)
    data = _with_nulls(model.model_dump(mode="json", by_alias=True, exclude_none=True), given)
    if _HIDDEN_BY_PYDANTIC in msgspec.json.encode(data):
        raise Reject(f"{type(model).__name__} would write a SecretStr as stars: use get_secret_value()")
    return data


def _with_nulls(data: Any, given: Any) -> Any:
    if not isinstance(data, dict) or not isinstance(given, dict):
        return data
    nulls = {key: None for key, value in given.items() if value is None}
    return nulls | {key: _with_nulls(value, given.get(key)) for key, value in data.items()}
