"""Warnings of mistyped kinds and fields, against a real API server's discovery and schemas."""

from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel

from bus import Reactor
from bus.api import loader
from bus.api.bound import BoundReactor
from bus.model.settings import CoreSettings
from bus.preflight.typos import find_typos
from bus.sandbox import Sandbox, wait_until
from tests.kube.calling import with_kube
from tests.proxies import ApiProxy
from tests.rig import wait_for_log

EXAMPLES = Path(__file__).parents[2] / "examples"


class Spec(BaseModel):
    replicas: int = 1
    extras: dict[str, str] = {}


async def handler(event, ctx):
    pass


def watching(api_version, kind, *, defined=False, **options):
    reactor = Reactor("typos")
    if defined:
        reactor.defines("typos.test/v1", "Gadget", spec=Spec)
    reactor.on(api_version, kind, **options)(handler)
    return reactor


def typos_of(env, reactor):
    async def find(kube):
        return [each async for each in find_typos(kube, BoundReactor(reactor, CoreSettings()))]

    return with_kube(env, find)


@pytest.mark.parametrize(
    ("api_version", "kind", "meant"),
    [
        ("apps/v1", "Deploymnet", "Deployment in apps/v1"),
        ("apps/v1", "Deployments", "Deployment in apps/v1"),
        ("v1", "Configmap", "ConfigMap in v1"),
        ("v1", "Pdo", "Pod in v1"),
        ("v1", "Deployment", "Deployment in apps/v1"),
        ("app/v1", "Deployment", "Deployment in apps/v1"),
        ("core/v1", "Pod", "Pod in v1"),
        ("batch/v1beta1", "CronJob", "CronJob in batch/v1"),
        ("extensions/v1beta1", "Ingress", "Ingress in networking.k8s.io/v1"),
        ("tekton.dev/v1", "taskrun", "TaskRun in tekton.dev/v1"),
        ("tektn.dev/v1", "TaskRun", "TaskRun in tekton.dev/v1"),
        ("tekton.dev/v2", "TaskRun", "TaskRun in tekton.dev/v1"),
        ("typos.test/v1", "Gadgte", "Gadget in typos.test/v1"),
        ("typos.test/v2", "Gadget", "Gadget in typos.test/v1"),
        ("typos.test/v1", "Gadget", None),
        ("autoscaling/v2", "HorizontalPodAutoscaler", None),
        ("kubeflow.org/v1", "MXJob", None),
        ("tekton.dev/v1", "PipelineRun", None),
        ("serving.knative.dev/v1", "Service", None),
    ],
)
def test_a_kind_is_warned_of_only_if_another_is_near(sandbox, api_version, kind, meant):
    found = typos_of(sandbox.env, watching(api_version, kind, defined=True))
    assert [each.near_match for each in found] == ([meant] if meant else [])


def test_one_of_several_declared_versions_is_enough(sandbox):
    reactor = watching("tekton.dev/v1", "TaskRun")
    reactor.on("tekton.dev/v2", "TaskRun")(handler)
    assert typos_of(sandbox.env, reactor) == []


@pytest.mark.parametrize(
    ("kind", "options", "meant"),
    [
        (("v1", "Pod"), {"only": ["status.phaze", "spec.nodeName"]}, "status.phase"),
        (("v1", "Pod"), {"only": ["stauts.phase"]}, "status.phase"),
        (("v1", "Pod"), {"only": ["spec.phase"]}, "status.phase"),
        (("v1", "Pod"), {"only": ["spec.containers.image"]}, "spec.containers"),
        (("v1", "Pod"), {"only": ["spec.zzz"]}, ""),
        (("v1", "Pod"), {"changes": ["spec.containers.imgae"]}, "spec.containers.image"),
        (("apps/v1", "Deployment"), {"changes": ["metadata.lables"]}, "metadata.labels"),
        (("typos.test/v1", "Gadget"), {"changes": ["spec.replica"]}, "spec.replicas"),
        (("typos.test/v1", "Gadget"), {"only": ["spec.extras.any", "metadata.labels", "status"]}, None),
        (("v1", "Pod"), {"changes": ["metadata.labels.app.kubernetes.io/name", "spec.volumes.name"]}, None),
        (("v1", "ConfigMap"), {"only": ["data.dta"]}, None),
        (("kubeflow.org/v1", "PaddleJob"), {"only": ["sepc.anything"]}, None),
    ],
)
def test_a_field_is_warned_of_unless_the_schema_allows_it(sandbox, kind, options, meant):
    found = typos_of(sandbox.env, watching(*kind, defined=True, **options))
    assert [each.near_match for each in found] == ([] if meant is None else [meant])


def test_nothing_is_asked_where_nothing_can_be_mistyped(sandbox):
    reactor = watching("typos.test/v1", "Gadget", defined=True, changes=["spec"])
    reactor.on("v1", "Pod", only=[])(handler)
    reactor.finalizer("v1", "ConfigMap", name="typos.test/clean")(handler)
    reactor.owns("apps/v1", "Deployment")
    with ApiProxy(sandbox) as proxy:
        assert typos_of(proxy.env, reactor) == []
        assert proxy.requests == []


@pytest.mark.parametrize("answer", [(403, {"message": "no"}), (503, {"message": "away"}), (200, {"a": 1})])
def test_a_server_that_does_not_tell_draws_no_warning(sandbox, answer):
    reactor = watching("v1", "Pod", only=["status.phaze"])
    reactor.on("tekton.dev/v1", "TaskRnu")(handler)
    with ApiProxy(sandbox) as proxy:
        proxy.rule = lambda method, path: answer
        assert typos_of(proxy.env, reactor) == []
        assert proxy.requests


def test_the_warning_is_in_the_log_of_a_reactor_that_goes_on(stack, tmp_path):
    (source := tmp_path / "typo.py").write_text(
        'from bus import Reactor\nreactor = Reactor("typo")\n'
        '@reactor.on("apps/v1", "Deploymnet")\nasync def look(event, ctx): ...\n'
    )
    process = stack.spawn("run", source)
    line = wait_for_log(process, "does not serve a declared kind")
    assert (line["level"], line["did_you_mean"]) == ("warning", "Deployment in apps/v1")
    wait_for_log(process, "working")
    assert process.running


@pytest.mark.slow
def test_our_own_reactors_draw_no_warning_against_the_real_crds(upstream):
    specs = [*loader.installed(), *(str(each) for each in EXAMPLES.glob("*.py") if "test_" not in each.name)]
    files = [upstream / "tekton/300-taskrun.yaml", upstream / "shinyproxy/crd-v2.2.1.yaml"]
    files += (upstream / "kubeflow/crds").glob("kubeflow.org_*.yaml")
    mistyped = watching("tekton.dev/v1", "TaskRun", only=["status.completionTmie"])
    mistyped.on("kubeflow.org/v1", "TFJob", only=["status.condition"])(handler)
    with Sandbox() as box:
        box.api.install_crd(*(yaml.load(file.read_text(), yaml.CSafeLoader) for file in files))
        wait_until(lambda: len(typos_of(box.env, mistyped)) == 2, "the real schemas to be published")
        assert {spec: found for spec in specs if (found := typos_of(box.env, loader.find(spec)))} == {}
