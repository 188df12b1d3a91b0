"""A fault that `verify` reports, made to happen to a real replica, gives the end that it predicted."""

import re
from pathlib import Path

import pytest

from bus.sandbox import minimal_crd, wait_until
from bus.verify import faults
from bus.verify.explore import Options, explore
from bus.verify.play import Setup
from tests.verify.planted import KIND, app, build

pytestmark = pytest.mark.slow


def names(objects):
    return sorted(re.sub(r"-[0-9a-f]{8}$", "-random", each["metadata"]["name"]) for each in objects)


def predicted(name, fault):
    """The children without the fault, and in the run that the report shows."""
    setup, others = Setup(*build(name, bug=True)), tuple(each for each in faults.FAULTS if each != fault)
    finding = explore(setup, Options(without=others)).findings[0]
    runs = setup.play(), setup.play(faults.parse(finding.replay))
    right, wrong = (names(each for each in run.objects if each["kind"] != KIND) for run in runs)
    assert right != wrong
    return right, wrong


class Site:
    def __init__(self, rig, name):
        self.rig, self.env = rig, {"PLANTED": name, "PLANTED_NAMESPACE": rig.namespace}
        if not rig.api.refresh(crd := minimal_crd("acme.dev", KIND, "v1")):
            rig.api.install_crd(crd)
        self.bridge = rig.bridge()

    def replica(self, **env):
        return self.rig.spawn("run", Path(__file__).with_name("deployed.py"), env=self.env | env)

    def create(self, **spec):
        return self.rig.api.create(app(**spec) | {"metadata": {"name": "a", "namespace": self.rig.namespace}})

    def children(self):
        api, namespace = self.rig.api, self.rig.namespace
        return names([*api.list("v1", "ConfigMap", namespace), *api.list("v1", "Pod", namespace)])

    def ends_with(self, children):
        wait_until(lambda: self.children() == children, f"the children {children}", 60)
        wait_until(self.rig.is_quiet, "the reactor to have no work left", 60)
        assert self.children() == children


@pytest.mark.parametrize("name", ["first_child_stands_for_all", "random_name_noted_afterwards"])
def test_a_crash(rig, name):
    site, (_, wrong) = Site(rig, name), predicted(name, "crash-after")
    dying = site.replica(PLANTED_DIES="yes")
    site.create()
    wait_until(lambda: not dying.running, "the crash", 60)
    assert dying.returncode == -9
    site.replica()
    site.ends_with(wrong)


def test_a_version_that_is_never_seen(rig):
    site, (right, wrong) = Site(rig, "scales_down_by_one"), predicted("scales_down_by_one", "skip")
    assert (right, wrong) == (["member-0"], ["member-0", "member-2"])
    first, created = site.replica(), site.create(size=3)
    site.ends_with(["member-0", "member-1", "member-2"])
    first.stop()
    for size in (2, 1):
        rig.edit(created, size=size)
    site.replica()
    site.ends_with(wrong)


def test_a_wiped_store(rig):
    name = "remembers_its_child_only_in_the_state"
    site, (right, wrong) = Site(rig, name), predicted(name, "wipe")
    first = site.replica()
    site.create()
    site.ends_with(right)
    first.kill()
    site.bridge.kill()

    async def wipe(client):
        for stream in await client.jetstream().streams_info():
            await client.jetstream().delete_stream(stream.config.name)

    rig.with_nats(wipe)
    Site(rig, name).replica()
    site.ends_with(wrong)
