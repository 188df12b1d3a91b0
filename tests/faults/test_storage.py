"""What bounds storage."""

import pytest

from bus.sandbox import wait_until
from tests.rig import PROBE, logged, wait_for_log


def holds(rig, name):
    return {
        stream for stream in ("event", "record") if any(f".{name}." in key for key in rig.messages(stream))
    }


@pytest.mark.slow
def test_a_full_stream_says_so_and_never_drops_an_object(rig):
    old = [rig.create(f"old{n}", padding="x" * 50_000) for n in range(3)]
    rig.bridge(KUBEREACTOR_EVENTS_MAX_BYTES="140000", KUBEREACTOR_SWEEP="1")
    rig.probe()
    wait_until(lambda: len(rig.calls()) == 3, "the old objects")
    rig.edit(rig.create("new"), n=1)
    rig.problem("is full: 1 new object waits")
    rig.edit(old[0], n=1)
    rig.handled("old0", n=1)
    assert not rig.calls("new")
    rig.api.delete(old[1])
    rig.handled("old1", deleted=True)
    rig.handled("new", n=1)


def test_a_limit_in_nats_itself_is_reported_and_drops_nothing(rig):
    rig.start()

    def limit(max_bytes):
        async def update(client):
            jetstream = client.jetstream()
            config = (await jetstream.stream_info(f"{rig.prefix}_event")).config
            await jetstream.update_stream(config, max_bytes=max_bytes)

        rig.with_nats(update)

    limit(100_000)
    for n in range(3):
        rig.create(f"w{n}", padding="x" * 40_000)
    rig.problem("_event is full")
    limit(-1)
    rig.settle()
    assert sorted(call["name"] for call in rig.calls()) == ["w0", "w1", "w2"]
    wait_until(lambda: rig.json("status")["healthy"], "the problem to clear")


@pytest.mark.slow
def test_a_deletion_is_swept_once_every_reactor_has_handled_it(rig):
    first, second = rig.create("first"), rig.create("second")
    rig.start(KUBEREACTOR_SWEEP="0.5")
    rig.api.delete(first)
    wait_until(lambda: not holds(rig, "first"), "the sweep")
    other = rig.probe(PROBE_NAME="other")
    rig.handled("second", pid=other.pid)
    other.stop()
    rig.api.delete(second)
    rig.handled("second", deleted=True)
    # A cleared dead letter is swept with the deletions, so its end shows that a round has passed.
    for _ in range(2):
        rig.publish("dead.witness", b"")
        wait_until(lambda: not rig.messages("dead"), "a round of the sweep")
    assert holds(rig, "second") == {"event", "record"}
    other.start()
    rig.handled("second", deleted=True, pid=other.pid)
    wait_until(lambda: not holds(rig, "second"), "the sweep")


@pytest.mark.slow
def test_a_deletion_that_nobody_handles_expires_with_a_warning(rig):
    widget = rig.create("a")
    bridge, probe = rig.start(KUBEREACTOR_SWEEP="0.5", KUBEREACTOR_TOMBSTONE_TTL="1")
    probe.stop()
    rig.api.delete(widget)
    wait_for_log(bridge, "expired before it was handled")
    wait_until(lambda: not holds(rig, "a"), "the sweep")


def test_expired_state_is_swept_and_the_rest_is_kept(rig):
    rig.start(KUBEREACTOR_RESYNC="1")
    rig.publish("state.probe.value.old", b'{"value": 1, "expires": 1}')
    rig.publish("state.probe.value.kept", b'{"value": 1, "expires": null}')
    wait_until(lambda: list(rig.messages("state")) == ["probe.value.kept"], "the sweep")
    assert len(rig.calls(phase="start")) == 0


@pytest.mark.slow
def test_forget_removes_a_stopped_reactor_and_only_that_one(rig):
    rig.create("a")
    bridge, probe = rig.start()
    dry = rig.spawn("run", "--dry-run", PROBE)
    rig.handled("a", dry_run=True)
    refused = rig.cli("forget", "probe")
    assert (refused.returncode, "still running" in refused.stderr) == (2, True)
    dry.stop()
    assert rig.cli("forget", "probe", "--only-dry-run").returncode == 0
    assert {key.partition(".")[0] for key in rig.messages("record")} == {"probe"}
    assert not logged(bridge, "watch ended")
    probe.stop()
    assert rig.cli("forget", "probe").returncode == 0
    wait_for_log(bridge, "watch ended")
    assert not rig.messages("record")
    assert rig.json("status")["reactors"] == []
    for stream in ("event", "emit", "inbox"):
        names = rig.with_store(lambda store, s=stream: store.streams[s].consumer_names())
        assert not [name for name in names if name.startswith("probe")]
