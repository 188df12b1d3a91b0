"""Keeps events that may have killed a process apart (P4)."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

_SUSPECTS_AT_ONCE = 8


class Slots:
    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._slots = asyncio.Semaphore(concurrency)
        self._suspects = asyncio.Semaphore(_SUSPECTS_AT_ONCE)
        self._emptying = asyncio.Lock()

    def slot(self, deaths: int) -> contextlib.AbstractAsyncContextManager[None]:
        """After one death an event runs with few like it; after two, alone."""
        return self._slots if not deaths else self._among_suspects() if deaths == 1 else self._alone()

    @contextlib.asynccontextmanager
    async def _among_suspects(self) -> AsyncIterator[None]:
        async with self._suspects, self._slots:
            yield

    @contextlib.asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        async with self._emptying, contextlib.AsyncExitStack() as every_slot:
            for _ in range(self._concurrency):
                await every_slot.enter_async_context(self._slots)
            yield
