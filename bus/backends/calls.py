"""Runs the function of a `ctx.call`, or a stub in its place."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from bus.model.commands import ExecResult, result_of
from bus.model.effects import Call, Exec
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


async def run_exec_stub(command: Exec, stub: Function) -> ExecResult:
    """It gets the pod's name, the command and stdin. It may answer with just stdout, or with a dict."""
    answer = stub(command.subject.name, list(command.command), command.stdin.decode(errors="replace"))
    answer = await answer if inspect.isawaitable(answer) else answer
    if not isinstance(answer, ExecResult):
        answer = ExecResult(**answer) if isinstance(answer, dict) else ExecResult(stdout=answer or "")
    return result_of(answer.code, answer.stdout.encode(), answer.stderr.encode(), command.max_bytes)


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
