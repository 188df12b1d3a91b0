"""Checks of the arguments of declarations. Each raises UserError, without the reactor's name."""

import inspect
import math
import re
import time
from collections.abc import Iterable

from bus.model import fields, kinds, selectors, ticks
from bus.model.declarations import Schedule, Watch
from bus.model.errors import UserError

_FINALIZER = re.compile(
    r"(?=[^/]{,253}/)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+/[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?",
    re.ASCII,
)
_PATH = re.compile(r"[^.\s\[\]*$]+(\.[^.\s\[\]*]+)*")


def require_selectors(labels: str, field_selector: str, annotations: str) -> None:
    for argument, selector, parse in (
        ("labels", labels, selectors.parse_labels),
        ("annotations", annotations, selectors.parse_labels),
        ("fields", field_selector, selectors.parse_fields),
    ):
        if not isinstance(selector, str):
            raise UserError(f'{argument} is a selector in text, such as "a=b,c"')
        try:
            parse(selector)
        except ValueError as error:
            raise UserError(f"in {argument}, {error}") from error


def listed(argument: str, given: Iterable[str]) -> tuple[str, ...]:
    if isinstance(given, str):
        raise UserError(f"{argument} is a list of fields; write {argument}=[{given!r}]")
    return tuple(sorted(set(given)))


def paths(argument: str, given: Iterable[str]) -> tuple[str, ...]:
    for path in (found := listed(argument, given)):
        if not isinstance(path, str) or not _PATH.fullmatch(path):
            raise UserError(
                f'in {argument}, {path!r} is not a field such as "spec.containers.image": '
                "a path goes through every item of a list by itself"
            )
    return found


def is_on_the_bus(watch: Watch, path: str) -> bool:
    """Whether the watch's events hold at least a part of this field."""
    if path.partition(".")[0] == "metadata":
        return not fields.covers("metadata.managedFields", path)
    if watch.metadata_only:
        return False
    return watch.only is None or any(
        fields.covers(each, path) or fields.covers(path, each) for each in watch.only
    )


def require_on_the_bus(argument: str, watch: Watch, wanted: Iterable[str]) -> None:
    for path in wanted:
        if not is_on_the_bus(watch, path):
            whose = {"Secret": "a Secret", kinds.ANY: 'the kind "*"'}.get(watch.kind)
            why = f"of {whose} only metadata does" if whose else "add it to only="
            raise UserError(f"{argument} names {path}, which does not go on the bus: {why}")


def seconds(argument: str, given: float | None) -> float | None:
    if given is not None and not (type(given) in (int, float) and 0 < given < math.inf):
        raise UserError(f"{argument} is a number of seconds above zero, not {given!r}")
    return given


def schedule(cron: str, zone: str, catch_up: float) -> Schedule:
    if not isinstance(cron, str) or not isinstance(zone, str):
        raise UserError(
            'a schedule and its zone are text, as in on_schedule("0 20 * * *", zone="Europe/Berlin")'
        )
    if type(catch_up) not in (int, float) or not 1 <= catch_up < math.inf:
        raise UserError(f"catch_up is a number of seconds, at least 1, not {catch_up!r}")
    checked = Schedule(" ".join(cron.split()), zone, float(catch_up))
    try:
        ticks.first_after(checked, time.time())
    except ValueError as error:
        raise UserError(str(error)) from error
    return checked


def require_finalizer_name(name: str) -> None:
    if not isinstance(name, str) or not _FINALIZER.fullmatch(name):
        raise UserError(f'{name!r} cannot name a finalizer: use your domain and a word, as in "acme.dev/dns"')


def require_verbs(method: str, verbs: tuple[str, ...], known: tuple[str, ...]) -> None:
    if not verbs or not all(verb in known for verb in verbs):
        raise UserError(f"{method}() takes one or more of {', '.join(known)}, not {list(verbs)}")


def name_of_handler(handler: object) -> str:
    name = getattr(handler, "__name__", "handler")
    if not inspect.iscoroutinefunction(handler):
        raise UserError(
            f"handler {name} must be declared with `async def`. "
            'For code that blocks, use `await ctx.call("what it does", function, ...)`'
        )
    try:
        inspect.signature(handler).bind(None, None)
    except TypeError as error:
        raise UserError(f"handler {name} must take (event, ctx)") from error
    return name
