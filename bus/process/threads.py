"""Threads that an attempt starts. Nothing can stop one, so the attempt keeps its lease until it ends (P3)."""

import asyncio
import concurrent.futures
import contextvars
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Threads:
    def __init__(self) -> None:
        self._of_calls: set[concurrent.futures.Future[Any]] = set()
        self._of_executor: set[concurrent.futures.Future[Any]] = set()

    async def run(self, function: Callable[[], T]) -> T:
        """In a thread of its own, so that a slow call delays no other, nor the end of the process."""
        future = concurrent.futures.Future[T]()
        future.set_running_or_notify_cancel()

        def work() -> None:
            try:
                future.set_result(function())
            except StopIteration as error:
                # asyncio cannot pass this one on, and would wait for ever.
                future.set_exception(RuntimeError(f"the function raised {error!r}"))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
        _keep_until_done(future, self._of_calls)
        _keep_until_done(future, _all_calls)
        return await asyncio.wrap_future(future)

    def note(self, future: concurrent.futures.Future[Any]) -> None:
        _keep_until_done(future, self._of_executor)

    def running(self, *, also_in_executor: bool) -> list[concurrent.futures.Future[Any]]:
        found = self._of_calls | self._of_executor if also_in_executor else self._of_calls.copy()
        return [each for each in found if not each.done()]


async def wait_for(running: list[concurrent.futures.Future[Any]]) -> None:
    await asyncio.gather(*map(asyncio.wrap_future, running), return_exceptions=True)


def _keep_until_done(
    future: concurrent.futures.Future[Any], kept: set[concurrent.futures.Future[Any]]
) -> None:
    kept.add(future)
    future.add_done_callback(kept.discard)


current: contextvars.ContextVar[Threads | None] = contextvars.ContextVar("threads", default=None)
_all_calls: set[concurrent.futures.Future[Any]] = set()


def any_call_runs() -> bool:
    return bool(_all_calls)


class NotingExecutor(concurrent.futures.ThreadPoolExecutor):
    """As the loop's default, it tells an attempt of the threads that `asyncio.to_thread` starts for it."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> concurrent.futures.Future[T]:
        future = super().submit(fn, *args, **kwargs)
        if threads := current.get():
            threads.note(future)
        return future
