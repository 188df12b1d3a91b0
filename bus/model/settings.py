"""The settings that every process shares, read without pydantic so that start-up stays short."""

import dataclasses
import math
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Self

import durationpy

from bus.model.errors import UserError

NAMESPACE_NAME = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"


def parse_duration(value: object) -> float:
    """Seconds from `30s`, `1h30m` or a plain number."""
    try:
        seconds = float(str(value))
    except ValueError:
        try:
            seconds = durationpy.from_str(str(value).strip()).total_seconds()
        except (durationpy.DurationError, OverflowError):
            seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError("expected a duration such as 30s, 5m or 90")
    return seconds


def period(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise ValueError("expected a duration above zero")
    return seconds


def whole_number(least: int, most: float = math.inf) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            limit = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
            raise ValueError(f"expected a whole number {limit}")
        return int(text)

    return parse


def _matching(pattern: str, expected: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"expected {expected}")
        return text

    return parse


def _namespaces(text: str) -> tuple[str, ...]:
    name = _matching(NAMESPACE_NAME, "namespace names separated by commas")
    return tuple(sorted({name(part.strip()) for part in text.split(",")}))


def _trace_url(text: str) -> str:
    return _matching(r"https?://[^\s/]\S*\{trace_id\}\S*", "an http or https URL that holds {trace_id}")(text)


def setting(default: Any, parse: Callable[[str], object]) -> Any:
    return dataclasses.field(default=default, metadata={"parse": parse})


@dataclasses.dataclass(frozen=True)
class CoreSettings:
    """Each field is `KUBEREACTOR_<FIELD>`; docs/reference/settings.md says what it means."""

    prefix: str = setting("kubereactor", _matching(r"[A-Za-z0-9-]{1,40}", "letters, digits and dashes"))
    context: str = setting("", str)
    namespaces: tuple[str, ...] = setting((), _namespaces)
    listen: str = setting("", _matching(r".*:\d{1,5}", "HOST:PORT, or :PORT for every address"))
    log_level: str = setting("info", _matching("debug|info|warning|error", "debug, info, warning or error"))
    stream_replicas: int = setting(1, whole_number(1, 5))
    lease: float = setting(6.0, period)
    api_qps: int | None = setting(None, whole_number(1))
    api_timeout: float = setting(20.0, period)
    concurrency: int = setting(32, whole_number(1))
    deadline: float = setting(60.0, period)
    retry: float = setting(1.0, period)
    parked_retry: float = setting(30.0, period)
    drain: float = setting(25.0, parse_duration)
    destructive_per_minute: int = setting(20, whole_number(0))
    destructive_per_hour: int | None = setting(None, whole_number(0, 10_000))
    watch_timeout: float = setting(60.0, period)
    resync: float = setting(3600.0, period)
    events_max_bytes: int = setting(2**30, whole_number(1))
    sweep: float = setting(60.0, period)
    tombstone_ttl: float = setting(7 * 86400.0, period)
    abandoned_after: float = setting(600.0, period)
    trace_url: str = setting("", _trace_url)

    @property
    def heartbeat(self) -> float:
        """How often a lease is renewed."""
        return self.lease / 6

    @property
    def lease_validity(self) -> float:
        """A holder gives up this long after its last renewal, which is before anyone takes over."""
        return self.lease * 2 / 3

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Self:
        values = {}
        for field in dataclasses.fields(cls):
            variable = f"KUBEREACTOR_{field.name.upper()}"
            if text := environment.get(variable, "").strip():
                try:
                    values[field.name] = field.metadata["parse"](text)
                except ValueError as error:
                    raise UserError(f"{variable}={text!r}: {error}") from None
        return cls(**values)
