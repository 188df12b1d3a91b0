import copy

import pytest
import yaml

from bus.files import read_paths
from reactors.validation.rules import validate
from tests.validation.jobs import CASES, found, job, role, trainjob

TRIAL = "spec.trialTemplate.trialSpec"
WORKER = f"{TRIAL}.spec.tfReplicaSpecs[Worker]"
MAIN = f"{WORKER}.template.spec.containers[0]"


def experiment(trial, name="search", **metadata):
    spaces = {"tag": {"list": ["v1", "v2"]}, "memory": {"min": "2", "max": "8"}, "odd": {"list": ["a b"]}}
    references = {**{key: key for key in spaces}, "trial": "${trialSpec.Name}"}
    return {
        "apiVersion": "kubeflow.org/v1beta1",
        "kind": "Experiment",
        "metadata": {"name": name},
        "spec": {
            "parameters": [{"name": key, "feasibleSpace": space} for key, space in spaces.items()],
            "trialTemplate": {
                "trialParameters": [{"name": key, "reference": to} for key, to in references.items()],
                "trialSpec": trial and trial | {"metadata": metadata},
            },
        },
    }


def searching(**container):
    return experiment(job(Worker=role(container=container)))


def appwrapper(*templates, **metadata):
    return {
        "apiVersion": "workload.codeflare.dev/v1beta2",
        "kind": "AppWrapper",
        "metadata": {"name": "wrapped", **metadata},
        "spec": {"components": [{"template": template} for template in templates]},
    }


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (searching(image="a:${trialParameters.tag}", args=["${trialParameters.odd}", "${HOME}"]), []),
        (searching(resources={"limits": {"memory": "${trialParameters.memory}Gi"}}), []),
        (searching(ports=[{"containerPort": 1, "name": "a-${trialParameters.trial}"}]), []),
        (searching(image="a:${trialParameters.odd}"), [f"{MAIN}.image"]),
        (searching(image="a:${TAG}"), [f"{MAIN}.image"]),
        (searching(args=["--rate=${trialParameters.rate}"]), [f"{MAIN}.args[0]"]),
        (experiment(job(Worker=role(replicas="${trialParameters.memory}"))), [f"{WORKER}.replicas"]),
        (experiment(job(Worker=role()), namespace="a"), [f"{TRIAL}.metadata.namespace"]),
        (experiment(job(Worker=role()) | {"kind": "TfJob"}), [f"{TRIAL}.kind"]),
        (experiment(trainjob(), "a" * 39), []),
        (experiment(trainjob(), "a" * 40), ["?metadata.name"]),
        (experiment(job(Worker=role())) | {"apiVersion": "v1beta1"}, ["apiVersion"]),
        (appwrapper({"kind": "Service"}, trainjob(""), None), ["spec.components[1].template.metadata.name"]),
        (appwrapper(trainjob(), namespace="default"), []),
        (appwrapper(trainjob(), namespace="other"), ["spec.components[0].template.metadata.namespace"]),
    ],
)
def test_rule(manifest, expected):
    before = copy.deepcopy(manifest)
    assert [path.replace("Specs.Worker", "Specs[Worker]") for path in found(manifest)] == expected
    assert manifest == before


def test_each_case_has_the_same_findings_inside_an_appwrapper():
    for case in (each["object"] for each in CASES if each["object"]["kind"] != "ShinyProxy"):
        alone = [f"spec.components[0].template.{finding}" for finding in validate(case)]
        assert list(map(str, validate(appwrapper(case)))) == alone


@pytest.mark.parametrize(
    "manifest",
    [
        experiment(None),
        experiment({"apiVersion": "batch/v1", "kind": "Job"}),
        appwrapper(),
        appwrapper({"apiVersion": "v1", "kind": "Pod"}, "text", []),
        {"kind": "experiment", "version": 1},
        {"apiVersion": "argoproj.io/v1alpha1", "kind": "Experiment"},
    ],
)
def test_a_wrapper_with_no_training_job_has_no_verdict(manifest):
    assert validate(manifest) is None


def test_a_finding_leads_to_its_line(tmp_path):
    text = yaml.safe_dump(searching(image="Train"))
    (tmp_path / "a.yaml").write_text(text)
    [document] = read_paths([str(tmp_path / "a.yaml")])
    [finding] = validate(document.value)
    assert text.splitlines()[document.line_of(finding.path) - 1].endswith("image: Train")
