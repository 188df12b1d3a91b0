"""Reads a reactor's `ctx.state` for a command."""

import time

from bus.cli.operations import on_the_bus
from bus.runtime import state


def read_state(reactor: str, prefix: str = "") -> list[state.Entry]:
    found = on_the_bus(lambda store: store.state_values(reactor, state.VALUES))
    return state.entries(found, prefix, time.time())
