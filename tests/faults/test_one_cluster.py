"""P11: a prefix belongs to one cluster. The shared sandbox is staging, and a second one is prod."""

import json
import time

import pytest

from bus.sandbox import Sandbox, wait_until
from tests.proxies import ApiProxy, status
from tests.rig import API, CRD, KIND, logged, wait_for_log


@pytest.fixture(scope="module")
def prod():
    with Sandbox() as box:
        box.api.install_crd(CRD)
        yield box


@pytest.fixture
def in_prod(rig, prod):
    prod.api.namespace(rig.namespace)
    return {"KUBECONFIG": str(prod.kubeconfig)}


def kubeconfig_of(boxes, current):
    config = {"apiVersion": "v1", "kind": "Config", "current-context": current}
    for section in ("clusters", "users"):
        config[section] = [
            json.loads(box.kubeconfig.read_text())[section][0] | {"name": name} for name, box in boxes.items()
        ]
    config["contexts"] = [{"name": name, "context": {"cluster": name, "user": name}} for name in boxes]
    return json.dumps(config)


def refusal_of(process):
    wait_until(lambda: not process.running, f"{process.name} to end")
    assert process.returncode == 2
    return process.tail(1)


def sequences(rig):
    return {key: message.sequence for key, message in rig.messages("event").items()}


@pytest.mark.slow
def test_use_context_moves_no_running_process_and_a_restarted_one_is_refused(rig, prod, in_prod):
    boxes, file = {"staging": rig.box, "prod": prod}, rig.directory / "kubeconfig"
    file.write_text(kubeconfig_of(boxes, "staging"))
    twin = prod.api.create(rig.widget("twin", mark=True))
    rig.create("only-in-staging")
    bridge, probe = rig.start(KUBECONFIG=str(file), KUBEREACTOR_RESYNC="1")

    file.write_text(kubeconfig_of(boxes, "prod"))
    rig.create("twin", mark=True, every=0.1)
    rig.handled("twin", times=3)
    probe.stop()
    bridge.stop()
    events, terms = sequences(rig), len(logged(bridge, "leading"))

    other_version = rig.probe(PROBE_VERSION="2", **in_prod)
    for process in (bridge.start(), probe.start(), other_version):
        refusal = refusal_of(process)
        assert all(part in refusal for part in (rig.box.apiserver.url, prod.apiserver.url, "move-cluster"))
    assert len(logged(bridge, "leading")) == terms
    assert sequences(rig) == events
    assert rig.with_store(lambda store: store.control.registrations())["probe"].declaration.version == "1"
    assert prod.api.refresh(twin) == twin
    assert not rig.calls(deleted=True)
    assert "belongs to this cluster" in rig.cli("doctor").stdout
    assert "problem the prefix" in rig.cli("doctor", env=in_prod).stdout


@pytest.mark.slow
@pytest.mark.parametrize("keep_work", [False, True])
def test_a_move_on_purpose_hands_on_old_objects_only_if_asked(rig, prod, in_prod, keep_work):
    rig.create("old", every=0.1)
    bridge, probe = rig.bridge(), rig.probe()
    rig.handled("old")
    prod.api.create(rig.widget("new"))
    move = ["move-cluster", *["--keep-work"] * keep_work]
    assert "still running" in rig.cli(*move, "--yes", env=in_prod).stderr
    probe.stop()
    bridge.stop()
    assert "Add --yes" in rig.cli(*move, env=in_prod).stderr
    assert "nothing was changed" in rig.cli(*move, "--yes").stdout
    assert rig.event_of("old")

    moved_at = time.time()
    assert rig.cli(*move, "--yes", env=in_prod).returncode == 0
    wait_for_log(rig.bridge(**in_prod), "watch is watching")
    rig.probe(**in_prod)
    rig.handled("new")
    if keep_work:
        rig.handled("old", deleted=True)
    else:
        assert not rig.event_of("old")
        assert not [call for call in rig.calls("old", "start") if call["at"] > moved_at]
    assert "belongs to the cluster" in refusal_of(bridge.start())


JANITOR = f"""
from bus import Again, Reactor

reactor = Reactor("janitor")
reactor.writes({API!r}, {KIND!r}, "delete")


@reactor.on({API!r}, {KIND!r})
async def sweep(event, ctx):
    if unused := await ctx.get({API!r}, {KIND!r}, "unused", event.namespace):
        await ctx.delete(unused, reason="it is unused")
    return Again(after=0.2)
"""


@pytest.mark.parametrize("drops_headers", [False, True])
def test_a_running_replica_stops_when_another_cluster_takes_over_its_url(rig, prod, in_prod, drops_headers):
    (source := rig.directory / "janitor.py").write_text(JANITOR)
    rig.create("a")
    theirs = prod.api.create(rig.widget("unused"))
    with ApiProxy(rig.box) as gateway:
        if drops_headers:
            gateway.passed_on.clear()
        rig.bridge()
        replica = rig.spawn("run", source, env=gateway.env)
        wait_until(lambda: sum(path.endswith("/unused") for _, path, _ in gateway.calls) > 3, "some runs")
        gateway.rule = lambda *_: (503, status(503, "ServiceUnavailable"))
        gateway.apiserver, gateway.added["Authorization"] = prod.apiserver, f"Bearer {prod.apiserver.token}"
        gateway.rule = lambda *_: None
        assert "belongs to the cluster" in refusal_of(replica)
    assert prod.api.refresh(theirs) == theirs
