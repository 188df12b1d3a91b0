"""What the protocol needs of NATS. It runs on a real server and on the simulation's, so they cannot drift."""

import asyncio
import contextlib
import contextvars
import secrets
from unittest import mock

import pytest

from bus.jetstream.connection import Connection
from bus.jetstream.consumer import Follower, SharedConsumer
from bus.model.errors import Conflict, Held, Unavailable
from bus.model.keys import RecordKey
from bus.model.settings import CoreSettings
from bus.model.stored import Record, Wake
from bus.process.tasks import first_to_end
from bus.sandbox import NatsServer
from bus.store.inbox import SentWake
from bus.store.records import NO_RECORD
from bus.store.streams import Store
from tests.simulation import nats

KEY = RecordKey("reactor", "route", "a.b.c")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as own:
        yield own


@pytest.fixture(params=["in memory", "real"])
def on_store(request, monkeypatch):
    if request.param == "real":
        monkeypatch.setenv("NATS_URL", request.getfixturevalue("server").url)

    async def connected(check):
        async with contextlib.AsyncExitStack() as stack, asyncio.timeout(60):
            if request.param == "real":
                await stack.enter_async_context((connection := Connection("test")).kept(patient=False))
            else:
                connection = nats.Connection(nats.Server(asyncio.get_running_loop()), contextvars.Context())
            store = Store(connection, CoreSettings(prefix=f"t{secrets.token_hex(4)}"))
            await store.ready()
            await check(store)

    return lambda check: asyncio.run(connected(check))


async def listed(messages):
    return [(each.key, each.data) async for each in messages]


def test_a_record_is_written_only_over_the_revision_that_was_read(on_store):
    @on_store
    async def _(store):
        assert await store.records.read(KEY) == NO_RECORD
        first = await store.records.write(KEY, Record(format=1, holder="a"), 0)
        await store.records.write(KEY._replace(tail="x.y.z"), Record(format=1), 0)
        second = await store.records.write(KEY, Record(format=1, holder="b"), first.revision)
        for stale in (0, first.revision, second.revision + 1):
            with pytest.raises(Conflict):
                await store.records.write(KEY, Record(format=1), stale)
        assert await store.records.read(KEY) == second


def test_deleting_by_sequence_spares_a_newer_message_and_frees_the_key(on_store):
    @on_store
    async def _(store):
        stream = store.streams["record"]
        old, new = await stream.put("a", b"old"), await stream.put("a", b"new")
        await stream.delete(old)
        assert (await stream.at(old), (await stream.last("a")).data) == (None, b"new")
        await stream.delete(new)
        with pytest.raises(Conflict):
            await stream.put("a", b"", replaces=new)
        assert await stream.put("a", b"", replaces=0) == new + 1


def test_reads_give_the_latest_of_each_key_in_order_with_its_headers(on_store):
    @on_store
    async def _(store):
        stream = store.streams["event"]
        for key, data in (("w.a", b"1"), ("w.b.c", b"2"), ("x.a", b"3"), ("w.a", b"45")):
            await stream.put(key, data, headers={"Colour": "red: dark"})
        both = [("w.b.c", b"2"), ("w.a", b"45")]
        assert await listed(stream.scan("w.>")) == await listed(stream.walk("w.>")) == both
        assert await listed(stream.scan("w.*")) == await listed(stream.scan(start=4)) == both[1:]
        [bare], whole = (
            [each async for each in stream.scan("w.a", headers_only=True)],
            await stream.last("w.a"),
        )
        assert (bare.data, bare.headers) == (b"", {"Colour": "red: dark", "Nats-Msg-Size": "2"})
        assert (whole.headers, whole.stored_at) == ({"Colour": "red: dark"}, bare.stored_at)
        await stream.purge("w.>")
        assert await listed(stream.scan()) == [("x.a", b"3")]


def test_a_publisher_is_fenced_off_by_any_other_write(on_store):
    @on_store
    async def _(store):
        stream = store.streams["event"]
        await stream.put("a", b"", headers={"Nats-Expected-Last-Sequence": "0"})
        await stream.put("b", b"")
        with pytest.raises(Conflict):
            await stream.put("a", b"", headers={"Nats-Expected-Last-Sequence": "1"})


def test_a_full_stream_refuses_a_new_key(on_store):
    @on_store
    async def _(store):
        stream = store.streams["dead"]
        await stream.api("STREAM.UPDATE", (await stream.api("STREAM.INFO"))["config"] | {"max_msgs": 1})
        await stream.put("a", b"")
        with pytest.raises(Held):
            await stream.put("b", b"")


@pytest.mark.parametrize("count", [0, 3, 1000, 2001])
def test_a_follower_gets_what_is_stored_and_then_what_comes(on_store, count):
    @on_store
    async def _(store):
        stream, got = store.streams["event"], []
        for n in range(count):
            await stream.put(f"w.{n}", b"")
        follower = Follower(stream, "me", "w.>", lambda message: got.append(message.key))
        async with follower.opened():
            await follower.catch_up(5)
            assert got == [f"w.{n}" for n in range(count)]
            await asyncio.gather(follower.follow(0.3), stream.put("other.a", b""), stream.put("w.new", b""))
            await follower.catch_up(5)
            assert got[count:] == ["w.new"]
        assert await stream.consumer_names() == []


def test_a_follower_that_loses_its_consumer_says_so(on_store):
    @on_store
    async def _(store):
        stream = store.streams["event"]
        follower = Follower(stream, "me", ">", print)
        async with follower.opened():
            [name] = await stream.consumer_names()
            await stream.delete_consumer(name)
            with pytest.raises(Unavailable):
                await follower.follow(0.1)


def test_a_follower_outlasts_one_pull_that_gets_no_answer_but_not_two(on_store):
    @on_store
    async def _(store):
        stream, got = store.streams["event"], []
        follower = Follower(stream, "me", ">", lambda message: got.append(message.key))
        dropped = mock.patch.object(stream, "pull", mock.AsyncMock(return_value=1))
        async with follower.opened():
            await stream.put("a", b"")
            with dropped:
                await follower.follow(0.01)
            await follower.follow(0.1)
            assert got == ["a"]
            with dropped:
                await follower.follow(0.01)
                with pytest.raises(Unavailable, match="does not answer"):
                    await follower.follow(0.01)


def test_a_wake_comes_again_with_the_same_id_until_it_is_acknowledged(on_store):
    @on_store
    async def _(store):
        consumer, ids, taken = store.inbox.consumer("reactor", 0.3), [], asyncio.Event()
        await store.inbox.put(KEY, Wake())
        sent = await store.inbox.get(KEY)

        async def take(message):
            ids.append(SentWake.of(message).id)
            if len(ids) == 2:
                await consumer.redeliver(message, 0.01)
            elif len(ids) == 3:
                await consumer.acknowledge(message)
                while await store.inbox.get(KEY):  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
                taken.set()

        await first_to_end(consumer.serve(take), taken.wait())
        assert ids == [sent.id] * 3


def test_replicas_share_a_log_and_acknowledging_keeps_it(on_store):
    @on_store
    async def _(store):
        stream, got, complete = store.streams["emit"], [], asyncio.Event()
        consumers = [SharedConsumer(stream, "shared", ">", 30) for _ in range(2)]
        for n in range(200):
            await stream.put(f"type.{n}", b"")

        async def take(message):
            await consumers[0].acknowledge(message)
            got.append(message.sequence)
            if len(got) == 200:
                complete.set()

        await first_to_end(*(each.serve(take) for each in consumers), complete.wait())
        assert sorted(got) == [each.sequence async for each in stream.scan()]
