"""Clients that come and go at awkward moments, many times over since the windows are short."""

import asyncio
import contextlib
import random

import pytest

from bus.jetstream.connection import Connection
from bus.model.errors import Unavailable
from bus.model.settings import CoreSettings
from bus.store.streams import Store


def test_reading_streams_while_they_are_created_does_not_crash_nats(server):
    chance = random.Random(1)

    async def client(prefix, creates):
        store = Store(Connection("test"), CoreSettings(prefix=prefix))
        async with store.connection.kept(patient=False):
            await asyncio.sleep(chance.random() * 0.005)
            for _ in range(20):
                with contextlib.suppress(Unavailable):
                    await (store.ready() if creates else store.control.registrations())
            await store.ready()
            assert await store.control.registrations() == {}

    async def rounds():
        for n in range(40):
            await asyncio.gather(*(client(f"p{n}", creates) for creates in (True, True, False, False)))

    asyncio.run(rounds())
    assert server.running


def test_a_command_ends_when_nats_dies_under_it(server):
    async def command():
        store = Store(Connection("test"), CoreSettings())
        async with store.connection.kept(patient=False):
            server.kill()
            with pytest.raises(Unavailable):
                await store.control.registrations()

    async def ends():
        task = asyncio.create_task(command())
        await asyncio.wait([task], timeout=30)
        assert task.done()
        task.result()

    for _ in range(5):
        server.start()
        asyncio.run(ends())
