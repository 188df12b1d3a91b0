"""Captures of the reactors that we ship replay to the decision that they hold."""

import json
from pathlib import Path

import pytest
import yaml

from bus.api import loader
from bus.sandbox import wait_until
from bus.testing import Harness
from reactors._demo.scenes._shinyproxy import IDLE, Operator, Server
from reactors._demo.scenes._tekton import load
from tests.examples.conftest import EXAMPLES, install  # noqa: F401
from tests.progress import handled
from tests.termination.cases import CASES
from tests.termination.test_cluster import prepared


def replayed(stack, folder: Path, reactor, obj):
    """The verbs of the decision, once the replica, `publish` and the harness have all come to it."""
    done = stack.cli("capture", obj["kind"], obj["metadata"]["name"], "-n", stack.namespace)
    assert done.returncode == 0, done.stderr
    (path := folder / "capture.yaml").write_text(done.stdout)
    file = yaml.load(done.stdout, yaml.CSafeLoader)
    assert file["reproduces"]
    (answer,) = json.loads(stack.cli("publish", path, "-o", "json").stdout)
    assert (answer["as_captured"], answer["uncaptured"]) == (True, [])
    result = Harness(loader.find(str(reactor))).replay(path)
    assert (result.error, result.explanation) == ("", file["decision"].get("explanation", ""))
    return [write.verb for write in result.writes]


def test_termination(stack, tmp_path):
    stack.spawn("bridge")
    stack.spawn("run", "termination", "--dry-run")
    case = next(name for name, each in CASES.items() if {"status", "pod-delete"} <= set(each["writes"]))
    run, pod = load(stack.api, *prepared(stack, case))
    handled(stack, "termination_dry-run", run)
    assert {"status", "delete"} <= set(replayed(stack, tmp_path, "termination", run))
    assert stack.api.refresh(pod) == pod


@pytest.mark.slow
def test_recycling(stack, tmp_path):
    stack.spawn("bridge")
    settings = {"KUBEREACTOR_RECYCLING_WAIT": "0.5", "KUBEREACTOR_RECYCLING_RECHECK": "0.3"}
    stack.spawn("run", "recycling", "--dry-run", env=settings)
    operator = Operator(stack.api, stack.namespace, "apps", "2.2")
    with Server(IDLE) as server:
        operator.roll_out(operator.spec("old"), server.address)
        operator.roll_out(operator.spec("new"))
        wait_until(lambda: "ReplicaSet" in stack.cli("plan", "--verb", "delete").stdout, "the plan", 60)
        assert "delete" in replayed(stack, tmp_path, "recycling", operator.resource)


@pytest.mark.slow
def test_website(install, tmp_path):  # noqa: F811
    it = install("website.py")
    it.bridge()
    it.replica()
    it.create("v1", "Secret", "blog-login", stringData={"KEY": "a-secret"})
    site = it.create(
        "acme.dev/v1", "Website", "blog", spec={"html": "hi", "expose": True, "secret": "blog-login"}
    )
    wait_until(lambda: it.api.refresh(site).get("status"), "the first run", 60)
    it.settle()
    assert replayed(it.rig, tmp_path, EXAMPLES / "website.py", site) == []
    assert it.rig.cli("pause", "website").returncode == 0
    it.api.patch(site, {"spec": {"html": "bye", "expose": False, "replicas": 2}})
    assert replayed(it.rig, tmp_path, EXAMPLES / "website.py", site) == ["apply", "apply", "delete", "status"]
    assert {method for method, _, _ in it.proxy.calls} == {"GET"}
