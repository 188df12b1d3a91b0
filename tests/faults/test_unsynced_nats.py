"""`doctor` tells the owner of a NATS what it can see of lost durability."""

import asyncio

from bus.admin.health.doctor import Doctor
from bus.jetstream.connection import Connection
from bus.model.settings import CoreSettings
from bus.store.streams import Store


def test_an_old_server_or_an_async_stream_is_named(server):
    async def scenario():
        store = Store(Connection("test"), CoreSettings.from_environment())
        async with store.connection.kept(patient=False):
            await store.ready()
            log = store.streams["emit"]
            config = (await log.info())["config"]
            await log.api("STREAM.DELETE")
            # A server before 2.12 ignores this field.
            await log.api("STREAM.CREATE", config | {"persist_mode": "async"})
            version = tuple(map(int, store.connection.server_version.split(".")))
        return version, " ".join([each.message async for each in Doctor(None)._bus()])

    version, said = asyncio.run(scenario())
    assert ("can lose acknowledged writes in a power cut" in said) == (version < (2, 10, 23))
    assert ("has persist_mode=async" in said) == (version >= (2, 12))
