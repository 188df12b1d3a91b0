"""Reads a reactor's `ctx.state` for a command."""

import asyncio
import time

from bus.jetstream.store import opened
from bus.runtime import state


def read_state(reactor: str, prefix: str = "") -> list[state.Entry]:
    async def read() -> list[state.Entry]:
        async with opened("kubereactor state") as store:
            return state.entries(await store.state_values(reactor, state.VALUES), prefix, time.time())

    return asyncio.run(read())
