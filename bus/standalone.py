"""Private. A replica, a bridge and a gateway as one process: `kubereactor run REACTOR --standalone`.

The bridge and the gateway have a thread and an event loop of their own. So while a handler blocks the
replica's loop, they go on watching and taking webhooks.
"""

import asyncio
import contextlib
import os
import threading
from collections.abc import Sequence

import uvloop

from bus.api.bound import BoundReactor
from bus.bridge import main as bridge
from bus.jetstream import address
from bus.jetstream.address import Address
from bus.model import standalone
from bus.model.errors import UserError
from bus.process import main
from bus.process.tasks import all_to_end
from bus.replica import service as replica

_USUAL_LISTEN = "127.0.0.1:8080"


def run(bound: BoundReactor, *, dry_run: bool, listen: str | None) -> None:
    """`listen` is where to take webhooks."""
    _require_first_pod()
    bound.check_settings()
    beside = [bridge.prepare(bound.core, _nats_as("bridge")).serve]
    if any(route.webhook for route in bound.declaration().routes):
        from bus.gateway import main as gateway

        beside.append(gateway.prepare(listen or _USUAL_LISTEN, _nats_as("gateway")).serve)
    elif listen:
        raise UserError(f"--listen is for webhooks, and {bound.name} has none")
    address.use(_nats_as("reactor"))

    async def serve(stopping: asyncio.Event) -> None:
        # They stop after the replica, whose last handlers may still read from the bus.
        async with _ThreadBeside(beside, stopping):
            await replica.serve(bound, dry_run, stopping, None)

    with bound.started():
        main.run(bound.name, bound.core, serve)


def _require_first_pod() -> None:
    """Each pod of the StatefulSet has a NATS of its own, so no lease could keep two apart."""
    if (pod := os.environ.get(standalone.POD_SETTING)) and not pod.endswith("-0"):
        raise UserError(
            f"{pod} would handle every object a second time: a standalone reactor has one pod. "
            "Scale it back to 1, or move to the full install"
        )


def _nats_as(user: str) -> Address:
    """Outside the generated pod, all parts sign in as the environment says."""
    is_in_pod = os.environ.get(standalone.POD_SETTING)
    return Address.from_variables(os.environ | ({"NATS_USER": user} if is_in_pod else {}))


class _ThreadBeside:
    """Runs `parts` during the block. If one fails, `stopping` is set, and the block ends in that error."""

    def __init__(self, parts: Sequence[main.Serve], stopping: asyncio.Event) -> None:
        self._parts, self._stopping = parts, stopping
        self._ours, self._theirs = asyncio.get_running_loop(), uvloop.new_event_loop()
        self._leaving, self._has_ended = asyncio.Event(), asyncio.Event()
        self._error: BaseException | None = None

    async def __aenter__(self) -> None:
        threading.Thread(target=self._run, name="bridge", daemon=True).start()

    async def __aexit__(self, *_: object) -> None:
        # Their loop is closed if they have ended already.
        with contextlib.suppress(RuntimeError):
            self._theirs.call_soon_threadsafe(self._leaving.set)
        await self._has_ended.wait()
        if self._error:
            raise self._error

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._theirs) as runner:
                runner.run(self._serve())
        except BaseException as error:
            self._error = error
        for event in (self._stopping, self._has_ended):
            self._ours.call_soon_threadsafe(event.set)

    async def _serve(self) -> None:
        await all_to_end(*(part(self._leaving) for part in self._parts))
