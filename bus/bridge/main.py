"""The bridge as a process."""

import asyncio

from bus.bridge.service import Bridge
from bus.jetstream.connection import Connection
from bus.kube.client import Kube
from bus.model.settings import CoreSettings
from bus.process import main
from bus.process.clock import Clock
from bus.process.tasks import first_to_end
from bus.store import presence
from bus.store.streams import Store


def run() -> None:
    settings = CoreSettings.from_environment()
    store, kube = Store(Connection("kubereactor bridge"), settings), Kube(settings, "kubereactor-bridge")
    bridge = Bridge(store, kube, Clock(), main.NAME)

    async def serve(stopping: asyncio.Event) -> None:
        try:
            async with store.connection.kept(patient=True):
                pings = presence.answer_pings(store, main.NAME, None, lambda: bridge.state)
                await first_to_end(bridge.work_until(stopping), pings)
        finally:
            await kube.transport.close()

    main.run("bridge", settings, serve, bridge.due)
