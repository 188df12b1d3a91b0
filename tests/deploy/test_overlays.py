"""Each way to build deploy/, applied with strict validation and Pod Security enforced. No process runs."""

import re

import pytest
import yaml

from bus.api.loader import installed
from bus.sandbox import RequestFailed, Sandbox, minimal_crd
from tests.deploy.generated import DEPLOY, DESTRUCTIVE, REACTORS, docs_files, kustomize_files
from tests.deploy.install import (
    NAMESPACE,
    REGISTRATION,
    admit_pod,
    apply,
    build,
    container_of,
    create_secrets,
    edited_copy,
    install,
    kubectl,
    may,
    of_kind,
    run_as_administrator,
)
from tests.deploy.pods import secret_of

COMPONENTS = sorted(f"components/{folder.name}" for folder in (DEPLOY / "components").iterdir())
EVERYTHING_WITH = {
    "nats-cluster": [REGISTRATION, *(each for each in COMPONENTS if each != "components/own-nats")],
    "own-nats": [REGISTRATION, *(each for each in COMPONENTS if each != "components/nats-cluster")],
}
OVERLAYS = [
    pytest.param([], id="base"),
    *(pytest.param([REGISTRATION, each], id=each, marks=pytest.mark.slow) for each in COMPONENTS),
    *(pytest.param(lines, id=f"everything with {name}") for name, lines in EVERYTHING_WITH.items()),
]


@pytest.fixture(scope="module")
def server():
    with Sandbox() as own:
        own.api.install_crd(minimal_crd("keda.sh", "ScaledObject", "v1alpha1"))
        for namespace in ("kubeflow", "team-a"):
            own.api.namespace(namespace)
        yield own


@pytest.fixture(scope="module")
def base(server, tmp_path_factory):
    folder = edited_copy(tmp_path_factory.mktemp("base"), enable=[REGISTRATION])
    apply(server, "-k", folder)
    return build(folder)


@pytest.fixture
def box(server):
    yield server
    everything = "deployments,statefulsets,clusterrolebindings,rolebindings"
    kubectl(server, "delete", everything, "-A", "-l", "app.kubernetes.io/part-of=kubereactor")


@pytest.mark.slow
def test_the_generated_files_are_what_the_command_prints():
    files = kustomize_files()
    assert set(DEPLOY.glob("**/generated.yaml")) == set(files) - {DEPLOY / "core/nats/users.conf"}
    for path, text in (files | docs_files()).items():
        assert path.read_text() == text, f"{path} is stale: run ./dev manifests"


def test_every_installed_reactor_is_deployed():
    assert {name for name, target in installed().items() if target.startswith("reactors.")} == set(REACTORS)


@pytest.mark.slow
@pytest.mark.parametrize("lines", OVERLAYS)
def test_an_overlay_applies_and_its_pods_are_admitted(box, tmp_path, base, lines):
    folder = edited_copy(tmp_path, enable=lines)
    objects = build(folder)
    # What a component leaves as it is has been applied with the base.
    is_component = len(lines) == 2
    changed = [each for each in objects if each not in base]
    source, text = (("-f", "-"), yaml.safe_dump_all(changed)) if is_component else (("-k", folder), "")
    apply(box, *source, input=text)
    assert kubectl(box, "diff", *source, input=text) == ""
    workloads = of_kind(objects, "Deployment", "StatefulSet")
    assert "kubereactor-bridge" in workloads
    for workload in workloads.values():
        admit_pod(box, workload)
        assert container_of(workload)["resources"]["limits"]["memory"]
        assert container_of(workload)["readinessProbe"]

    def selected(obj, labels):
        return [
            name
            for name, each in workloads.items()
            if each["metadata"]["namespace"] == obj["metadata"]["namespace"]
            and labels.items() <= each["spec"]["template"]["metadata"]["labels"].items()
        ]

    for service in of_kind(objects, "Service").values():
        assert len(selected(service, service["spec"]["selector"])) == 1
    for name, budget in of_kind(objects, "PodDisruptionBudget").items():
        assert selected(budget, budget["spec"]["selector"]["matchLabels"]) == [name]
    for name, scaler in of_kind(objects, "ScaledObject").items():
        assert scaler["spec"]["scaleTargetRef"]["name"] == name
        assert "replicas" not in workloads[name]["spec"]
        assert scaler["spec"]["advanced"]["restoreToOriginalReplicaCount"] is True
        assert scaler["spec"]["fallback"]["replicas"] == 1
        assert {each["metricType"] for each in scaler["spec"]["triggers"]} == {"AverageValue"}
    for name, workload in workloads.items():
        image = container_of(workload)["image"]
        assert re.fullmatch(r"[\w/-]+:\d[\w.-]+", image), f"{name} has no fixed version"


@pytest.mark.parametrize("armed", [None, *DESTRUCTIVE])
def test_only_its_own_line_arms_a_reactor(tmp_path, armed):
    objects = build(edited_copy(tmp_path, enable=[f"components/arm-{armed}"] if armed else []))
    deployments = of_kind(objects, "Deployment")
    dry = {name for name, each in deployments.items() if "--dry-run" in container_of(each)["args"]}
    assert dry == {f"kubereactor-{name}" for name in DESTRUCTIVE if name != armed}


@pytest.mark.parametrize("asking", DESTRUCTIVE)
def test_only_its_own_line_has_a_reactor_ask_for_approval(tmp_path, asking):
    deployments = of_kind(build(edited_copy(tmp_path, enable=[f"components/approve-{asking}"])), "Deployment")
    for name in DESTRUCTIVE:
        flag = "--require-approval" if name == asking else "--dry-run"
        assert container_of(deployments[f"kubereactor-{name}"])["args"] == ["run", name, flag]


def test_other_components_reach_the_gateway(tmp_path):
    objects = build(edited_copy(tmp_path, enable=EVERYTHING_WITH["own-nats"]))
    pod = of_kind(objects, "Deployment")["kubereactor-gateway"]["spec"]["template"]["spec"]
    assert {each["secret"]["secretName"] for each in pod["volumes"]} == {"nats-gateway", "kubereactor-hooks"}
    assert "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT" in {each["name"] for each in pod["containers"][0]["env"]}


@pytest.mark.parametrize("name", REACTORS)
def test_a_reactor_that_is_left_out_leaves_nothing(tmp_path, name):
    objects = build(edited_copy(tmp_path, enable=[REGISTRATION], remove=[f"reactors/{name}"]))
    assert not re.search(f"kubereactor[-:]{name}", yaml.safe_dump(objects))
    assert len(of_kind(objects, "Deployment")) == len(REACTORS)


@pytest.mark.slow
def test_roles_allow_what_was_declared_and_no_more(box, tmp_path):
    install(box, tmp_path, enable=[REGISTRATION])
    proxy = {"namespace": "kubeflow", "name": "inverse-proxy-config"}
    assert may(box, "termination", "delete", "pods")
    assert may(box, "termination", "patch", "taskruns/status", group="tekton.dev")
    assert not may(box, "termination", "patch", "taskruns", group="tekton.dev")
    assert not may(box, "recycling", "delete", "pods")
    assert not may(box, "reporting", "patch", "pods")
    assert may(box, "bridge", "watch", "pods")
    assert may(box, "registration", "patch", "configmaps", **proxy)
    for account, verb in (("registration", "get"), ("registration", "patch"), ("bridge", "list")):
        assert not may(box, account, verb, "configmaps", **proxy | {"name": "another"})
    for account in ("bridge", *REACTORS):
        assert not may(box, account, "get", "secrets", namespace=NAMESPACE)
    roles = of_kind(build(tmp_path / "deploy"), "Role", "ClusterRole")
    for_bridge = [rule for name, role in roles.items() if ":bridge" in name for rule in role["rules"]]
    assert {verb for rule in for_bridge for verb in rule["verbs"]} == {"list", "watch"}


@pytest.mark.slow
def test_chosen_namespaces_bound_every_role(box, tmp_path):
    install(box, tmp_path, enable=["components/namespaces"])
    for account, verb in (("termination", "delete"), ("recycling", "list"), ("bridge", "watch")):
        assert may(box, account, verb, "pods", namespace="team-a")
        assert not may(box, account, verb, "pods", namespace="default")
    assert of_kind(build(tmp_path / "deploy"), "ClusterRoleBinding") == {}


@pytest.mark.slow
def test_gke_registration_has_the_hosts_network_in_a_namespace_of_its_own(box, tmp_path):
    folder = install(box, tmp_path, enable=[REGISTRATION, "components/gke-registration"])
    deployment = of_kind(build(folder), "Deployment")["kubereactor-registration"]
    assert deployment["metadata"]["namespace"] == "kubereactor-gke"
    with pytest.raises(RequestFailed, match=r"violates PodSecurity.*hostNetwork"):
        admit_pod(box, deployment, NAMESPACE)
    proxy = {"namespace": "kubeflow", "name": "inverse-proxy-config"}
    assert may(box, "registration", "patch", "configmaps", home="kubereactor-gke", **proxy)
    assert may(box, "registration", "list", "nodes", home="kubereactor-gke")
    assert may(box, "bridge", "watch", "configmaps", **proxy)
    copies = [box.api.get("v1", "Secret", "nats-reactor", each) for each in (NAMESPACE, "kubereactor-gke")]
    assert copies[0]["data"] == copies[1]["data"]


def test_only_the_gke_component_names_googles_addresses():
    naming = {path for path in DEPLOY.glob("**/*") if path.is_file() and "google" in path.read_text()}
    assert {path.parent.name for path in naming if "proxy-agent" not in path.parts} == {"gke-registration"}


@pytest.mark.slow
def test_passwords_are_random_kept_and_never_printed(box, tmp_path):
    install(box, tmp_path)
    users = ("bridge", "reactor", "tester", "operator", "gateway", "route")
    before = [secret_of(box, f"nats-{user}")["NATS_PASSWORD"] for user in users]
    assert len(set(before)) == len(users)
    assert {len(password) for password in before} == {48}
    kubectl(box, "-n", NAMESPACE, "delete", "secret", "nats-route")
    done = run_as_administrator(box, DEPLOY / "create-secrets")
    assert (done.stdout, done.stderr) == ("secret/nats-route created\n", "")
    create_secrets(box)
    assert [secret_of(box, f"nats-{user}")["NATS_PASSWORD"] for user in users[:-1]] == before[:-1]
    assert of_kind(build(tmp_path / "deploy"), "Secret") == {}
