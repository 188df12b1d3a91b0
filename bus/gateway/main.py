"""The gateway as a process. It never talks to Kubernetes."""

import asyncio

from bus.gateway.credentials import SecretsFolder
from bus.gateway.server import Server
from bus.gateway.service import Gateway
from bus.gateway.settings import GatewaySettings
from bus.jetstream.connection import Connection
from bus.process import health, main
from bus.store.streams import Store
from bus.telemetry.log import log


def run(address: str) -> None:
    settings = GatewaySettings.from_environment()
    folder = SecretsFolder(settings.gateway_secrets)
    store = Store(Connection("kubereactor gateway"), settings)
    gateway = Gateway(store, settings, folder)
    server = Server(settings, gateway.handle, gateway.report)

    async def serve(stopping: asyncio.Event) -> None:
        async with store.connection.kept(patient=True), server.listening(address):
            health.retire("gateway")
            log.info("taking webhooks", address=address, hooks=folder.hooks_at_start())
            await stopping.wait()

    health.set_problem("gateway", "not listening yet")
    main.run("gateway", settings, serve)
