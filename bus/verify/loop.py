"""An event loop on which a handler's sleeps take no time, and whose order is the same in every run."""

import asyncio
import selectors
from collections.abc import Callable
from typing import Any


class _SkippingSelector(selectors.SelectSelector):
    skipped = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        # The loop always has one socket of its own. With more, a handler is waiting for something real.
        if timeout is not None and len(self.get_map()) <= 1:
            self.skipped += timeout
            return []
        ready = super().select(timeout)
        self.skipped += 0 if ready else timeout or 0
        return ready


class Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._skipping = _SkippingSelector()
        super().__init__(self._skipping)

    def time(self) -> float:
        return self._skipping.skipped

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        """At once, since the clock would skip to the handler's deadline while a thread works."""
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def cancel_tasks(self) -> None:
        if tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
