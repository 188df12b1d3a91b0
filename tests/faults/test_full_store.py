"""A NATS that is full, and streams that one reactor would fill."""

import asyncio
import contextlib
import json
from unittest import mock

import pytest

from bus.admin.steering import control
from bus.model.errors import Held, Unavailable
from bus.model.keys import RecordKey, StateKey
from bus.model.stored import DeadLetter, JournalEntry
from bus.sandbox import NatsServer, nats_cluster, wait_until
from tests.faults.test_nothing_returns import REGISTRATION, on_store, value
from tests.faults.test_shared_nats import with_jetstream_settings
from tests.rig import wait_for_log


@contextlib.contextmanager
def small_nats(directory, size):
    def small(*arguments):
        return with_jetstream_settings(NatsServer(*arguments), "max_file_store: 12MB")

    if size == 1:
        with small(directory) as server:
            yield [server]
    else:
        with mock.patch("bus.sandbox.servers.NatsServer", small), nats_cluster(directory) as servers:
            yield servers


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 3])
def test_a_store_that_is_full_of_unhandled_deletions_can_be_paused_and_recovers(rig, tmp_path, size):
    with small_nats(tmp_path / "small", size) as servers:
        rig.env |= {"NATS_URL": ",".join(s.url for s in servers), "KUBEREACTOR_STREAM_REPLICAS": str(size)}
        bridge, probe = rig.start(KUBEREACTOR_SWEEP="1")
        probe.stop()
        for n in range(40):
            rig.api.delete(rig.create(f"w{n}", padding="x" * 400_000))
        rig.create("late", padding="x" * 400_000)
        wait_for_log(bridge, "short of room")
        rig.problem("NATS is full.*max_file_store")
        deletions = {
            key.split(".")[2] for key, each in rig.messages("event").items() if "deleted" in each.event_header
        }
        assert len(deletions) > 10
        for command in ("pause", "resume"):
            done = rig.cli(command, "probe")
            assert done.returncode == 0, done.stderr
        probe.start()
        rig.handled("late", within=120)
        assert deletions <= {call["name"] for call in rig.calls(deleted=True)}
        wait_until(lambda: rig.json("status")["healthy"], "the reserve to be whole again", 60)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "turns"), [(1, 3), (3, 1)])
def test_pause_works_in_a_store_that_refuses_every_write(tmp_path, monkeypatch, size, turns):
    async def scenario(store):
        await store.reserve.fill()
        await store.control.registration("r").write(REGISTRATION)
        for turn in range(turns):
            with pytest.raises(Unavailable, match=r"max_file_store|in time"):
                for n in range(1000):
                    await store.streams["event"].put(f"w.{turn}-{n}", bytes(100_000))
            await control.set_paused(store, "r", turn != 1)
            assert await store.control.is_paused("r") == (turn != 1)

    with small_nats(tmp_path, size) as servers:
        monkeypatch.setenv("NATS_URL", servers[0].url)
        monkeypatch.setenv("KUBEREACTOR_STREAM_REPLICAS", str(size))
        on_store(scenario)


def blank(shape, **fields):
    return shape(**dict.fromkeys(shape.__struct_fields__, "") | fields)


async def yes():
    return True


ADDITIONS = {
    "state": lambda store, owner, n: store.state.save(owner, StateKey("value", f"k{n}"), value(n), 0),
    "dead": lambda store, owner, n: store.dead.put(
        RecordKey(owner, "route", f"k{n}"), blank(DeadLetter), yes
    ),
    "audit": lambda store, owner, n: store.audit.add(
        ("Pod", "a", f"k{n}"), blank(JournalEntry, reactor=owner)
    ),
}


@pytest.mark.parametrize("kind", ADDITIONS)
def test_a_reactor_at_its_share_waits_alone_and_can_still_remove(server, kind):
    async def scenario(store):
        stream, add = store.streams[kind], ADDITIONS[kind]
        await stream.api("STREAM.UPDATE", (await stream.info())["config"] | {"max_msgs": 50})
        for n in range(40):
            await add(store, "greedy", n)
        with pytest.raises(Held, match="full for greedy, which has used its share of max_msgs=50"):
            await add(store, "greedy", 40)
        for n in range(5):
            await add(store, "modest", n)
        await add(store, "third", 0)
        if kind == "state":
            await store.state.save("greedy", StateKey("value", "k0"), value(None, 0), 1)
            assert [each async for each in store.state.expired(1)] == [47]
        if kind == "dead":
            await add(store, "greedy", 1)
            await store.dead.clear(RecordKey("greedy", "route", "k0"), yes)
            assert len((await store.dead.census()).cleared) == 1

    on_store(scenario)


def test_the_bridge_raises_the_limits_of_66a9477_and_no_others(rig):
    bridge, _ = rig.start()
    bridge.stop()
    rig.limit("dead", max_msgs=20_000)
    rig.limit("state", max_msgs=77)
    bridge.start()

    def limits():
        return rig.with_store(lambda store: asyncio.gather(store.dead.extent(), store.state.extent()))

    wait_until(lambda: [each.limit for each in limits()] == [25_000, 77], "the higher limit")


@pytest.mark.slow
def test_handled_emitted_events_make_room_and_unhandled_ones_hold_only_their_sender(rig):
    def logged():
        return [json.loads(each.data)["id"] for each in rig.messages("emit").values()]

    _, probe = rig.start(KUBEREACTOR_PARKED_RETRY="0.3")
    rig.limit("emit", max_msgs=20)
    for n in range(30):
        rig.create(f"w{n}", {"first": "yes"}, emit={"id": str(n)})
    wait_until(lambda: len(rig.calls(phase="heard")) == 30, "every event", 90)
    wait_until(lambda: len(logged()) <= 14, "the log to settle")
    kept = logged()
    rig.create("repeat", emit={"id": kept[-1]})
    rig.settle()
    assert logged() == kept
    late = rig.probe(PROBE_NAME="late", PROBE_LABELS="late")
    wait_until(lambda: len(rig.calls(phase="heard", pid=late.pid)) == len(kept), "the new subscriber")

    late.stop()
    for n in range(30, 55):
        rig.create(f"w{n}", emit={"id": str(n)})
    rig.problem(r"\(held\): .*full for /kubereactor/probe")
    rig.probe(PROBE_NAME="modest", PROBE_LABELS="modest")
    rig.create("modest", {"modest": "yes"}, emit={"id": "modest"})
    wait_until(lambda: rig.calls(phase="heard", pid=probe.pid, payload={"id": "modest"}), "the other's event")
    late.start()
    wait_until(lambda: len(rig.calls(phase="heard", pid=late.pid)) == 27, "all that was unhandled", 90)
