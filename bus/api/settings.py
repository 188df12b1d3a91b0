"""A reactor's own settings."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

import pydantic
import pydantic_core
import pydantic_settings

from bus.model.errors import UserError
from bus.model.settings import parse_duration

Duration = Annotated[float, pydantic.BeforeValidator(parse_duration)]
"""Seconds, written as `30s`, `5m` or a plain number."""


class Settings(pydantic_settings.BaseSettings):
    """Each field is read from `KUBEREACTOR_<REACTOR>_<FIELD>`."""

    model_config = pydantic_settings.SettingsConfigDict(env_ignore_empty=True, frozen=True)


S = TypeVar("S", bound=Settings)


def prefix_of(reactor: str) -> str:
    return f"KUBEREACTOR_{reactor.upper().replace('-', '_')}_"


def read(model: type[S], reactor: str, overrides: Mapping[str, Any]) -> S:
    prefix = prefix_of(reactor)
    try:
        return model(**{"_env_prefix": prefix, **overrides})
    except pydantic.ValidationError as error:
        # Values are left out, since they may be secret.
        causes = (
            f"{prefix}{str(problem['loc'][0]).upper() if problem['loc'] else '*'}: "
            + problem["msg"].removeprefix("Value error, ")
            for problem in error.errors()
        )
        raise UserError("; ".join(causes)) from None
    except pydantic_settings.SettingsError as error:
        raise UserError(f"{prefix}*: {error}; lists and mappings are written as JSON") from None


def chosen_in(value: object) -> Any:
    """The settings that are not at their defaults, as data that is the same in every process.

    It holds the values of secrets too. Fields with `exclude=True` are left out.
    """
    if isinstance(value, pydantic.BaseModel):
        return {
            name: chosen_in(getattr(value, name))
            for name, field in type(value).model_fields.items()
            if name in value.model_fields_set and not field.exclude and getattr(value, name) != field.default
        }
    if isinstance(value, Mapping):
        return {str(key): chosen_in(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = [chosen_in(item) for item in value]
        return items if isinstance(value, list | tuple) else sorted(items, key=str)
    if hasattr(value, "get_secret_value"):
        return chosen_in(value.get_secret_value())
    return pydantic_core.to_jsonable_python(
        value, bytes_mode="hex", inf_nan_mode="strings", fallback=lambda other: type(other).__qualname__
    )


def secrets_in(value: object) -> Iterator[str]:
    if isinstance(value, pydantic.SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, pydantic.BaseModel | Mapping):
        yield from secrets_in(list(dict(value).values()))
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from secrets_in(item)
