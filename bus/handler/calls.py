"""`ctx.call`: an effect through any client library."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from bus.handler import write_ids
from bus.handler.writer import Writer
from bus.model.errors import Reject
from bus.model.masking import MASK
from bus.model.objects import Ref
from bus.model.text import clip
from bus.telemetry import tracing

_LONGEST_NAME = 200
_DEPTH_SEARCHED = 12


async def call(
    writer: Writer,
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    reason: str | None,
    read_only: bool,
) -> Any:
    """Its arguments and result are never recorded, since nothing says which of them are secret."""
    guard = writer.guard
    if not isinstance(name, str) or not name.strip() or not callable(function):
        raise Reject(
            'ctx.call takes a name and a function, not its result: ctx.call("drop it", db.drop, name)'
        )
    if read_only and reason is not None:
        raise Reject(f"the call {name!r} cannot be both read-only and destructive")
    if _holds_mask([args, kwargs]):
        raise Reject(f"an argument of the call {name!r} holds a masked value: read it live")
    guard.scrub.saw({key: value for key, value in kwargs.items() if isinstance(value, str)})
    shown = clip(guard.scrub(name), _LONGEST_NAME)
    label = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    write = writer.describe("call", Ref("", label, None, shown), None, "", reason)
    async with writer.sending(write, reason and write_ids.plain([function, args, kwargs])):
        # Recorded first: a call that fails may still have had its effect.
        (guard.requests if read_only else guard.writes).append(write)
        if not (chosen := writer.backend.function_for(name, function, read_only=read_only)):
            return None
        with tracing.span(f"call {shown}", "client", {"code.function.name": label}):
            prepared = functools.partial(chosen, *args, **kwargs)
            result = prepared() if inspect.iscoroutinefunction(chosen) else await guard.threads.run(prepared)
            return await result if inspect.isawaitable(result) else result


def _holds_mask(value: Any, depth: int = 0) -> bool:
    if isinstance(value, dict | list | tuple) and depth < _DEPTH_SEARCHED:
        return any(
            _holds_mask(item, depth + 1) for item in (value.values() if isinstance(value, dict) else value)
        )
    return isinstance(value, str) and MASK in value
