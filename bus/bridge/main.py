"""The bridge as a process."""

import asyncio
import contextlib
import resource

from bus.bridge.service import Bridge
from bus.jetstream.address import Address
from bus.jetstream.connection import Connection
from bus.kube.client import Kube
from bus.model.settings import CoreSettings
from bus.preflight.cluster_identity import wait_for_own_cluster
from bus.process import main
from bus.process.clock import Clock
from bus.process.tasks import first_to_end
from bus.rpc import presence
from bus.store.streams import Store


def run() -> None:
    main.run(*prepare(CoreSettings.from_environment()))


def prepare(settings: CoreSettings, nats: Address | None = None) -> main.Service:
    store = Store(Connection("kubereactor bridge", nats), settings)
    kube = Kube(settings, "kubereactor-bridge")
    bridge = Bridge(store, kube, Clock(), main.process_name())

    async def work(stopping: asyncio.Event) -> None:
        # Each term checks again, but by then a wrong bridge would have kept the right one from leading.
        await first_to_end(stopping.wait(), wait_for_own_cluster(store, kube))
        if not stopping.is_set():
            await bridge.work_until(stopping)

    async def serve(stopping: asyncio.Event) -> None:
        try:
            async with store.connection.kept(patient=True):
                pings = presence.answer_pings(store, main.process_name(), None, lambda: bridge.state)
                await first_to_end(work(stopping), pings)
        finally:
            await kube.transport.close()

    _allow_many_connections()
    return main.Service("bridge", settings, serve, bridge.due)


def _allow_many_connections() -> None:
    """Each watch holds one, and the usual soft limit is 1,024 open files."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
