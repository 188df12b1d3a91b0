"""Requests and calls meet the same brakes as writes to the cluster, and a test event makes none."""

import json

import pytest
import yaml

from bus.sandbox import NatsServer, wait_until
from tests.proxies import ApiProxy
from tests.rig import API, KIND, Rig, wait_for_log

REACTOR = f"""
from pathlib import Path

from bus import Reactor

reactor = Reactor("accounts")


@reactor.on({API!r}, {KIND!r})
async def remove(event, ctx):
    spec = event.object["spec"]
    if "url" in spec:
        await ctx.http(spec["method"], spec["url"], destructive=spec.get("why"))
    if "file" in spec:
        ctx.explain(await ctx.call("read it", Path(spec["file"]).read_text, read_only=True))


@reactor.finalizer({API!r}, {KIND!r}, name="example.test/account")
async def release(event, ctx):
    pass
"""


@pytest.fixture(scope="module")
def rig(sandbox, tmp_path_factory):
    directory = tmp_path_factory.mktemp("outside")
    with NatsServer(directory) as server, Rig(sandbox, server, directory) as shared:
        (source := directory / "accounts.py").write_text(REACTOR)
        shared.bridge()
        cap = {"KUBEREACTOR_DESTRUCTIVE_PER_MINUTE": "2"}
        shared.replica = shared.spawn("run", source, "--require-approval", env=cap)
        wait_for_log(shared.replica, "working")
        yield shared


def publish(rig, *documents, flags=()):
    done = rig.cli("publish", "-", "-o", "json", *flags, input=yaml.safe_dump_all(documents))
    return json.loads(done.stdout)


@pytest.mark.slow
def test_destructive_requests_wait_for_approval_and_the_cap_and_are_logged(rig):
    with ApiProxy(rig.box) as service:
        service.rule = lambda *_: (200, {})
        for name in "abc":
            rig.create(name, method="DELETE", url=f"{service.url}/{name}")
        rig.create("d", method="GET", url=f"{service.url}/d", why="this GET wipes it")
        wait_until(lambda: len(rig.json("plan", "-n", rig.namespace)) == 4, "four waiting requests")
        assert not service.requests
        assert rig.cli("deny", "--kind", "GET", "-n", rig.namespace, "--yes").stdout == "denied 1 write\n"
        assert rig.cli("approve", "-n", rig.namespace, "--yes", "--by", "ada").stdout == "approved 3 writes\n"
        rig.problem("the cap on destructive writes is reached")
        logged = wait_until(lambda: (found := rig.json("log", "--destructive"))[1:] and found, "the log")
        assert [method for _, method, _ in service.requests] == ["DELETE", "DELETE"]
    assert [(each["verb"], each["approved_by"]) for each in logged] == [("http", "ada")] * 2


def test_a_test_event_gets_a_read_only_calls_result_from_a_stub(rig):
    (private := rig.directory / "private").write_text("only for the reactor")
    widget = rig.widget("nosy", file=str(private))
    [unstubbed] = publish(rig, widget)
    assert (unstubbed["outcome"], "has no stub" in unstubbed["error"]) == ("rejected", True)
    stub = {"apiVersion": "kubereactor/v1", "kind": "CallResult", "name": "read it"}
    assert publish(rig, widget, stub | {"result": "made up"})[0]["explanation"] == "made up"
    assert publish(rig, widget, stub | {"error": "it is down"})[0]["error"] == "RuntimeError: it is down"


@pytest.mark.parametrize("finalizers", [[{"name": "x"}], [["x"]], [None], "x", {"x": 1}])
def test_no_odd_test_event_ends_the_replica(rig, finalizers):
    odd = rig.widget("odd")
    odd["metadata"]["finalizers"] = finalizers
    assert publish(rig, odd, flags=["--deleted"])
    assert rig.replica.running
