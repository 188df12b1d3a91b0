"""Today's `validation` under an earlier release's roles, which do not name TrainJob."""

import json

import pytest
import yaml

from bus.sandbox import Sandbox, wait_until
from bus.sandbox.crds import minimal_crd
from tests.deploy.generated import DEPLOY
from tests.deploy.install import apply
from tests.stack import Stack
from tests.validation.jobs import conditions, job, trainjob

TRAINJOBS = minimal_crd("trainer.kubeflow.org", "TrainJob", "v1alpha1")


def grant(box, deploy):
    objects = yaml.safe_load_all((deploy / "reactors/validation/generated.yaml").read_text())
    roles = [each for each in objects if each["kind"].startswith("ClusterRole")]
    apply(box, "-f", "-", input=yaml.safe_dump_all(roles))


@pytest.mark.slow
@pytest.mark.parametrize("release", ["66a9477"], indirect=True)
def test_the_other_kinds_go_on_until_the_roles_are_applied_and_then_trainjobs_join(release):
    with Sandbox() as box, Stack(box) as stack:
        api = box.api

        def is_flagged(manifest):
            return "InvalidSpec" in conditions(api.refresh(manifest))

        def flag_a_tfjob(name):
            created = api.create(job(name=name, namespace=stack.namespace))
            wait_until(lambda: is_flagged(created), "the TFJob's flag", 60)

        def problems_once(reason):
            def read():
                status = json.loads(stack.cli("status", "-o", "json").stdout)
                watches = [watch for watch in status["watches"] if "TrainJob" in str(watch)]
                return any(reason in watch["reason"] for watch in watches) and status

            return wait_until(read, f"the watch on TrainJob to say {reason!r}", 60)["problems"]

        api.namespace("kubereactor")
        grant(box, release / "deploy")
        for account, command in (("bridge", ["bridge"]), ("validation", ["run", "validation"])):
            kubeconfig = box.kubeconfig_for("kubereactor", f"kubereactor-{account}")
            stack.spawn(*command, env={"KUBECONFIG": str(kubeconfig)})
        flag_a_tfjob("without-the-crd")
        assert problems_once("does not serve") == []

        api.install_crd(TRAINJOBS)
        bad = api.create(trainjob(namespace=stack.namespace, trainer={"numNodes": 0}))
        [problem] = problems_once("forbidden")
        assert "TrainJob" in problem
        flag_a_tfjob("without-the-role")
        assert not is_flagged(bad)

        grant(box, DEPLOY)
        wait_until(lambda: is_flagged(bad), "the TrainJob's flag", 90)
        [event] = api.events(bad)
        assert event["message"].startswith("spec.trainer.numNodes: is 0")
        api.patch(bad, {"spec": {"trainer": {"numNodes": 1}}})
        wait_until(lambda: not is_flagged(bad), "the flag to clear")
