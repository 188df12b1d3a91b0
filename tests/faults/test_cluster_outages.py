"""Faults of the API server and etcd, on a sandbox that no other test shares."""

import shutil

import pytest

from bus.sandbox import RequestFailed, Sandbox, wait_until
from tests.rig import API, KIND, wait_for_log


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as box:
        yield box


def is_expired(rig, version):
    path = rig.api.path(API, KIND, namespace=rig.namespace)
    try:
        first = rig.api.request("GET", f"{path}?watch=true&timeoutSeconds=1&resourceVersion={version}")
    except RequestFailed as error:
        return error.status == 410
    return first["type"] == "ERROR" and first["object"]["code"] == 410


@pytest.mark.slow
def test_exactly_the_changes_made_while_the_bridge_was_down_arrive_across_a_410(rig):
    old = {name: rig.create(name, n=0) for name in ("same", "edited", "deleted", "reborn")}
    bridge, _ = rig.start()
    last_seen = max(call["version"] for call in rig.calls())
    bridge.kill()
    rig.edit(old["edited"], n=1)
    rig.api.delete(old["deleted"])
    rig.api.delete(old["reborn"])
    reborn = rig.create("reborn", n=1)
    rig.box.apiserver.kill()
    rig.box.apiserver.start()
    rig.api.list(API, KIND, rig.namespace)
    wait_until(lambda: is_expired(rig, last_seen), "the old version to get a 410")
    bridge.start()
    rig.settle()
    uid = {name: obj["metadata"]["uid"] for name, obj in old.items()}
    assert sorted((call["name"], call["deleted"], call["uid"], call["n"]) for call in rig.calls()[4:]) == [
        ("deleted", True, uid["deleted"], 0),
        ("edited", False, uid["edited"], 1),
        ("reborn", False, reborn["metadata"]["uid"], 1),
        ("reborn", True, uid["reborn"], 0),
    ]


def test_an_api_server_that_is_away_spends_no_attempt(rig):
    bridge, probe = rig.start()
    probe.stop()
    widget = rig.create("a", mark=True)
    wait_until(lambda: rig.event_of("a"), "the event")
    rig.box.apiserver.kill()
    probe.start()
    rig.handled("a", "start", times=5)
    rig.problem(r"1 waiting \(outage\)")
    rig.box.apiserver.start()
    rig.handled("a")
    assert rig.api.refresh(widget)["metadata"]["labels"] == {"marked": "yes"}
    assert bridge.running
    assert rig.letters(0) == []


@pytest.mark.slowest
def test_the_bus_converges_to_a_restored_etcd(rig):
    box, snapshot = rig.box, rig.directory / "snapshot"

    def with_servers_down(action):
        box.apiserver.kill()
        box.etcd.stop()
        action()
        box.etcd.start()
        box.apiserver.start()
        wait_until(lambda: answers(rig), "Widgets to be served")

    edited, deleted = rig.create("edited", n=0), rig.create("deleted", n=0)
    rig.create("same")
    with_servers_down(lambda: shutil.copytree(box.etcd.data, snapshot))
    bridge, _ = rig.start()
    for n in range(1, 101):
        rig.edit(edited, n=n)
    rig.api.delete(deleted)
    rig.create("newer")
    rig.settle()
    newest = rig.handled("edited", n=100)["version"]
    with_servers_down(lambda: (shutil.rmtree(box.etcd.data), snapshot.rename(box.etcd.data)))
    wait_for_log(bridge, "watch is watching", times=2)
    rig.settle()
    last = {call["name"]: (call["deleted"], call["n"]) for call in rig.calls()}
    assert last == {"same": (False, None), "edited": (False, 0), "deleted": (False, 0), "newer": (True, None)}
    assert int(rig.edit(edited, n=-1)["metadata"]["resourceVersion"]) < newest
    rig.handled("edited", n=-1)


def answers(rig):
    try:
        return rig.api.list(API, KIND, rig.namespace)
    except RequestFailed:
        return False
