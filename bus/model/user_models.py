"""Turns the models that a handler gives to a write into plain data."""

import re
from typing import Any

import msgspec

from bus.model.errors import Reject
from bus.model.kinds import BUILT_IN

_CLIENT_CLASS = re.compile(r"(V\d+(?:(?:alpha|beta)\d+)?)(\w+)")
_GROUPS = {kind: group for group, kind in BUILT_IN}
_HIDDEN_BY_PYDANTIC = b'"**********"'


def plain(value: Any) -> Any:
    """A copy. Pydantic models, which the Kubernetes client's `V1...` are too, may be anywhere in it."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_dumped))


def plain_object(value: Any) -> Any:
    """With the apiVersion and kind that the client's own calls would supply."""
    data, named = plain(value), _CLIENT_CLASS.fullmatch(type(value).__name__)
    if _is_of_the_client(value) and named and named[2] in _GROUPS:
        api_version = f"{_GROUPS[named[2]]}/{named[1].lower()}".removeprefix("/")
        return {"apiVersion": api_version, "kind": named[2]} | data
    return data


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
