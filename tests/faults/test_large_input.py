"""Long names, large objects and many namespaces."""

import json
import resource

import pytest

from benchmarks import bulk
from benchmarks.memory import peak_bytes
from bus.sandbox import NatsServer, wait_until
from tests import forks
from tests.rig import DEFAULT_LEASE, Rig, logged, wait_for_log

RBAC = "rbac.authorization.k8s.io/v1"
ROLES = f"""
from pathlib import Path
from bus import Reactor, Reject
reactor = Reactor("roles")
reactor.writes("v1", "Event", "create")

@reactor.on("{RBAC}", "Role", labels="chosen")
async def see(event, ctx):
    how = "deleted" if event.deleted else "left" if event.left else "woken" if event.woken else "live"
    ctx.log.info(f"{{how}} {{len(event.name)}}.")
    if event.name == "waker":
        await ctx.wake("{RBAC}", "Role", event.object["metadata"]["annotations"]["wake"], event.namespace)
    elif how == "live":
        await ctx.report(event.object, "Seen", "it has a long name")
        raise Reject("once")
"""
MAPS = """
from bus import Reactor
reactor = Reactor("maps")

@reactor.on("v1", "ConfigMap")
async def see(event, ctx):
    ctx.log.info("saw " + event.name)
"""


def run(rig, source):
    (file := rig.directory / "reactor.py").write_text(source)
    return rig.spawn("run", file)


def role(rig, name, **annotations):
    metadata = {
        "name": name,
        "namespace": rig.namespace,
        "labels": {"chosen": ""},
        "annotations": annotations,
    }
    return rig.api.create({"apiVersion": RBAC, "kind": "Role", "metadata": metadata})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["名" * 460, "a" * 4200, "b" * 100_000], ids=["CJK", "4200", "100kB"])
def test_a_role_with_a_very_long_name_is_handled_like_any_other(rig, name):
    bridge, replica, path = rig.bridge(), run(rig, ROLES), f"{rig.namespace}/{name}"
    created = role(rig, name)
    [letter] = rig.letters()
    assert (letter["name"], letter["cause"]) == (name, "once")
    assert len(letter["event"]["subject"].encode()) <= 4096
    [notice] = rig.api.list("v1", "Event", rig.namespace)
    assert notice["involvedObject"]["name"] == name
    told = rig.json("why", "Role", path)
    assert [each["outcome"] for each in told["decisions"] + told["journal"]] == ["dead", "dead"]

    assert rig.cli("dead", "replay", "--object", path).returncode == 0
    rig.letters(0)
    assert rig.cli("trigger", "Role", path).returncode == 0
    wait_for_log(replica, f"woken {len(name)}.", times=2)
    role(rig, "waker", wake=name)
    wait_for_log(replica, f"woken {len(name)}.", times=3)
    rig.api.patch(created, {"metadata": {"labels": None}})
    wait_for_log(replica, f"left {len(name)}.")
    rig.api.patch(created, {"metadata": {"labels": {"chosen": ""}}})
    rig.api.delete(created)
    wait_for_log(replica, f"deleted {len(name)}.")
    assert len(logged(bridge, "leading")) == 1


@pytest.mark.parametrize("limit", ["max_payload", "max_msg_size"])
def test_an_object_that_nats_cannot_take_is_logged_and_the_rest_carry_on(sandbox, tmp_path, limit):
    async def limit_the_stream(store):
        await store.ready()
        config = (await store.streams["event"].api("STREAM.INFO"))["config"]
        return await store.streams["event"].api("STREAM.UPDATE", config | {limit: 65536})

    config = "max_payload: 65536" if limit == "max_payload" else ""
    with NatsServer(tmp_path, config) as server, Rig(sandbox, server, tmp_path) as rig:
        assert config or rig.with_store(limit_the_stream)
        role(rig, "a" * 100_000)
        role(rig, "large", padding="x" * 100_000)
        bridge, replica = rig.bridge(), run(rig, ROLES)
        wait_for_log(replica, "live 5.")
        wait_for_log(bridge, "watch is watching")
        assert len(logged(bridge, "an object cannot go on the bus")) == 1
        assert len(logged(bridge, "leading")) == 1


def test_a_declaration_too_big_for_nats_ends_the_replica_with_what_to_change(sandbox, tmp_path):
    with NatsServer(tmp_path, "max_payload: 16384") as server, Rig(sandbox, server, tmp_path) as rig:
        replica = rig.probe(KUBEREACTOR_NAMESPACES=",".join(f"team-{n}" for n in range(500)))
        wait_until(lambda: not replica.running, "the replica to end")
        assert replica.returncode == 2
        assert all(part in replica.tail(1) for part in ("500 watches", "max_payload=16384", "NAMESPACES"))


@pytest.mark.slowest
@pytest.mark.parametrize(
    ("count", "text"), [(300, "the key is " * 13_600), (30, "key=a " * 150_000)], ids=["large", "hard"]
)
def test_large_objects_that_need_masking_take_one_term_and_little_memory(private_rig, count, text):
    rig = private_rig
    for n in range(count):
        metadata = {"name": f"m{n}", "namespace": rig.namespace}
        rig.api.create(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"text": text}}
        )
    bridges = [rig.bridge(**DEFAULT_LEASE, **forks.NO_FORK) for _ in range(2)]
    wait_for_log(run(rig, MAPS), "saw m", times=count)
    assert sum(len(logged(each, "leading")) for each in bridges) == 1
    assert max(peak_bytes(each.pid) for each in bridges) < 110e6


@pytest.mark.slowest
def test_a_bridge_lists_and_compares_50000_objects_within_100_mb(private_rig):
    rig = private_rig
    bulk.load(rig.box, (rig.widget(f"w{n}", n=n) for n in range(50_000)))
    wait_for_log(probe := rig.probe(**DEFAULT_LEASE), "working")
    probe.stop()
    for _ in ("first list", "comparison"):
        bridge = rig.bridge(**DEFAULT_LEASE, **forks.NO_FORK)
        wait_until(lambda: logged(bridge, "watch is watching"), "the end of the list", 300)  # noqa: B023
        wait_until(lambda: due(rig, bridge) == 50_000, "the backlog to be counted", 120)  # noqa: B023
        assert peak_bytes(bridge.pid) <= 100e6
        bridge.stop()


def due(rig, bridge):
    report = rig.with_store(lambda store: store.control.report.read()).value
    return f"-{bridge.pid}-" in report.leader and report.due.get("probe")


@pytest.fixture
def few_files():
    """Children inherit the soft limit that many shells and containers have."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft, 512), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.slowest
def test_validation_flags_jobs_in_120_namespaces(private_rig, few_files):
    rig, namespaces = private_rig, [f"team-{n}" for n in range(120)]
    rig.env |= DEFAULT_LEASE | {"KUBEREACTOR_NAMESPACES": ",".join(namespaces)}

    def create_invalid_job(namespace):
        rig.api.namespace(namespace)
        metadata = {"name": "invalid", "namespace": namespace}
        rig.api.create({"apiVersion": "kubeflow.org/v1", "kind": "TFJob", "metadata": metadata, "spec": {}})

    for namespace in namespaces[::50]:
        create_invalid_job(namespace)
    bridge, replica = rig.bridge(), rig.spawn("run", "validation")
    wait_until(lambda: bridge.output().count("watch is watching") == 8 * len(namespaces), "every watch", 180)
    create_invalid_job(namespaces[-1])
    for namespace in (*namespaces[::50], namespaces[-1]):
        wait_until(lambda: rig.api.list("v1", "Event", namespace), f"a warning in {namespace}")  # noqa: B023
    assert len(logged(bridge, "leading")) == 1
    assert not [line for line in map(json.loads, replica.output().splitlines()) if line["level"] == "error"]
