"""Runs the product's own client inside a test."""

import asyncio
import os
from unittest import mock

from bus.kube.client import Kube
from bus.model.settings import CoreSettings
from bus.sandbox import clean_environment


def with_kube(env, operation):
    """The result of `await operation(kube)`, in a process that has only these settings."""

    async def run():
        kube = Kube(CoreSettings.from_environment(), "test")
        try:
            return await operation(kube)
        finally:
            await kube.transport.close()

    variables = clean_environment({name: str(value) for name, value in env.items()})
    with mock.patch.dict(os.environ, variables, clear=True):
        return asyncio.run(run())
