"""Lets callers that want the same thing at the same time share one piece of work."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from bus.process.tasks import end_all

T = TypeVar("T")


class Shared(Generic[T]):
    """Callers get the same result or error. One that is cancelled does not cancel the work of the others."""

    def __init__(self) -> None:
        self._running: dict[str, asyncio.Task[T]] = {}

    async def run(self, key: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        task = self._running.get(key)
        if not task or task.done():
            task = self._running[key] = asyncio.create_task(work())
            # Marks the error as seen, in case every caller has left by then.
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(task)

    async def cancel(self) -> None:
        await end_all(list(self._running.values()))
