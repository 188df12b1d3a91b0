"""P1 and P2: what the bridge publishes when the watch, its access or the bridge itself fails."""

import collections
import json
import os
import signal

import pytest

from benchmarks import bulk
from bus.model import envelope
from bus.sandbox import minimal_crd, wait_until
from tests.freezing import freeze
from tests.proxies import ApiProxy, TcpProxy, kubeconfig_through, status
from tests.rig import API, DEFAULT_LEASE, KIND, logged, wait_for_log
from tests.roles import bind

GONE = status(410, "Expired")


@pytest.mark.parametrize("where", ["http status", "inside the stream"])
def test_a_410_of_a_watch_leads_to_a_relist(rig, where):
    kept, doomed = rig.create("kept"), rig.create("doomed")
    with ApiProxy(rig.box) as proxy:
        bridge, _ = rig.start(KUBEREACTOR_WATCH_TIMEOUT="1", **proxy.env)
        answer = (410, GONE) if where == "http status" else (200, {"type": "ERROR", "object": GONE})
        proxy.rule = lambda _, path: "watch=true" in path and answer
        wait_for_log(bridge, "watch is waiting")
        rig.api.delete(doomed)
        assert rig.handled("doomed", deleted=True)["inferred"]
        proxy.rule = lambda *_: None
        rig.settle()
    assert [call["uid"] for call in rig.calls("kept")] == [kept["metadata"]["uid"]]


@pytest.mark.slow
def test_a_deletion_is_never_inferred_from_an_incomplete_list(rig):
    bulk.load(rig.box, (rig.widget(f"w{n:03}") for n in range(600)))
    bridge, _ = rig.start()
    bridge.stop()
    rig.api.delete(rig.widget("w000"))
    with ApiProxy(rig.box) as proxy:
        proxy.rule = lambda _, path: "continue=" in path and (410, GONE)
        rig.bridge(**proxy.env)
        wait_until(lambda: sum("continue=" in path for *_, path in proxy.requests) >= 3, "three broken lists")
        assert not rig.calls(deleted=True)
        proxy.rule = lambda *_: None
        rig.handled("w000", deleted=True)
        rig.settle()
    assert len(rig.calls()) == 601


@pytest.mark.slow
def test_a_frozen_watch_is_noticed_resumed_and_counted(rig):
    with TcpProxy(rig.box.apiserver.port) as proxy:
        kubeconfig = kubeconfig_through(rig.box, f"https://127.0.0.1:{proxy.port}")
        rig.start(KUBECONFIG=kubeconfig, KUBEREACTOR_WATCH_TIMEOUT="2", KUBEREACTOR_API_TIMEOUT="3")
        proxy.freeze()
        rig.create("meanwhile")
        rig.handled("meanwhile")
        wait_until(lambda: rig.json("status")["watches"][0]["freezes"], "the freeze to be counted")


@pytest.mark.slow
def test_a_second_bridge_takes_over_from_a_killed_one_within_15_seconds(rig):
    first, _ = rig.start(**DEFAULT_LEASE)
    second = rig.bridge(**DEFAULT_LEASE)
    wait_for_log(second, "connected")
    assert not logged(second, "leading")
    first.kill()
    rig.create("after")
    rig.handled("after", within=15)


@pytest.mark.slow
def test_a_paused_bridge_that_resumes_cannot_overwrite_newer_state(rig):
    widget = rig.create("a", n=0)
    with TcpProxy(rig.box.apiserver.port) as proxy:
        kubeconfig = kubeconfig_through(rig.box, f"https://127.0.0.1:{proxy.port}")
        first = rig.bridge(KUBECONFIG=kubeconfig)
        rig.probe()
        rig.settle()
        rig.bridge()
        freeze(first.pid)
        # These wait in the paused bridge's socket, and the last edit never reaches it.
        for n in range(1, 20):
            rig.edit(widget, n=n)
        rig.handled("a", n=19)
        proxy.freeze(new_ones_too=True)
        rig.edit(widget, n=20)
        rig.handled("a", n=20)
        before = rig.event_of("a")
        os.kill(first.pid, signal.SIGCONT)
        wait_for_log(first, "no longer leading")
        rig.settle()
    assert rig.event_of("a").sequence == before.sequence
    assert [call["n"] for call in rig.calls("a")] == [0, 19, 20]


@pytest.mark.parametrize("bridge_is_down", [False, True])
def test_leaving_the_selector_is_not_a_deletion(rig, bridge_is_down):
    leaver, doomed = (rig.create(name, {"probe": "yes"}) for name in ("leaver", "doomed"))
    bridge, _ = rig.start(PROBE_LABELS="probe=yes")
    if bridge_is_down:
        bridge.stop()
    rig.api.patch(leaver, {"metadata": {"labels": {"probe": None}}})
    rig.api.delete(doomed)
    bridge.start()
    assert not rig.handled("leaver", left=True)["deleted"]
    assert rig.handled("doomed", deleted=True)["inferred"] == bridge_is_down
    rig.api.patch(leaver, {"metadata": {"labels": {"probe": "yes"}}})
    rig.handled("leaver", left=False, times=2)


@pytest.mark.slow
def test_losing_access_is_reported_and_is_not_a_deletion(rig):
    rig.create("a")
    binding = bind(rig, "bridge", "list", "watch")
    rig.bridge(KUBECONFIG=str(rig.box.kubeconfig_for(rig.namespace, "bridge")), KUBEREACTOR_WATCH_TIMEOUT="1")
    rig.probe()
    rig.settle()
    rig.api.delete(binding)
    rig.problem(r"Widget.* is waiting: .*cannot (list|watch)")
    rig.create("meanwhile")
    bind(rig, "bridge", "list", "watch")
    rig.handled("meanwhile")
    rig.settle()
    assert not rig.calls(deleted=True)
    assert len(rig.calls("a")) == 1


@pytest.mark.slow
def test_a_kind_waits_for_its_crd_while_the_rest_carry_on(rig):
    group = f"{rig.prefix}.test"
    crd = minimal_crd(group, "Gadget", "v1")
    source = rig.directory / "gadgets.py"
    source.write_text(
        "from bus import Reactor\nreactor = Reactor('gadgets')\n"
        f"@reactor.on('{group}/v1', 'Gadget')\n"
        "async def see(event, ctx):\n    ctx.log.info('saw ' + event.name)\n"
    )
    rig.start()
    gadgets = rig.spawn("run", source)

    def is_waiting():
        found = rig.json("status")
        watch = next((each for each in found["watches"] if each["kind"] == "Gadget"), {})
        return watch.get("state") == "waiting" and "does not serve" in watch["reason"] and found["healthy"]

    for name in ("first", "second"):
        wait_until(is_waiting, "the kind to be reported as waiting")
        rig.create(name)
        rig.handled(name)
        rig.api.install_crd(crd)
        metadata = {"name": name, "namespace": rig.namespace}
        rig.api.create({"apiVersion": f"{group}/v1", "kind": "Gadget", "metadata": metadata})
        wait_for_log(gadgets, f"saw {name}")
        rig.api.delete(crd)


def test_reactors_share_one_api_watch_and_a_restart_publishes_nothing(rig):
    rig.create("dots.in.a.name")
    with ApiProxy(rig.box) as proxy:
        bridge = rig.bridge(**proxy.env)
        rig.probe()
        rig.probe(PROBE_NAME="other")
        rig.handled("dots.in.a.name", times=2)
        wait_until(lambda: any("watch=true" in path for *_, path in proxy.requests), "the watch")
        assert sum("watch=true" in path for *_, path in proxy.requests) == 1
        before = rig.messages("event")
        bridge.stop()
        wait_for_log(rig.bridge(), "watch is watching")
    [(key, message)] = rig.messages("event").items()
    assert message.sequence == before[key].sequence
    assert key.split(".")[1:3] == [rig.namespace, "dots%2Ein%2Ea%2Ename"]
    assert "managedFields" not in json.loads(message.data)["data"]["metadata"]


@pytest.mark.slowest
def test_2000_deletions_on_a_watch_with_a_selector_cost_few_lists(rig):
    chosen = {"probe": "yes"}
    bulk.load(rig.box, (rig.widget(f"w{n}", chosen) for n in range(2000)))
    with ApiProxy(rig.box) as proxy:
        wait_for_log(probe := rig.probe(PROBE_LABELS="probe=yes"), "working")
        probe.stop()
        wait_for_log(rig.bridge(**proxy.env, **DEFAULT_LEASE), "watch is watching")
        proxy.requests.clear()
        rig.api.request("DELETE", rig.api.path(API, KIND, namespace=rig.namespace))
        rig.create("fresh", chosen)

        def types():
            return collections.Counter(
                each.event_header.split()[0] for each in rig.messages("event").values()
            )

        wait_until(lambda: types() == {envelope.DELETED: 2000, envelope.CHANGED: 1}, "every event", 60)
        assert sum("limit=" in path for *_, path in proxy.requests) < 500
