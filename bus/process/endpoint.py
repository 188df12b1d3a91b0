"""The HTTP endpoint for probes, Prometheus and autoscalers. It listens where KUBEREACTOR_LISTEN says."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import prometheus_client
from aiohttp import web

from bus.model.errors import Unavailable, UserError
from bus.process import health
from bus.process.main import Due

_LONGEST_NAME = 64


def _probe(failures: Callable[[], list[str]]) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def answer(_: web.Request) -> web.Response:
        found = failures()
        return web.Response(status=503 if found else 200, text="\n".join(found or ["ok"]) + "\n")

    return answer


async def _metrics(_: web.Request) -> web.Response:
    return web.Response(body=prometheus_client.generate_latest(), content_type="text/plain")


@contextlib.asynccontextmanager
async def serving(address: str, due: Due | None) -> AsyncIterator[None]:
    app = web.Application()
    app.router.add_get("/healthz", _probe(health.stuck))
    app.router.add_get("/readyz", _probe(health.problems))
    app.router.add_get("/metrics", _metrics)
    if due:

        async def answer_due(request: web.Request) -> web.Response:
            reactor = request.match_info["reactor"]
            health.note_autoscaler(reactor[:_LONGEST_NAME])
            try:
                return web.json_response({"due": await due(reactor)})
            except Unavailable as error:
                return web.Response(status=503, text=f"{error}\n")

        app.router.add_get("/due/{reactor}", answer_due)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        host, _, port = address.rpartition(":")
        try:
            await web.TCPSite(runner, host.strip("[]") or None, int(port)).start()
        except (OSError, OverflowError) as error:
            raise UserError(f"KUBEREACTOR_LISTEN={address}: {error}") from error
        yield
    finally:
        await runner.cleanup()
