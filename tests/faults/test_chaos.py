"""Random edits while everything is killed at random. `--chaos-seconds` and `--chaos-seed` vary the run."""

import collections
import contextlib
import http.client
import random
import sys
import time

import pytest

from benchmarks import bulk
from bus.sandbox import Process, RequestFailed, nats_cluster, wait_until
from tests.rig import API, KIND

OBJECTS = 1000
API_IS_DOWN = (RequestFailed, OSError, http.client.HTTPException)
BLIND_BRIDGE = """
from bus.bridge import main, watcher
async def overlook(self, *_): pass
watcher.Watcher._publish_missing = overlook
main.run()
"""


def rampage(rig, victims, seconds, seed):
    chance = random.Random(seed)
    turns, restarts = [], {}
    next_kill, end = time.monotonic() + 1, time.monotonic() + seconds
    every_victim_fell = False
    while time.monotonic() < end or restarts or not every_victim_fell:
        now = time.monotonic()
        if now > next_kill and (now < end or not every_victim_fell):
            turns = turns or chance.sample(victims, len(victims))
            (victim := turns.pop()).kill()
            every_victim_fell = every_victim_fell or not turns
            restarts[victim], next_kill = now + chance.uniform(0.5, 3), now + chance.uniform(1, 5)
        for victim in [each for each, due in restarts.items() if due < now]:
            Process.start(victim)
            del restarts[victim]
        widget = rig.widget(f"w{chance.randrange(OBJECTS)}", n=chance.randrange(10**9), sleep=0.02)
        with contextlib.suppress(*API_IS_DOWN):
            if not rig.api.refresh(widget):
                rig.api.create(widget)
            elif chance.random() < 0.3:
                rig.api.delete(widget)
            else:
                rig.edit(widget, **widget["spec"])
        time.sleep(0.005)


def listed(rig):
    with contextlib.suppress(*API_IS_DOWN):
        return rig.api.list(API, KIND, rig.namespace)


def differences(rig):
    """Between the cluster and what the reactor last recorded, once it has caught up."""
    wait_until(lambda: listed(rig), "the API server", 120)
    rig.settle()
    recorded = {call["uid"]: None if call["deleted"] else call["n"] for call in rig.calls()}
    actual = {each["metadata"]["uid"]: each["spec"].get("n") for each in listed(rig)}
    return {uid for uid in recorded.keys() | actual.keys() if recorded.get(uid) != actual.get(uid)}


@pytest.fixture(params=["one-node", pytest.param("three-nodes", marks=pytest.mark.slowest)])
def nodes(request, private_rig, tmp_path):
    """The NATS servers that `private_rig` then uses."""
    if request.param == "one-node":
        yield [private_rig.nats]
        return
    with nats_cluster(tmp_path) as servers:
        urls = ",".join(server.url for server in servers)
        private_rig.env |= {"NATS_URL": urls, "KUBEREACTOR_STREAM_REPLICAS": "3"}
        yield servers


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_the_recorded_state_equals_the_clusters(private_rig, nodes, pytestconfig):
    rig = private_rig
    bulk.load(rig.box, (rig.widget(f"w{n}", n=n) for n in range(OBJECTS)))
    victims = [*rig.start(), rig.probe(), *nodes, rig.box.apiserver]
    rampage(rig, victims, pytestconfig.getoption("--chaos-seconds"), pytestconfig.getoption("--chaos-seed"))
    assert not differences(rig)
    assert not rig.calls(phase="overlap")
    assert rig.letters(0) == []
    assert rig.calls(inferred=True), "the run never needed the comparison after a relist"
    versions = collections.defaultdict(list)
    for call in rig.calls(phase="start"):
        versions[call["uid"]].append(call["version"])
    assert all(seen == sorted(seen) for seen in versions.values())


@pytest.mark.slowest
def test_the_chaos_run_fails_if_the_relist_comparison_is_broken(private_rig):
    rig = private_rig
    bulk.load(rig.box, (rig.widget(f"w{n}", n=n) for n in range(OBJECTS)))
    with Process([sys.executable, "-c", BLIND_BRIDGE], rig.directory / "blind.log", rig.env) as bridge:
        probe = rig.probe()
        rig.settle()
        rampage(rig, [bridge, probe, rig.nats], seconds=5, seed=1)
        assert differences(rig)
