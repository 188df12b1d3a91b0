"""Twice the input costs about twice the work, whatever is repeated. Work is counted in calls, not timed."""

import sys

import pytest
import yaml

from reactors.validation.rules import validate
from tests.validation.jobs import job, role, trainjob
from tests.validation.test_shinyproxy import PATCHES, shinyproxy
from tests.validation.test_wrappers import appwrapper, searching


def many(count, make):
    return [make(f"name-{number}") for number in range(count)]


def worker(container=None, **pod):
    return job(Worker=role(container=container, pod=pod))


def misnamed_mounts(count):
    mounts = many(count, lambda name: {"name": f"{name}x", "mountPath": f"/{name}"})
    return worker({"volumeMounts": mounts}, volumes=many(count, lambda name: {"name": name}))


def resources(count):
    own = many(count, lambda name: {"name": name, "image": "a", "resources": {"limits": {f"a.b/{name}": 1}}})
    return worker(
        initContainers=own, resources={"limits": dict(many(count, lambda name: (f"a.b/{name}", 1)))}
    )


def devices(count):
    volume = {"name": "a", **dict(many(count, lambda name: (name, 1)))}
    reference = {"fileKeyRef": {"volumeName": "a", "path": "a", "key": "a"}}
    return worker({"env": many(count, lambda name: {"name": name, "valueFrom": reference})}, volumes=[volume])


def patch(count, *operations):
    start = {"op": "add", "path": "/a", "value": many(count, lambda name: [name])}
    return shinyproxy({PATCHES: yaml.safe_dump([start, *(dict(each) for each in operations * count)])})


SHAPES = {
    "misnamed mounts": misnamed_mounts,
    "resources": resources,
    "uses of one odd volume": devices,
    "roles": lambda count: job(**dict(many(count, lambda name: (name, role())))),
    "containers": lambda count: worker(containers=many(count, lambda name: {"name": name})),
    "ports": lambda count: worker({"ports": [{"containerPort": 1}] * count}, hostNetwork=True),
    "claims": lambda count: worker({"resources": {"claims": many(count, lambda name: {"name": name})}}),
    "variables": lambda count: trainjob(trainer={"env": [{"name": "A", "value": 1}] * count}),
    "parameters": lambda count: searching(args=many(count, lambda name: f"${{trialParameters.{name}}}")),
    "components": lambda count: appwrapper(*many(count, trainjob)),
    "moves": lambda count: patch(count, {"op": "move", "from": "/a", "path": "/a"}),
    "copies": lambda count: patch(count * 2, {"op": "copy", "from": "/a", "path": "/b"}),
}


def calls(manifest):
    count = 0

    def tally(*_):
        nonlocal count
        count += 1

    sys.setprofile(tally)
    try:
        validate(manifest)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("shape", SHAPES)
def test_work_grows_with_the_input(shape):
    assert calls(SHAPES[shape](200)) < 2.3 * calls(SHAPES[shape](100))


def test_the_first_misnamed_mounts_still_get_a_hint():
    findings = validate(misnamed_mounts(300))
    assert len(findings) == 300
    assert findings[0].message.endswith("did you mean `name-0`?")


def test_a_huge_key_is_not_copied_into_the_path_of_all_below_it():
    findings = validate(job(**{"a." * 50_000: role(container={"args": [1] * 100})}))
    assert len(findings) > 100
    assert max(len(str(finding)) for finding in findings) < 1000
