"""A scan returns every message or raises. Server versions differ in how they end a batch."""

import asyncio
import contextlib
import time

import pytest

from bus.jetstream.consumer import SharedConsumer
from bus.model.errors import Unavailable
from bus.process.tasks import first_to_end
from bus.sandbox import nats_cluster
from tests.faults.streams import fill, filled


async def keys_in(stream, key=">", **options):
    return [each.key async for each in stream.scan(key, **options)]


@pytest.mark.parametrize(("count", "size"), [(1000, 1), (1020, 1), (3001, 1), (30, 900_000)])
def test_a_scan_is_whole_across_batches(server, count, size):
    async def scenario():
        async with filled(count, size) as stream:
            return {len(await keys_in(stream)) for _ in range(20 if size == 1 else 2)}

    assert asyncio.run(scenario()) == {count}


def test_many_scans_at_once_stay_below_the_limit_on_consumers(server):
    async def scenario():
        async with filled(300, max_consumers=50) as stream:
            return await asyncio.gather(*(keys_in(stream, f"key{n}") for n in range(300)))

    assert asyncio.run(scenario()) == [[f"key{n}"] for n in range(300)]


def test_an_empty_scan_needs_no_consumer(server):
    async def scenario():
        async with filled(3, max_consumers=1) as stream:
            await stream.create_consumer("the-only-one", ">", ack_policy="none")
            return await keys_in(stream, "absent.*"), await keys_in(stream, start=4)

    assert asyncio.run(scenario()) == ([], [])


def test_a_scan_of_keys_that_keep_being_replaced_ends_and_misses_none(server):
    keys = {f"key{n}" for n in range(1500)}

    async def rewrite(stream):
        while True:
            await fill(stream, keys)

    async def scenario():
        async with filled(len(keys)) as stream, asyncio.timeout(60):
            writer = asyncio.create_task(rewrite(stream))
            for _ in range(5):
                assert set(await keys_in(stream)) == keys
            writer.cancel()

    asyncio.run(scenario())


@pytest.mark.slow
@pytest.mark.parametrize("missed", ["writes", pytest.param("deletions", marks=pytest.mark.slowest)])
def test_a_node_that_is_catching_up_never_answers_for_the_stream(tmp_path, monkeypatch, missed):
    async def keep_scanning(stream, until):
        answers = []
        while not answers or time.monotonic() < until:
            with contextlib.suppress(Unavailable):
                answers.append(await keys_in(stream, "wanted.*"))
        return answers

    async def scenario(servers):
        async with filled(0, num_replicas=3) as stream, asyncio.timeout(200):
            await fill(stream, ["wanted.0", "wanted.1"])
            leader = (await stream.api("STREAM.INFO"))["cluster"]["leader"]
            absent = servers[1 if leader == "node-2" else 2]
            await asyncio.sleep(0.5)
            absent.kill()
            await fill(stream, (f"other.{n}" for n in range(20_000)), size=2000)
            if missed == "writes":
                await fill(stream, ["wanted.2"])
            else:
                await stream.purge("wanted.1")
            await keep_scanning(stream, until=0)
            absent.start(wait=False)
            scans = await asyncio.gather(*(keep_scanning(stream, time.monotonic() + 5) for _ in range(8)))
            return {tuple(answer) for answers in scans for answer in answers}

    with nats_cluster(tmp_path) as servers:
        monkeypatch.setenv("NATS_URL", servers[0].url)
        whole = ("wanted.0", "wanted.1", "wanted.2") if missed == "writes" else ("wanted.0",)
        assert asyncio.run(scenario(servers)) == {whole}


@pytest.mark.slow
def test_a_shared_consumer_on_three_nodes_waits_for_what_the_end_of_its_batch_has_overtaken(
    tmp_path, monkeypatch
):
    """A node tells of the end at once, but delivers only when a second node has noted the delivery."""

    async def scenario():
        async with filled(0, num_replicas=3) as stream, asyncio.timeout(100):
            consumer, taken = SharedConsumer(stream, "shared", ">", patience=30), asyncio.Queue()

            async def take(message):
                await consumer.acknowledge(message)
                taken.put_nowait(message.key)

            async def send():
                for burst in range(100):
                    await fill(stream, keys := {f"{burst}.{n}" for n in range(1 + burst % 3)})
                    assert {await taken.get() for _ in keys} == keys

            await first_to_end(consumer.serve(take), send())

    with nats_cluster(tmp_path) as servers:
        monkeypatch.setenv("NATS_URL", servers[0].url)
        asyncio.run(scenario())
