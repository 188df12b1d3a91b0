"""Reads a reactor's `ctx.state`."""

import time

from bus.handler import state
from bus.store.streams import Store


async def entries(store: Store, reactor: str, prefix: str = "") -> list[state.Entry]:
    return state.entries(await store.state.load_all(reactor, state.VALUES), prefix, time.time())
