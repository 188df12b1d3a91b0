"""What was removed stays removed when NATS is killed, although 2.15 brings back replaced messages."""

import asyncio
import contextlib
import re
import shutil

import pytest

from bus.jetstream.connection import Connection
from bus.model.declarations import Declaration, Registration
from bus.model.keys import EventKey, RecordKey, StateKey
from bus.model.settings import CoreSettings
from bus.model.stored import Record, StateValue, Wake
from bus.replica.settlement import retry_during_outage
from bus.sandbox import NatsServer, nats_cluster, wait_until
from bus.store.streams import Store
from tests.faults.test_shared_nats import SMALL_ACCOUNT
from tests.rig import Rig

DECLARATION = Declaration(name="r", version="", dry_run=False, routes=(), access=(), bridge_access=())
REGISTRATION = Registration(declaration=DECLARATION, installed_at=1, seen_at=1)


def on_store(operation):
    async def connected():
        store = Store(Connection("test"), CoreSettings.from_environment())
        async with store.connection.kept(patient=False):
            # As a bridge or replica does: a cluster that has just started may not place a stream yet.
            await asyncio.wait_for(retry_during_outage(store.ready), 60)
            return await operation(store)

    return asyncio.run(connected())


def crash(*servers):
    for server in servers:
        # 2.9 has another fault, which the docs state: it writes its latest deletions to disk late.
        server.stop() if re.search(r"Version: +2\.9\.", server.output()) else server.kill()
    for server in servers:
        server.start(wait=False)
    for server in servers:
        server.start()


def value(number, expires=None):
    return StateValue(value=number, expires=expires)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 3])
def test_swept_objects_come_back_neither_alive_nor_as_a_second_deletion(sandbox, tmp_path, size):
    with contextlib.ExitStack() as stack:
        servers = stack.enter_context(nats_cluster(tmp_path)) if size == 3 else [NatsServer(tmp_path)]
        stack.enter_context(servers[0])
        rig = stack.enter_context(Rig(sandbox, servers[0], tmp_path))
        rig.env |= {"NATS_URL": ",".join(s.url for s in servers), "KUBEREACTOR_STREAM_REPLICAS": str(size)}
        rig.create("stays")
        doomed = [rig.create(f"doomed{n}", reject="no") for n in range(10)]
        bridge, _ = rig.start(KUBEREACTOR_SWEEP="0.5")
        rig.letters(10)
        for each in doomed:
            rig.api.delete(each)

        def traces():
            return [
                key for kind in ("event", "record", "dead") for key in rig.messages(kind) if "doomed" in key
            ]

        wait_until(lambda: not traces(), "the sweep", 60)
        before = len(rig.calls(phase="start"))
        bridge.kill()
        crash(*servers)
        assert not traces()
        bridge.start()
        rig.settle()
        assert len(rig.calls(phase="start")) == before
        assert rig.letters(0) == []


def test_removed_state_letters_reactors_pauses_and_wakes_stay_removed(server):
    key, kept = RecordKey("r", "route", "a.b.c"), RecordKey("other", "route", "a.b.c")
    state_keys = [StateKey("value", "deleted"), StateKey("once", "claim")]

    async def remove(store):
        await store.state.save("r", StateKey("value", "kept"), value(1), 0)
        await store.streams["dead"].put(str(kept), b"{}")
        await store.records.write(kept, Record(format=1), 0)
        await store.inbox.put(kept, Wake())
        for name in state_keys:
            await store.state.save("r", name, value(None, 0), await store.state.save("r", name, value(1), 0))
        for sequence in [each async for each in store.state.expired(1)]:
            await store.state.delete(sequence)
        for number in range(2):
            letter = await store.streams["dead"].put(str(key), b"{}")
            await store.streams["record"].put(str(key), b'{"format": 1}')
            await store.inbox.put(key, Wake())
            await store.inbox.put(key, Wake(replay=True))
            await store.control.set_paused("r", not number)
            await store.control.registration("r").write(REGISTRATION)
        await store.dead.delete(letter)
        await store.streams["inbox"].delete((await store.streams["inbox"].last(str(key))).sequence)
        await store.forget("r")

    async def check(store):
        assert [(await store.state.load("r", name))[0] for name in state_keys] == [None, None]
        assert [name.name for name, _, _ in await store.state.load_all("r", "value")] == ["kept"]
        assert (await store.dead.census()).keys == [kept]
        assert (await store.records.read(key)).record is None
        assert [sent.key async for sent in store.inbox.waiting()] == [kept]
        assert not await store.control.registrations()
        assert not await store.control.is_paused("r")
        _, revision = await store.state.load("r", state_keys[0])
        await store.state.save("r", state_keys[0], value(2), revision)
        assert (await store.state.load("r", state_keys[0]))[0] == value(2)

    on_store(remove)
    crash(server)
    on_store(check)


def test_the_list_of_survivors_spans_pages_hides_nothing_real_and_does_not_grow(tmp_path, monkeypatch):
    async def churn(store, turn):
        stream = store.streams["event"]
        for _ in range(2):
            doomed = [await stream.put(f"w.doomed-{turn}-{n}", b"x") for n in range(50)]
        await store.events.delete(doomed.pop())
        await stream.put(f"w.doomed-{turn}-0", b"newer")
        for sequence in doomed:
            await store.events.delete(sequence)
        return (await store.control.extent()).messages

    async def fill(store):
        for n in range(1000):
            await store.streams["event"].put(f"w.kept-{n}", b"x")
        assert [await churn(store, turn) for turn in range(2)] == [3, 3]

    async def check(store):
        found = {key.tail async for key, _ in store.events.headers()}
        assert found == {f"kept-{n}" for n in range(1000)} | {"doomed-0-0", "doomed-1-0"}
        assert not await store.events.latest(EventKey("w", "doomed-0-1"))
        await churn(store, 2)
        assert (await store.events.extent()).messages == 1003
        # A stream that is made again uses the same sequences for other messages.
        await store.streams["event"].api("STREAM.DELETE")
        store.streams["event"].missing = True
        await store.ready()
        for n in range(1100):
            await store.streams["event"].put(f"w.new-{n}", b"x")
        assert len([key async for key, _ in store.events.headers()]) == 1100

    with NatsServer(tmp_path, SMALL_ACCOUNT) as server:
        monkeypatch.setenv("NATS_URL", server.url)
        on_store(fill)
        crash(server)
        on_store(check)


@pytest.mark.slow
def test_after_a_restore_stored_objects_wait_for_the_bridge_and_later_changes_are_handled_again(rig):
    edited, deleted = rig.create("edited", n=0, every=0.3), rig.create("deleted")
    rig.create("same")
    bridge, probe = rig.start()
    rig.nats.stop()
    shutil.copytree(rig.nats.data, older := rig.directory / "older")
    rig.nats.start()
    rig.edit(edited, n=1)
    rig.api.delete(deleted)
    rig.create("new")
    for name, facts in (("edited", {"n": 1}), ("deleted", {"deleted": True}), ("new", {})):
        rig.handled(name, **facts)
    assert rig.cli("pause", "probe").returncode == 0

    bridge.stop()
    rig.nats.stop()
    shutil.rmtree(rig.nats.data)
    older.rename(rig.nats.data)
    old_runs = len(rig.calls("edited", "start", n=0))
    rig.nats.start()
    wait_until(lambda: "stored objects wait" in probe.output(), "the replica to wait for a bridge", 60)
    bridge.start()
    rig.handled("deleted", deleted=True, inferred=True)
    rig.handled("new", times=2)
    rig.handled("edited", n=1, times=len(rig.calls("edited", n=1)) + 1)
    assert len(rig.calls("edited", "start", n=0)) == old_runs
    assert len(rig.calls("same")) == 1
    assert rig.json("status")["reactors"][0]["state"] == "running"
