"""The gateway as a process. It never talks to Kubernetes."""

import asyncio
import itertools

from bus.gateway.credentials import SecretsFolder
from bus.gateway.server import GatewayServer
from bus.gateway.service import Gateway
from bus.gateway.settings import GatewaySettings
from bus.jetstream.address import Address
from bus.jetstream.connection import Connection
from bus.process import health, main
from bus.process.tasks import end_all
from bus.store.streams import Store
from bus.telemetry import metrics
from bus.telemetry.log import log


def run(address: str) -> None:
    main.run(*prepare(address))


def prepare(address: str, nats: Address | None = None) -> main.Service:
    settings = GatewaySettings.from_environment()
    folder = SecretsFolder(settings.gateway_secrets)
    store = Store(Connection("kubereactor gateway", nats), settings)
    gateway = Gateway(store, settings, folder)
    server = GatewayServer(settings, gateway.handle, gateway.report)

    async def serve(stopping: asyncio.Event) -> None:
        async with store.connection.kept(patient=True), server.listening(address):
            health.retire("gateway")
            hooks = folder.hooks_at_start()
            # So that a rate sees the first of each.
            for hook, status in itertools.product(hooks, ("202", "500", "503")):
                metrics.webhooks.record(0, hook=hook, status=status)
            log.info("taking webhooks", address=address, hooks=hooks)
            preparing = asyncio.create_task(gateway.prepare())
            try:
                await stopping.wait()
            finally:
                await end_all([preparing])

    health.set_problem("gateway", "not listening yet")
    return main.Service("gateway", settings, serve)
