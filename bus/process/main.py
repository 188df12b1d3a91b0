"""Runs a long-lived process: logging, telemetry, probes and signals."""

import asyncio
import contextlib
import functools
import gc
import os
import secrets
import signal
import socket
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple

import uvloop

from bus.model.settings import CoreSettings
from bus.process.threads import NotingExecutor
from bus.telemetry import log

Serve = Callable[[asyncio.Event], Coroutine[Any, Any, None]]
Due = Callable[[str], Awaitable[int]]


class Service(NamedTuple):
    """The arguments of `run`, for a process that may run it beside others."""

    name: str
    settings: CoreSettings
    serve: Serve
    due: Due | None = None


@functools.cache
def process_name() -> str:
    """Unique even among containers that restart with the same host name and process id."""
    return f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"


def _exports(signal_name: str) -> bool:
    """Only to an endpoint that was named: the SDK would otherwise try localhost."""
    named = any(os.environ.get(f"OTEL_EXPORTER_OTLP_{part}ENDPOINT") for part in ("", f"{signal_name}_"))
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    return named and not disabled and os.environ.get(f"OTEL_{signal_name}_EXPORTER") != "none"


def run(
    service: str,
    settings: CoreSettings,
    main: Serve,
    due: Due | None = None,
) -> None:
    """Awaits `main(stopping)`; the event is set on SIGTERM or SIGINT."""
    log.configure(settings.log_level, service=service)

    async def supervised() -> None:
        stopping = asyncio.Event()
        asyncio.get_running_loop().set_default_executor(NotingExecutor())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        async with contextlib.AsyncExitStack() as stack:
            if settings.listen:
                from bus.process import endpoint

                await stack.enter_async_context(endpoint.serving(settings.listen, due))
            await main(stopping)

    with contextlib.ExitStack() as cleanup:
        traces, metrics = _exports("TRACES"), _exports("METRICS")
        if traces or metrics or settings.listen:
            from bus.telemetry import sdk

            name = f"kubereactor-{service}"
            cleanup.callback(
                sdk.start(
                    name,
                    process_name(),
                    export_traces=traces,
                    export_metrics=metrics,
                    prometheus=bool(settings.listen),
                )
            )
        # Decoded JSON is many short-lived containers without cycles: frequent collections would find nothing.
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()
        uvloop.run(supervised())
