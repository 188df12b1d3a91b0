"""The live backend of `ctx`, for a test that calls it directly."""

import contextlib
import os
from unittest import mock

from bus.backends.live.backend import LiveBackend
from bus.kube.client import Kube
from bus.model.applied import manager_of
from bus.process.clock import Clock
from bus.store.streams import opened


@contextlib.contextmanager
def live_backend(runner, stack, bound):
    cleanup = contextlib.AsyncExitStack()

    async def connect():
        store = await cleanup.enter_async_context(opened("test"))
        await store.ready()
        kube = Kube(store.settings, manager_of(bound.name))
        cleanup.push_async_callback(kube.transport.close)
        backend = LiveBackend(store, kube, bound.declaration(), Clock(), lambda: 0)
        cleanup.push_async_callback(backend.close)
        return backend

    with mock.patch.dict(os.environ, stack.env):
        yield runner.run(connect())
        runner.run(cleanup.aclose())
