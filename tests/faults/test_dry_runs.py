"""P8, and what a change of version or watches does."""

import pytest

from bus.sandbox import wait_until
from tests.proxies import ApiProxy
from tests.rig import wait_for_log

SWEEPING = {"KUBEREACTOR_SWEEP": "1"}


def test_a_dry_run_takes_no_event_and_changes_nothing_and_arming_handles_everything_afresh(rig):
    with ApiProxy(rig.box) as proxy:
        rig.bridge()
        rig.probe("--dry-run", **proxy.env)
        rig.create("victim")
        marked = rig.create("a", mark=True, destroy="victim", emit={"id": "1"}, post=f"{proxy.url}/hook")
        rig.create("bad", reject="no")
        rig.settle(dry_run=True)
        assert not proxy.real_writes()
        assert rig.api.refresh(marked) == marked
        assert not rig.messages("emit")
        assert not rig.messages("audit")
        plan = {(each["verb"], each["namespace"]): each["count"] for each in rig.json("status", "--plan")}
        assert plan == {(verb, rig.namespace): 1 for verb in ("update", "report", "delete", "http", "emit")}
        assert "would delete Widget" in rig.cli("why", "Widget", f"{rig.namespace}/victim").stdout

        rig.probe()
        rig.handled("victim", deleted=True, dry_run=False)
        for n in range(20):
            rig.create(f"w{n}")
        rig.settle(dry_run=False)
        assert proxy.real_writes() == ["/hook"]
    for dry_run in (False, True):
        assert len([call for call in rig.calls(dry_run=dry_run) if call["name"].startswith("w")]) == 20
    assert sorted(letter["dry_run"] for letter in rig.letters(2)) == [False, True]


@pytest.mark.slow
def test_a_new_version_handles_every_object_afresh_and_so_does_a_rollback(rig):
    rig.create("plain")
    rig.create("asleep", every=3600)
    _, first = rig.start()
    second = rig.probe(PROBE_VERSION="2")
    wait_for_log(first, "standing by")
    rig.handled("plain", pid=second.pid)
    rig.handled("asleep", pid=second.pid)
    second.kill()
    rig.handled("plain", pid=first.pid, times=2)
    rig.handled("asleep", pid=first.pid, times=2)


@pytest.mark.slow
def test_a_watch_that_nobody_asks_for_ends_and_leaves_nothing_behind(rig):
    rig.create("a", {"probe": "yes"})
    bridge, old = rig.start(**SWEEPING, KUBEREACTOR_RESYNC="2")
    old_watch = rig.event_of("a").key.partition(".")[0]
    old.stop()
    rig.probe(PROBE_LABELS="probe=yes")
    rig.handled("a", times=2)
    wait_for_log(bridge, "watch ended")
    for stream in ("event", "record"):
        wait_until(lambda s=stream: not any(old_watch in key for key in rig.messages(s)), f"{stream}s to go")
    names = rig.with_store(lambda store: store.streams["event"].consumer_names())
    assert len([name for name in names if name.startswith("probe")]) == 1
    assert not rig.calls(deleted=True)
