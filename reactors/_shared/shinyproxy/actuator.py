"""What keeps a ShinyProxy server from answering at http://<pod>:9090/actuator/recyclable."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from reactors._shared.shinyproxy.spring import Setting, SpringConfig, UndecidableError

PORT = 9090
PATH = "/actuator/recyclable"

_EXPOSURE = "management.endpoints.web.exposure"
_ENDPOINT_ID = re.compile(r"\*|[a-z][a-zA-Z0-9.-]*")


@dataclass(frozen=True)
class Obstacle:
    origin: str
    problem: str
    """What is wrong and how to mend it. It never quotes the value."""
    effect: Literal["not-found", "unreachable", "no-start", "undecidable"] = "not-found"
    since_3_2: bool = False
    """Servers before ShinyProxy 3.2 ignore the setting."""


def obstacles(config: SpringConfig) -> list[Obstacle]:
    """Each rule stands alone, so a setting that cannot be decided hides no other mistake."""
    rules: list[Callable[[SpringConfig], Iterator[Obstacle]]]
    rules = [_include, _exclude, _enabled, _permitted, _path, _port, _address, _tls]
    found: list[Obstacle] = []
    for rule in rules:
        try:
            found.extend(rule(config))
        except UndecidableError as error:
            found.append(Obstacle(error.origin, f"{error.why}, so {PATH} may be out of reach", "undecidable"))
    return found


def health_hidden_by(config: SpringConfig) -> Setting | None:
    if _names(config, "exclude", "health"):
        return config.get(f"{_EXPOSURE}.exclude")
    # An empty list falls back to Spring's default, which has health.
    if config.items(f"{_EXPOSURE}.include") and not _names(config, "include", "health"):
        return config.get(f"{_EXPOSURE}.include")
    return None


def list_origin(setting: Setting) -> str:
    return re.sub(r"\[\d+\]$", "", setting.origin)


def _names(config: SpringConfig, which: str, endpoint: str) -> bool:
    return any(
        re.sub(r"[-.]", "", item.lower()) in ("*", endpoint) for item in config.items(f"{_EXPOSURE}.{which}")
    )


def _bad_ids(config: SpringConfig, which: str, origin: str) -> Iterator[Obstacle]:
    for number, item in enumerate(config.items(f"{_EXPOSURE}.{which}"), 1):
        if not _ENDPOINT_ID.fullmatch(item):
            rule = "an id starts with a lower-case letter and holds only letters, digits, - and ."
            yield Obstacle(origin, f"item {number} is neither * nor an endpoint id ({rule})", "no-start")


def _include(config: SpringConfig) -> Iterator[Obstacle]:
    if setting := config.get(f"{_EXPOSURE}.include"):
        yield from _bad_ids(config, "include", list_origin(setting))
        if not _names(config, "include", "recyclable"):
            yield Obstacle(list_origin(setting), f"hides {PATH}: add recyclable to the list")


def _exclude(config: SpringConfig) -> Iterator[Obstacle]:
    if setting := config.get(f"{_EXPOSURE}.exclude"):
        yield from _bad_ids(config, "exclude", list_origin(setting))
        if _names(config, "exclude", "recyclable"):
            yield Obstacle(list_origin(setting), f"hides {PATH}: exclude neither recyclable nor *")


def _enabled(config: SpringConfig) -> Iterator[Obstacle]:
    # The endpoint's own settings come first, and the first that is set decides.
    for key in ("endpoint.recyclable.access", "endpoint.recyclable.enabled"):
        if setting := config.get(f"management.{key}"):
            yield from _switched_off(setting, since_3_2=key.endswith("access"))
            return
    for key in ("endpoints.access.default", "endpoints.enabled-by-default"):
        if setting := config.get(f"management.{key}"):
            yield from _switched_off(setting, since_3_2=True)
            return


def _permitted(config: SpringConfig) -> Iterator[Obstacle]:
    if setting := config.get("management.endpoints.access.max-permitted"):
        yield from _switched_off(setting, since_3_2=True)


def _switched_off(setting: Setting, *, since_3_2: bool) -> Iterator[Obstacle]:
    if setting.text.lower() == "none" if ".access" in setting.name else not setting.flag:
        yield Obstacle(setting.origin, f"turns {PATH} off: remove the setting", since_3_2=since_3_2)


def _path(config: SpringConfig) -> Iterator[Obstacle]:
    defaults = {
        "management.server.base-path": "",
        "management.endpoints.web.base-path": "actuator",
        "management.endpoints.web.path-mapping.recyclable": "recyclable",
    }
    parts = {key: config.text(key, default).strip("/") for key, default in defaults.items()}
    if "/" + "/".join(filter(None, parts.values())) == PATH:
        return
    for key, default in defaults.items():
        if parts[key] != default and (setting := config.get(key)):
            yield Obstacle(setting.origin, f"moves the endpoint away from {PATH}: remove the setting")


def _port(config: SpringConfig) -> Iterator[Obstacle]:
    if (setting := config.get("management.server.port")) and setting.text != str(PORT):
        yield Obstacle(setting.origin, f"must be {PORT}, where the operator asks for {PATH}", "unreachable")


def _address(config: SpringConfig) -> Iterator[Obstacle]:
    setting = config.get("management.server.address")
    if setting and setting.text not in ("", "0.0.0.0", "::", "[::]"):
        yield Obstacle(
            setting.origin, f"keeps {PATH} off the pod's address: remove the setting", "unreachable"
        )


def _tls(config: SpringConfig) -> Iterator[Obstacle]:
    # The management server takes the main server's TLS unless it has settings of its own.
    for key in ("management.server.ssl", "server.ssl"):
        if settings := config.under(key):
            if config.flag(f"{key}.enabled", default=True):
                problem = f"puts {PATH} behind TLS: set management.server.ssl.enabled to false"
                yield Obstacle((config.get(f"{key}.enabled") or settings[0]).origin, problem, "unreachable")
            return
