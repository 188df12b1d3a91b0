"""The console as a process."""

import asyncio
import contextlib
import dataclasses
import os
import re
import socket
from collections.abc import Callable

from aiohttp import web

from bus.admin.lookup import refuse_another_clusters_bus
from bus.console.bus_view import BusView
from bus.console.guard import AccessGuard
from bus.console.server import ConsoleServer
from bus.jetstream.connection import Connection
from bus.model.errors import UserError
from bus.model.settings import CoreSettings
from bus.process import main
from bus.process.tasks import first_to_end
from bus.store.streams import Store

_LOOPBACK, _USUAL_PORT = "127.0.0.1", 8484
_EVERY_ADDRESS = ("", "0.0.0.0", "::")


def run(listen: str | None, *, read_only: bool, announce: Callable[[str], None]) -> None:
    """`announce` is given the link, once it works."""
    settings = CoreSettings.from_environment()
    if not os.environ.get("KUBEREACTOR_LOG_LEVEL"):
        # The pages tell of outages and refusals, and a line for each would push the link off the screen.
        settings = dataclasses.replace(settings, log_level="error")
    host, listener = _listener(listen)
    store = Store(Connection("kubereactor console"), settings)
    is_everywhere = host in _EVERY_ADDRESS
    guard = AccessGuard(socket.gethostname() if is_everywhere else host, read_only=read_only)
    shown = _LOOPBACK if is_everywhere else f"[{host}]" if ":" in host else host

    async def serve(stopping: asyncio.Event) -> None:
        bus = BusView(store)
        runner = web.AppRunner(ConsoleServer(bus, guard).application(), access_log=None, shutdown_timeout=0.1)
        async with store.connection.kept(patient=False):
            await refuse_another_clusters_bus(store)
            await runner.setup()
            try:
                await web.SockSite(runner, listener).start()
                announce(f"http://{shown}:{listener.getsockname()[1]}/?token={guard.link_token}")
                await first_to_end(bus.keep_current(), stopping.wait())
            finally:
                await runner.cleanup()
                await bus.actions.stop()

    with listener:
        main.run("console", settings, serve)


def _listener(listen: str | None) -> tuple[str, socket.socket]:
    if listen is None:
        with contextlib.suppress(OSError):
            return _LOOPBACK, socket.create_server((_LOOPBACK, _USUAL_PORT))
        listen = f"{_LOOPBACK}:0"
    if not (parts := re.fullmatch(r"(.*):([0-9]{1,5})", listen)) or int(parts[2]) >= 2**16:
        raise UserError(f"--listen {listen!r}: expected HOST:PORT, or :PORT for every address")
    host = parts[1].strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return host, socket.create_server((host, int(parts[2])), family=family)
    except (OSError, TypeError) as error:  # TypeError is for a name that cannot be encoded.
        raise UserError(f"--listen {listen}: {error}") from error
