"""The five built-in reactors under every fault."""

import pytest

from reactors._demo.scenes._shinyproxy import IDLE
from reactors.recycling.reactor import reactor as recycling
from reactors.registration.reactor import reactor as registration
from reactors.reporting.reactor import reactor as reporting
from reactors.termination.reactor import reactor as termination
from reactors.validation.reactor import reactor as validation
from tests.recycling.site import WHOLE, Site, WorldApi
from tests.registration import test_reactor as proxy
from tests.reporting.armada import pod
from tests.termination.cases import LONG_AFTER, objects_of
from tests.validation.jobs import job, role


@pytest.mark.parametrize("containers", [("tensorlow", "tensorflow"), ("tensorflow", "tensorlow")])
def test_validation(verify, containers):
    def story(world):
        for name in containers:
            stored = job(Worker=role(name))
            world.deliver(stored)
        found = world.get(stored["apiVersion"], stored["kind"], stored["metadata"]["name"], "default")
        assert len(found.get("status", {}).get("conditions") or ()) == (name == "tensorlow")

    assert verify(validation, story).failing == []


@pytest.mark.parametrize(
    "name", ["fail-timeout", "step-oom-next-step-blocked", "duplicate-pod", "pod-name-never-saved"]
)
def test_termination(verify, name):
    run, its_pod = objects_of(name)

    def story(world):
        stored = world.put(its_pod)
        world.deliver(run)
        assert world.get("v1", "Pod", stored["metadata"]["name"], stored["metadata"]["namespace"]) != stored

    assert verify(termination, story, now=LONG_AFTER).failing == []


def test_reporting(verify):
    def story(world):
        for phase in ("Pending", "Running", "Succeeded"):
            world.deliver(pod(phase))
        world.deliver(pod(), deleted=True)
        [state] = [run["state"] for key, run in world.state.items() if key.startswith("run/")]
        ends.append(state)

    ends = []
    assert verify(reporting, story, without="unseen").failing == []
    assert set(ends) == {"SUCCEEDED"}
    # If the pod ends and goes while no bridge watches, nobody can know how it ended.
    assert verify(reporting, story).failing == []
    assert set(ends) == {"SUCCEEDED", "UNKNOWN"}


def test_registration(verify):
    def story(world):
        world.reply("GET", proxy.CONFIG, json=proxy.listing({"us-east1": [proxy.EAST]}))
        world.reply("HEAD", proxy.EAST, status=307)
        claims = {"email": "nodes@example.test", "google": {"compute_engine": {"instance_name": "vm-1"}}}
        world.reply("GET", f"{proxy.ACCOUNT}/identity", body=proxy.identity(claims))
        world.reply("GET", f"{proxy.ACCOUNT}/token", json={"access_token": "an-access-token"})
        world.reply("POST", proxy.REGISTER, json={"hostname": "new.example.test", "backendID": "new-id"})
        world.deliver(proxy.config_map())
        world.advance(60)
        assert proxy.stored(world)["data"] == proxy.NEW

    settings = {"zone": "us-east1-b", "config": proxy.CONFIG, "metadata_url": proxy.METADATA}
    assert verify(registration, story, settings=settings).failing == []


@pytest.mark.slow
def test_recycling(verify):
    def story(world):
        site = Site(lambda *_, **__: world)
        old = site.replaced(IDLE)
        site.look()
        for _ in range(2):
            world.advance(180)
            site.collect_garbage()
        assert (site.left_of(old), site.left_of(site.latest)) == ([], WHOLE)

    assert verify(recycling, story, now=WorldApi(lambda *_, **__: None).now).failing == []
