"""The expectations in cases/validation.json and validation-more.json are model-labelled."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bus.files import read_paths
from reactors.validation.rules import validate
from reactors.validation.typecheck import pod_tables
from tests.validation.jobs import CASES, job, mpi, role

WORKER = "spec.tfReplicaSpecs[Worker]"
# These restate what upstream's webhook admits, and have the fault of the case bug-2277-elastic-with-master.
ELASTIC_WITH_MASTER = ("pytorch-valid", "pytorch-deprecated-nproc")


def paths(manifest, severity="error"):
    return [finding.path for finding in validate(manifest) if finding.severity == severity]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case):
    errors = paths(case["object"])
    assert (not errors) == case["valid"]
    assert errors[:1] == ([case["field"]] if case["field"] else [])
    assert set(case.get("also", [])) <= set(errors)
    if case["valid"]:
        warnings = [case["warn"]] if "warn" in case else []
        warnings += ["spec.elasticPolicy"] if case["name"] in ELASTIC_WITH_MASTER else []
        assert paths(case["object"], "warning") == warnings


def test_upstream_examples_are_clean_but_for_the_one_known_to_be_invalid(upstream):
    verdicts = [(each.source, validate(each.value)) for each in read_paths([f"{upstream}/kubeflow/examples"])]
    assert sum(findings is not None for _, findings in verdicts) == 31
    assert [source.rpartition("/")[2] for source, findings in verdicts if findings] == [
        "dist-mnist-first-e2e.yaml"
    ]


def test_the_pod_tables_agree_with_the_real_crd(upstream):
    [crd] = read_paths([f"{upstream}/kubeflow/crds/kubeflow.org_tfjobs.yaml"])
    spec = crd.value["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    template = spec["properties"]["tfReplicaSpecs"]["additionalProperties"]["properties"]["template"]

    def compare(schema, type_):
        if type_[:2] in ("[]", "{}"):
            return compare(schema["items" if type_[0] == "[" else "additionalProperties"], type_[2:])
        if type_ not in pod_tables():
            ours = {"int32": "integer", "int64": "integer", "port": None, "quantity": None}.get(type_, type_)
            assert schema.get("type") == ours
            assert ours != "integer" or schema["format"] == type_
            return 1
        table = pod_tables()[type_]
        required = {key for key, field in table.items() if field.endswith("!")}
        assert required & set(schema.get("properties", {})) <= set(schema.get("required", [])), type_
        return sum(
            compare(field, table[key].rstrip("!")) for key, field in schema.get("properties", {}).items()
        )

    assert compare(template, "PodTemplateSpec") > 500


def test_a_finding_has_path_cause_and_fix():
    assert list(map(str, validate(job(Chief=role("tensorlow"))))) == [
        "spec.tfReplicaSpecs[Chief].template.spec.containers: "
        "no container named tensorflow in Chief; did you mean to rename `tensorlow`?"
    ]


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (job(name="a" * 54, Worker=role(replicas=10)), []),
        (job(name="a" * 55, Worker=role()), ["metadata.name"]),
        (job(name="a" * 52, Worker=role(), Evaluator=role()), ["metadata.name"]),
        (job(name="a.b", Worker=role()), ["metadata.name"]),
        (job(name="a\n", Worker=role()), ["metadata.name"]),
        (job(Worker=role()) | {"metadata": {"generateName": "train-"}}, []),
        (job(Worker=role()) | {"metadata": {"generateName": "a" * 50}}, ["metadata.generateName"]),
        (job(Worker=role()) | {"metadata": None}, ["metadata.name"]),
        (mpi("v1", name="1.a"), []),
        (mpi("v1", Worker=role("mpi", replicas=None)), []),
        (mpi("v2beta1", Worker=role("mpi", replicas=None)), ["spec.mpiReplicaSpecs[Worker].replicas"]),
        (mpi("v2beta1", spec={"slotsPerWorker": -1}), ["spec.slotsPerWorker"]),
        (mpi("v1", spec={"cleanPodPolicy": "none"}), ["spec.cleanPodPolicy"]),
        (job(Worker=role(), Evalutor=role()), ["spec.tfReplicaSpecs[Evalutor]"]),
        (job("JAXJob", worker=role("jax")), ["spec.jaxReplicaSpecs[worker]"]),
        (job("JAXJob"), ["spec.jaxReplicaSpecs"]),
        (job(Worker=role(replicas=0)), [f"{WORKER}.replicas"]),
        (job(Worker=role(replicas=2**31)), [f"{WORKER}.replicas"]),
        (job(Worker=None), [f"{WORKER}.template.spec.containers"]),
        (
            job(Worker=role(container={"image": "a:{{ .tag }}"})),
            [f"{WORKER}.template.spec.containers[0].image"],
        ),
        (
            job(version="v1alpha2", Worker=role(), Evaluator=role(replicas=2)),
            ["spec.tfReplicaSpecs[Evaluator].replicas"],
        ),
        (job(Worker=role(), spec={"successPolicy": "allworkers"}), ["spec.successPolicy"]),
        (job(Worker=role(), spec={"runPolicy": {"ttlSecondsAfterFinished": 0}}), []),
        (
            job(Worker=role(), spec={"runPolicy": {"activeDeadlineSeconds": -1}}),
            ["spec.runPolicy.activeDeadlineSeconds"],
        ),
        (job(Worker=role()) | {"kind": "TfJob", "spec": {}}, ["kind"]),
        (job(Worker=role()) | {"kind": "TFJobs"}, ["kind"]),
        (job(Worker=role()) | {"kind": ["TFJob"]}, ["kind"]),
        (job(Worker=role()) | {"apiVersion": "v1"}, ["apiVersion"]),
        (job(Worker=role()) | {"apiVersion": {}}, ["apiVersion"]),
    ],
)
def test_rule(manifest, expected):
    assert paths(manifest) == expected


def test_a_misspelt_field_is_a_warning_with_the_spelling():
    [finding] = validate(job(Worker=role(replica=2)))
    assert (finding.path, finding.severity) == (f"{WORKER}.replica", "warning")
    assert "`replicas`" in finding.message


@pytest.mark.parametrize(
    "manifest",
    [{}, {"apiVersion": "v1", "kind": "Pod"}, {"apiVersion": "other.example/v1", "kind": "MPIJob"}],
)
def test_other_kinds_have_no_verdict(manifest):
    assert validate(manifest) is None


def test_findings_quote_no_value_that_may_be_secret():
    env = [
        {"name": "A", "value": 7654321},
        {"name": "B=hunter2"},
        "C=hunter2",
        {"name": "D", "value": ["hunter2"]},
    ]
    container = {"env": env, "args": "--password=hunter2", "image": "user:hunter2@example/a b"}
    findings = validate(job(Worker=role(container=container, pod={"nodeSelector": {"token": "hunter2 "}})))
    assert len(findings) == 7
    assert not [finding for finding in findings if "hunter2" in str(finding) or "7654321" in str(finding)]


RICH = job(
    "PyTorchJob",
    spec={
        "runPolicy": {"suspend": False, "backoffLimit": 1},
        "elasticPolicy": {"minReplicas": 1, "maxReplicas": 2},
    },
    Worker=role(
        "pytorch",
        container={
            "args": ["a"],
            "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "a", "key": "a"}}}],
            "ports": [{"containerPort": 80, "name": "http"}],
            "resources": {"limits": {"nvidia.com/gpu": "1"}, "requests": {"nvidia.com/gpu": "1"}},
            "volumeMounts": [{"name": "a", "mountPath": "/a"}],
        },
        pod={
            "volumes": [{"name": "a", "secret": {"secretName": "a"}}],
            "tolerations": [{"key": "a", "operator": "Exists"}],
            "nodeSelector": {"a": "b"},
        },
    ),
)
VALID = [
    RICH,
    *(
        case["object"]
        for case in CASES
        if case["valid"] and "warn" not in case and case["name"] not in ELASTIC_WITH_MASTER
    ),
]


def routes(value, route=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*route, key), child
        yield from routes(child, (*route, key))


def replaced(manifest, route, value):
    parent = manifest = copy.deepcopy(manifest)
    for key in route[:-1]:
        parent = parent[key]
    parent[route[-1]] = value
    return manifest


@pytest.mark.parametrize("manifest", VALID, ids=lambda manifest: manifest["kind"])
def test_a_wrong_type_anywhere_is_an_error_at_that_field(manifest):
    assert validate(manifest) == []
    for route, right in routes(manifest):
        for wrong in ("text", 7, 1.5, True, [1], {"a": 1}):
            is_quantity = route[-1] == "nvidia.com/gpu" and type(wrong) is int
            if type(wrong) is not type(right) and not is_quantity:
                first = paths(replaced(manifest, route, wrong))[0]
                assert first.replace("[", ".").replace("]", "") == ".".join(map(str, route))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "spec", "Worker", ""]), inner)
    ),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from(
        [(each, route) for each in [RICH] * 10 + VALID for route, _ in routes(each["spec"], ("spec",))]
    ),
    JSON,
)
def test_any_value_anywhere_gives_findings_that_do_not_depend_on_key_order(target, value):
    manifest = replaced(*target, value)
    before = copy.deepcopy(manifest)
    assert set(validate(manifest)) == set(validate(json.loads(json.dumps(manifest, sort_keys=True))))
    assert manifest == before
