"""The id under which a destructive write is planned, approved and denied (P14).

It stays the same from run to run, in a dry run too, for as long as the write does. Its reason is no part of
it, since that often holds an age.
"""

import contextlib
import functools
import inspect
import re
from pathlib import PurePath
from typing import Any, NamedTuple

import msgspec

from bus.model.keys import digest
from bus.model.stored import Write
from bus.model.text import TIME, seconds_of

_SLACK = 1.0


class WriteId(NamedTuple):
    id: str
    times: list[str]
    """Those that were taken for the present."""


def id_of(write: Write, target: Any, whose: tuple[str, ...], *, began: float, now: float) -> WriteId:
    """`target` is the object's uid, or a call's arguments. `whose` names the reactor, handler and event.

    A write that stamps the present would never be the same twice, so times within the attempt count as one.
    """
    times = []

    def timeless(match: re.Match[str]) -> str:
        if began - _SLACK <= seconds_of(match[0]) <= now + _SLACK:
            times.append(match[0])
            return "now"
        return match[0]

    parts = [whose, write.verb, write.kind, write.namespace, write.name, write.body, write.diff, target]
    text = msgspec.json.encode(parts, order="sorted").decode()
    return WriteId(digest(TIME.sub(timeless, text).encode(), 16), times)


def plain(value: Any, depth: int = 12) -> Any:
    """A call's argument as data. Of a client or the like, only its type is the same in every process."""
    if value is None or isinstance(value, bool):
        return value
    if depth and isinstance(value, dict):
        return sorted(([str(key), plain(item, depth - 1)] for key, item in value.items()), key=str)
    if depth and isinstance(value, list | tuple | set | frozenset):
        items = [plain(item, depth - 1) for item in value]
        return items if isinstance(value, list | tuple) else sorted(items, key=str)
    # Of its type, since a client can make up any method that it is asked for.
    if depth and hasattr(type(value), "model_dump"):
        return plain(value.model_dump(), depth - 1)
    if depth and isinstance(value, functools.partial):
        return plain([value.func, value.args, value.keywords], depth - 1)
    if depth and inspect.ismethod(value):
        # In `path.unlink`, it is the method's own object that goes.
        return plain(value.__self__, depth - 1)
    if depth and inspect.isfunction(value):
        # In `lambda: db.drop(name)`, the closure holds what would otherwise be arguments.
        with contextlib.suppress(ValueError):
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            return plain([value.__defaults__, value.__kwdefaults__, closure], min(depth - 1, 4))
    if isinstance(value, str | int | float | bytes | PurePath):
        return ascii(value)
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        return msgspec.json.encode(value, order="sorted").decode()
    return type(value).__qualname__


def target_of(identity: Any) -> str:
    """For denials. Times are left out, since an argument such as "older than" moves with each run."""
    if identity is None:
        return ""
    return digest(TIME.sub("", msgspec.json.encode(identity, order="sorted").decode()).encode(), 16)


def old_denial_key_of(write: Write, target: Any, whose: tuple[str, ...]) -> str:
    """The key under which ccaecf3 stored a denial of this write."""
    asker = whose if write.verb == "call" else whose[:1]
    parts = [asker, write.verb, write.kind, write.namespace, write.name, write.reason, target]
    return digest(msgspec.json.encode(parts, order="sorted"), 16)
