"""A reactor's start-up and shutdown hook."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from bus.api.reactor import Hook
from bus.model.errors import UserError
from bus.process import threads
from bus.telemetry.log import log

_TIME_TO_CLOSE = 3.0


class Lifespan:
    def __init__(self, hook: Hook | None, resources: Any = None) -> None:
        self._hook, self.resources = hook, resources

    @contextlib.asynccontextmanager
    async def running(self, scrub: Callable[[str], str]) -> AsyncIterator[None]:
        """Raises UserError if the hook fails before its yield. What follows that runs however we end."""
        if not self._hook:
            yield
            return
        manager = contextlib.asynccontextmanager(self._hook)()
        try:
            self.resources = await manager.__aenter__()
        except Exception as error:
            # The cause is left out, since it may quote a password.
            raise UserError(scrub(f"the lifespan failed: {type(error).__name__}: {error}")) from None
        try:
            yield
        finally:
            if threads.any_call_runs():
                # The leases are no longer renewed, so the threads must end with the process, and now.
                log.warning("a call is still running, so the rest of the lifespan is skipped")
            else:
                try:
                    async with asyncio.timeout(_TIME_TO_CLOSE):
                        await manager.__aexit__(None, None, None)
                except Exception as error:
                    log.error(
                        "the end of the lifespan failed", cause=scrub(f"{type(error).__name__}: {error}")
                    )
