"""Finds the settings that a reactor reads while it is imported. Only those can have shaped its roles."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

from bus.api.bound import BoundReactor
from bus.api.settings import Settings, prefix_of


class SettingsReads:
    def __init__(self) -> None:
        self._attributes: set[str] = set()
        self._variables: set[str] = set()
        self._imported_before = set(sys.modules)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        environ = type(os.environ)
        variable = environ.__getitem__

        def read_attribute(settings: Settings, name: str) -> Any:
            self._attributes.add(name)
            return object.__getattribute__(settings, name)

        def read_variable(variables: Any, name: str) -> str:
            self._variables.add(name)
            return variable(variables, name)

        def items(variables: Any) -> Any:
            # Pydantic takes every variable this way, before any setting is read.
            return {name: variable(variables, name) for name in variables}.items()

        with (
            mock.patch.object(Settings, "__getattribute__", read_attribute),
            mock.patch.multiple(environ, __getitem__=read_variable, items=items),
        ):
            yield

    def variables_of(self, bound: BoundReactor) -> set[str]:
        """When in doubt, all of the reactor's own."""
        if not (model := bound.settings_model):
            return set()
        fields = {prefix_of(bound.name) + name.upper(): name for name in model.model_fields}
        read = {each for each, name in fields.items() if name in self._attributes or each in self._variables}
        # `model_dump`, a copy and a loop all go through `__dict__`.
        took_all = not self._attributes.isdisjoint({"__dict__", "model_fields_set"})
        if took_all or model.__module__ in self._imported_before or (read and _derives_fields(model)):
            return set(fields)
        return read


def _derives_fields(model: type[Settings]) -> bool:
    """Whether a validator or a default can make one field's value from another's."""
    schema = repr(model.__pydantic_core_schema__)
    sees_others = "'with-info'" in schema or "'default_factory_takes_data': True" in schema
    return sees_others or bool(model.__pydantic_decorators__.model_validators)
