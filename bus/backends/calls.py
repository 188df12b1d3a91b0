"""Runs the function of a `ctx.call`, or a stub in its place."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from bus.model.effects import Call
from bus.process import threads
from bus.telemetry import tracing

Function = Callable[..., Any]


async def run_call(call: Call, function: Function) -> Any:
    """A function that is not async gets a thread, for whose end the attempt waits."""
    with tracing.span(f"call {call.shown_name}", "client", {"code.function.name": call.subject.kind}):
        prepared = functools.partial(function, *call.args, **call.kwargs)
        if inspect.iscoroutinefunction(function):
            return await prepared()
        result = await (threads.current.get() or threads.Threads()).run(prepared)
        return await result if inspect.isawaitable(result) else result


def wrong_arguments(call: Call) -> str:
    """For a call that is not made: why its function would refuse these arguments, if it would."""
    try:
        # A decorator may supply arguments itself, so only what is really called counts.
        signature = inspect.signature(call.function, follow_wrapped=False)
    except (TypeError, ValueError):
        # Some functions that are written in C have none.
        return ""
    try:
        signature.bind(*call.args, **call.kwargs)
    except TypeError as error:
        return f"the call {call.shown_name!r} does not fit {call.subject.kind}(): {error}"
    return ""
