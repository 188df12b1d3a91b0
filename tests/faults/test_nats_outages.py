"""P1 and P6 when NATS fails."""

import shutil
import time

import psutil
import pytest

from benchmarks import bulk
from bus.sandbox import nats_cluster, wait_until
from tests.proxies import TcpProxy
from tests.rig import Rig, logged, wait_for_log


def test_a_restart_loses_and_repeats_nothing(rig):
    rig.create("same")
    doomed = rig.create("doomed")
    processes = rig.start()
    rig.nats.kill()
    for process in processes:
        wait_for_log(process, "NATS is away")
    rig.api.delete(doomed)
    rig.create("meanwhile")
    rig.nats.start()
    rig.settle()
    assert sorted((call["name"], call["deleted"]) for call in rig.calls()[2:]) == [
        ("doomed", True),
        ("meanwhile", False),
    ]
    assert [len(logged(process, "NATS is away")) for process in processes] == [1, 1]


def test_processes_start_before_nats_does(rig):
    rig.nats.kill()
    for process in (rig.probe(), rig.bridge()):
        wait_for_log(process, "NATS is away")
    rig.nats.start()
    rig.settle()


@pytest.mark.slowest
def test_an_absence_of_minutes_is_logged_once_and_memory_stays_bounded(rig):
    widget = rig.create("busy", n=0)
    processes = rig.start()
    rig.nats.kill()
    before = [psutil.Process(each.pid).memory_info().rss for each in processes]
    # Longer than the two minutes after which the NATS client would give up by default.
    for n in range(1, 251):
        rig.edit(widget, n=n, padding="x" * 200_000)
        time.sleep(0.5)
    after = [psutil.Process(each.pid).memory_info().rss for each in processes]
    rig.nats.start()
    rig.handled("busy", n=250)
    assert all(now - then < 10 * 2**20 for then, now in zip(before, after, strict=True))
    assert [len(logged(process, "NATS is away")) for process in processes] == [1, 1]


def test_after_a_wipe_every_object_is_handled_afresh(rig):
    widget = rig.create("a", n=0)
    rig.start()
    rig.nats.kill()
    shutil.rmtree(rig.nats.data)
    rig.nats.start()
    rig.handled("a", times=2)
    rig.edit(widget, n=1)
    rig.handled("a", n=1)


@pytest.mark.slow
@pytest.mark.parametrize("what", ["consumers", "event", "record", "control"])
def test_what_is_deleted_from_a_running_server_is_created_again(rig, what):
    widget = rig.create("a", n=0)
    for n in range(1, 30):
        rig.create(f"other-{n}")
    rig.start()
    wait_until(
        lambda: rig.with_store(lambda store: store.control.report.read()).value.due,
        "the bridge's first count",
    )

    async def remove(client):
        jetstream, events = client.jetstream(), f"{rig.prefix}_event"
        if what != "consumers":
            assert await jetstream.delete_stream(f"{rig.prefix}_{what}")
        for consumer in await jetstream.consumers_info(events) if what == "consumers" else ():
            if consumer.name.startswith("probe"):
                assert await jetstream.delete_consumer(events, consumer.name)

    rig.with_nats(remove)
    rig.edit(widget, n=1)
    rig.handled("a", n=1)
    rig.settle()
    if what in ("consumers", "control"):
        assert len(rig.calls()) == 31


@pytest.mark.slow
def test_a_replica_that_is_cut_off_stops_its_handler_before_another_takes_over(rig):
    with TcpProxy(rig.nats.port) as proxy:
        rig.bridge()
        cut_off = rig.probe(NATS_URL=f"nats://127.0.0.1:{proxy.port}")
        rig.create("a", sleep=600)
        rig.handled("a", "start")
        other = rig.probe()
        wait_for_log(other, "working")
        rig.mend()
        proxy.freeze(new_ones_too=True)
        assert rig.handled("a")["pid"] == other.pid
        wait_for_log(cut_off, "NATS is away")
        other.stop()
        proxy.reset()
        rig.settle(pid=cut_off.pid)
    assert not rig.calls(phase="overlap")
    assert len(rig.calls("a")) == 1


@pytest.mark.slowest
def test_any_one_node_of_three_can_be_killed(sandbox, tmp_path):
    with nats_cluster(tmp_path) as servers, Rig(sandbox, servers[0], tmp_path) as rig:
        rig.env |= {"NATS_URL": ",".join(each.url for each in servers), "KUBEREACTOR_STREAM_REPLICAS": "3"}
        bulk.load(rig.box, (rig.widget(f"w{n}", n=0) for n in range(50)))
        processes = rig.start()
        for round_number, server in enumerate(servers, 1):
            server.kill()
            for n in range(50):
                rig.edit(rig.widget(f"w{n}"), n=round_number)
            wait_until(
                lambda n=round_number: len({call["name"] for call in rig.calls(n=n)}) == 50, "the edits", 120
            )
            server.start()
        rig.settle()
        assert all(each.running for each in processes)
        assert not rig.calls(phase="overlap")
        assert rig.letters(0) == []


@pytest.mark.slowest
@pytest.mark.timeout(400)
def test_5000_timers_outlive_every_process_and_do_not_stop_fresh_events(rig):
    # Setting them takes 5 s on an idle machine, and up to ten times that beside other tests.
    due = time.time() + 120
    bulk.load(rig.box, (rig.widget(f"w{n}", until=due) for n in range(5000)))
    everything = (rig.nats, rig.bridge(), rig.probe())
    wait_until(lambda: len(rig.calls()) == 5000, "the first runs", 120)
    asleep = wait_until(lambda: rig.json("status")["reactors"][0]["timers"] == 5000, "the timers")
    for process in everything:
        process.kill()
    for process in everything:
        process.start()
    rig.create("fresh")
    assert asleep
    assert rig.handled("fresh")["at"] < due
    wait_until(lambda: len({c["name"] for c in rig.calls() if c["at"] >= due}) == 5000, "every timer", 240)
    assert len(rig.calls()) == 2 * 5000 + 1
