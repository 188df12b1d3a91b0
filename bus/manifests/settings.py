"""The settings that go into a Deployment. They shaped its roles, so the pod needs the same."""

import dataclasses
import json
import os
from typing import Any

import pydantic
from pydantic.fields import FieldInfo

from bus.api.bound import BoundReactor
from bus.api.settings import prefix_of
from bus.model.settings import CoreSettings


def core_settings(model: type[CoreSettings] = CoreSettings) -> dict[str, str]:
    # A pod has a port and folders of its own, and no kubeconfig to choose a context from.
    local = ("listen", "context", "gateway_secrets")
    names = (field.name for field in dataclasses.fields(model) if field.name not in local)
    variables = (f"KUBEREACTOR_{name.upper()}" for name in names)
    return {variable: os.environ[variable] for variable in variables if os.environ.get(variable)}


def own_fields(bound: BoundReactor) -> dict[str, FieldInfo]:
    """By variable."""
    fields = bound.settings_model.model_fields if bound.settings_model else {}
    return {prefix_of(bound.name) + name.upper(): field for name, field in fields.items()}


def own_settings(bound: BoundReactor) -> tuple[dict[str, str], list[str]]:
    """The values that may be printed, and the variables that the pod must get in another way."""
    shown, withheld = {}, []
    for variable, field in own_fields(bound).items():
        value = os.environ.get(variable)
        if value and not may_be_secret(field.annotation):
            shown[variable] = value
        elif value or field.is_required():
            withheld.append(variable)
    return shown, withheld


def may_be_secret(annotation: Any) -> bool:
    """The schema marks a secret however deep it lies in lists and models."""
    try:
        return '"writeOnly": true' in json.dumps(pydantic.TypeAdapter(annotation).json_schema())
    except pydantic.PydanticUserError:
        return True
