"""Limits the harm of handlers that block the event loop, and says where they do.

Thirty handlers that each block for a third of a second would run back to back, and outlast every lease in the
process. So after a long stretch of handler code, handlers wait a moment while leases are renewed.
"""

import asyncio
import contextlib
import inspect
import sys
import threading
import time
import traceback
import types
from collections.abc import Awaitable, Callable, Generator, Iterator
from typing import Any, TypeVar

from bus.api.reactor import Handler
from bus.process.clock import Clock
from bus.process.queueing import waiting_for_turn
from bus.telemetry.log import log

T = TypeVar("T")
_LONG_STRETCH = 0.1
_PAUSE = 0.02
_WORTH_A_WARNING = 0.25
_BETWEEN_WARNINGS = 60.0


class LoopPacer:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._stretch = 0.0
        """Time spent in handlers since the event loop last came round."""
        self._resume_at = 0.0
        self._turn = asyncio.Lock()
        self._waiting = 0
        self._step_began: float | None = None
        self._stack: tuple[float | None, list[tuple[str, int]]] = (None, [])
        """The start of a step, and the files and lines that it was seen in, innermost first."""
        self._in_use = threading.Event()
        self._quiet_until: dict[str, float] = {}

    @types.coroutine
    def run(
        self, call: Awaitable[T], handler: Handler | None, stop: Callable[[], bool]
    ) -> Generator[Any, None, T]:
        """Awaits an attempt of this handler. A step is what it does between two waits.

        Before each step, `stop` may cancel the task, and then returns True. A process that stood still thus
        learns that its lease is gone before the handler takes one more step.
        """
        steps = call.__await__()
        thrown: BaseException | None = None
        while True:
            try:
                if not thrown and (self._waiting or self._clock.monotonic() < self._resume_at):
                    yield from self._wait_for_turn().__await__()
                if not thrown and stop():
                    yield
            except asyncio.CancelledError as error:
                thrown = error
            if not self._in_use.is_set():
                self._in_use.set()
            self._step_began = began = self._clock.monotonic()
            try:
                awaited = steps.throw(thrown) if thrown else steps.send(None)
            except StopIteration as returned:
                result: T = returned.value
                return result
            finally:
                self._step_began = None
                self._account(began, handler)
            try:
                thrown = None
                yield awaited
            except BaseException as error:
                thrown = error

    async def _wait_for_turn(self) -> None:
        self._waiting += 1
        try:
            with waiting_for_turn():
                async with self._turn:
                    while (remaining := self._resume_at - self._clock.monotonic()) > 0:  # noqa: ASYNC110
                        await asyncio.sleep(remaining)
        finally:
            self._waiting -= 1

    def _account(self, began: float, handler: Handler | None) -> None:
        now = self._clock.monotonic()
        if now > began and not self._stretch:
            asyncio.get_running_loop().call_soon(self._end_stretch)
        self._stretch += now - began
        if self._stretch > _LONG_STRETCH:
            self._resume_at = now + _PAUSE
        if now - began > _WORTH_A_WARNING:
            stack = self._stack[1] if self._stack[0] == began else []
            # By line, since the sample of a step can come late, and then names the wrong one or none.
            if now >= self._quiet_until.get(line := _line_of(handler, stack), now):
                self._quiet_until[line] = now + _BETWEEN_WARNINGS
                log.warning(
                    "a handler blocked the event loop: await instead, or use ctx.call",
                    handler=getattr(handler, "__name__", "handler"),
                    seconds=round(now - began, 2),
                    line=line,
                    inside=next((f"{path}:{number}" for path, number in stack), ""),
                )

    def _end_stretch(self) -> None:
        self._stretch = 0

    @contextlib.contextmanager
    def finding_lines(self) -> Iterator[None]:
        """Runs the thread that looks at the stack of a long step. It sleeps while no handler runs."""
        ended, watched = threading.Event(), threading.get_ident()

        def watch() -> None:
            while self._in_use.wait() and not ended.is_set():
                time.sleep(_WORTH_A_WARNING / 4)
                self._in_use.clear()
                while (began := self._step_began) is not None:
                    if self._clock.monotonic() - began > _WORTH_A_WARNING / 2 and self._stack[0] != began:
                        frames = traceback.walk_stack(sys._current_frames()[watched])
                        self._stack = (began, [(frame.f_code.co_filename, line) for frame, line in frames])
                    time.sleep(_WORTH_A_WARNING / 4)

        threading.Thread(target=watch, name="blocking handlers", daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            self._in_use.set()


def _line_of(handler: Handler | None, stack: list[tuple[str, int]]) -> str:
    """The innermost one in the handler's own file, or else just that file."""
    code = getattr(handler and inspect.unwrap(handler), "__code__", None)
    file = code.co_filename if code else ""
    return next((f"{path}:{line}" for path, line in stack if path == file), file)
