"""A read ends, and misses no key, when the stream is written faster than requests cross the line."""

import asyncio
import contextlib
import os
from unittest import mock

import pytest

from bus.jetstream import scan
from bus.jetstream.connection import Connection
from bus.jetstream.stream import Stream
from bus.model.errors import Unavailable
from tests.faults.streams import fill, filled
from tests.proxies import TcpProxy

LOG = {"max_msgs_per_subject": -1}


@contextlib.asynccontextmanager
async def busy_and_far(server, count, **config):
    """A stream behind a slow line, whose keys are all written again and again from nearby."""

    async def rewrite():
        while True:
            await fill(near, keys)
            await asyncio.sleep(0.02)

    keys = [f"key{number}" for number in range(count)]
    with TcpProxy(server.port, latency=0.04) as line:
        with mock.patch.dict(os.environ, NATS_URL=f"nats://127.0.0.1:{line.port}"):
            connection = Connection("far")
        async with filled(count, **config) as near, connection.kept(patient=False), asyncio.timeout(30):
            writer = asyncio.create_task(rewrite())
            try:
                yield Stream(connection, *near.base.split(".")[:2]), set(keys)
            finally:
                writer.cancel()


@pytest.mark.parametrize("config", [{}, LOG, {"retention": "workqueue"}], ids=["latest", "log", "queue"])
def test_a_walk(server, config):
    async def scenario():
        async with busy_and_far(server, 10, **config) as (stream, keys):
            found = [each async for each in stream.walk(">")]
        assert {each.key for each in found} == keys
        assert (sequences := [each.sequence for each in found]) == sorted(set(sequences))

    asyncio.run(scenario())


def test_the_latest_of_each_key(server):
    async def scenario():
        async with busy_and_far(server, 300) as (stream, keys):
            found = await stream.latest("*")
        assert sorted(each.key for each in found) == sorted(keys)

    asyncio.run(scenario())


@pytest.mark.parametrize("config", [{}, LOG], ids=["latest", "log"])
def test_a_scan_whose_batches_are_smaller_than_what_is_written_meanwhile(server, monkeypatch, config):
    async def scenario():
        async with busy_and_far(server, 50, **config) as (stream, keys):
            assert {each.key async for each in stream.scan(peek=False)} == keys

    monkeypatch.setattr(scan, "_BATCH", 40)
    asyncio.run(scenario())


def test_a_scan_that_cannot_overtake_the_writers_says_so(server, monkeypatch):
    async def scenario():
        async with busy_and_far(server, 50) as (stream, _):
            monkeypatch.setattr(scan, "_CATCHING_UP", {"batch": 2})
            with pytest.raises(Unavailable, match="changes faster than this connection can read"):
                async for _ in stream.scan():
                    pass

    monkeypatch.setattr(scan, "_BATCH", 40)
    asyncio.run(scenario())
