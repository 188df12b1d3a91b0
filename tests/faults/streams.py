"""A stream to read, on the server that NATS_URL names."""

import asyncio
import contextlib

from bus.jetstream.connection import Connection
from bus.jetstream.stream import Stream


async def fill(stream, keys, size=1):
    keys = list(keys)
    for start in range(0, len(keys), 250):
        await asyncio.gather(*(stream.put(key, b"x" * size) for key in keys[start : start + 250]))


@contextlib.asynccontextmanager
async def filled(count, size=1, **config):
    async with (connection := Connection("test")).kept(patient=False):
        stream = Stream(connection, "test", "state")
        shape = {"name": stream.name, "subjects": [stream.base + ">"], "max_msgs_per_subject": 1}
        await stream.api("STREAM.CREATE", shape | config)
        await fill(stream, (f"key{n}" for n in range(count)), size)
        yield stream
