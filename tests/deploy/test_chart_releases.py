"""Helm's install, upgrade, rollback and uninstall on a real API server. No pod runs."""

import base64
import secrets

import pytest
import yaml

from bus.sandbox import Sandbox, minimal_crd
from tests.deploy.chart import ARMED, Helm, nested
from tests.deploy.generated import CHART, DEPLOY, REACTORS, ROOT, printed
from tests.deploy.install import admit_pod, container_of, install, kubectl, may, run_as_administrator
from tests.upgrade.conftest import RELEASES, check_out

pytestmark = pytest.mark.slow
USERS = ("bridge", "reactor", "tester", "operator", "route", "gateway")
EVERYTHING = nested(
    gateway__enabled=True,
    keda__enabled=True,
    tracing__bundled=True,
    prometheus__enabled=True,
    grafana__enabled=True,
    reactors__registration__enabled=True,
    namespaces=["team-a"],
)
# Fewer objects, for the tests that need no built-in reactor.
ALONE = {"reactors": {name: {"enabled": False} for name in REACTORS}}
ODD = "# {{ .Values }} $(X) $$ <no value> \\n \"'\t é \U0001f600 \u2028\ufeff\x1b  \r\n'''\n---\n'''\n\n  "


@pytest.fixture(scope="module")
def box():
    with Sandbox() as own:
        own.api.install_crd(minimal_crd("keda.sh", "ScaledObject", "v1alpha1"))
        for kind in ("PodMonitor", "PrometheusRule"):
            own.api.install_crd(minimal_crd("monitoring.coreos.com", kind, "v1"))
        for namespace in ("kubeflow", "team-a"):
            own.api.namespace(namespace)
        yield own


@pytest.fixture
def helm(box, tmp_path):
    """In a namespace of its own, under restricted Pod Security."""
    name = f"release-{secrets.token_hex(4)}"
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    box.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    yield Helm(tmp_path, box, name)
    roles = "clusterroles,clusterrolebindings,rolebindings"
    kubectl(box, "delete", roles, "--all-namespaces", "-l", "app.kubernetes.io/part-of=kubereactor")


def listed(helm, kind, api_version="v1"):
    return {obj["metadata"]["name"]: obj for obj in helm.box.api.list(api_version, kind, helm.namespace)}


def workloads(helm):
    return listed(helm, "Deployment", "apps/v1") | listed(helm, "StatefulSet", "apps/v1")


def pods(helm):
    return {name: each["spec"]["template"] for name, each in workloads(helm).items()}


def logins(helm):
    secrets = listed(helm, "Secret")
    return {
        user: {key: base64.b64decode(text).decode() for key, text in secrets[f"nats-{user}"]["data"].items()}
        for user in USERS
    }


def test_passwords_last_through_a_releases_life(box, helm):
    here = helm.namespace
    assert "kubereactor --context NAME status" in helm.apply()
    first, running = logins(helm), pods(helm)
    assert len({each["NATS_PASSWORD"] for each in first.values()}) == len(USERS)
    assert first["operator"]["NATS_URL"] == f"nats://nats.{here}.svc:4222"
    assert first["operator"]["NATS_USER"] == "operator"
    assert may(box, "termination", "delete", "pods", home=here)

    helm.apply(EVERYTHING)
    assert logins(helm) == first
    manifest, forced = helm.do("get", "manifest", "kubereactor"), ("--server-side", "--force-conflicts")
    kubectl(box, "apply", "--dry-run=server", "--validate=strict", *forced, "-f", "-", input=manifest)
    for workload in workloads(helm).values():
        admit_pod(box, workload)
    assert may(box, "termination", "delete", "pods", home=here, namespace="team-a")
    assert not may(box, "termination", "delete", "pods", home=here, namespace="default")

    helm.do("rollback", "kubereactor", "1")
    assert (logins(helm), pods(helm)) == (first, running)

    kubectl(box, "-n", here, "delete", "secret", "nats-bridge")
    helm.apply()
    renewed = logins(helm)
    assert [user for user in USERS if renewed[user] != first[user]] == ["bridge"]
    assert {name for name, pod in pods(helm).items() if pod != running[name]} == {
        "nats",
        "kubereactor-bridge",
    }

    helm.apply(nested(secrets__create=False))
    helm.do("uninstall", "kubereactor")
    assert (logins(helm), workloads(helm)) == (renewed, {})
    assert not may(box, "termination", "delete", "pods", home=here)


def test_a_change_that_would_lose_the_store_applies_nothing(box, helm):
    helm.apply(ALONE)
    before = workloads(helm)
    for paths, cause in [
        ({"nats__replicas": 3}, "nats.replicas is 1 in the cluster"),
        ({"nats__bundled": False}, "would leave the bundled NATS's store behind"),
        ({"nats__storage__size": "20Gi"}, "nats.storage.size is 10Gi in the cluster"),
        ({"nats__storage__className": "fast"}, "cannot change its class"),
        ({"namespaces": ["absent"]}, "the namespace absent, which does not exist"),
    ]:
        assert cause in helm.refusal(nested(**paths))
    assert workloads(helm) == before

    # Argo CD applies what was rendered without the cluster, so there the API server has to refuse.
    blind = Helm(helm.directory, namespace=helm.namespace).render(nested(nats__replicas=3))
    nats = yaml.safe_dump(next(obj for obj in blind if obj["kind"] == "StatefulSet"))
    assert "Forbidden" in run_as_administrator(box, "kubectl", "apply", "-f", "-", input=nats).stderr

    claim = before["nats"]["spec"]["volumeClaimTemplates"][0]["spec"]
    metadata = {"name": "data-nats-0", "namespace": helm.namespace}
    box.api.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim})
    helm.do("uninstall", "kubereactor")
    assert "hold the store of one node" in helm.refusal(nested(nats__replicas=3))
    assert "data-nats-0 has 10Gi" in helm.refusal(nested(nats__storage__size="20Gi"))
    helm.apply(ALONE)


def test_a_users_code_arrives_whole_rolls_back_and_its_crd_is_never_deleted(box, helm, tmp_path):
    def code_of(pod):
        config = listed(helm, "ConfigMap")[pod["spec"]["volumes"][0]["configMap"]["name"]]
        if "data" in config:
            return config["data"]["reactor.py"].encode()
        return base64.b64decode(config["binaryData"]["reactor.py"])

    website, file = (ROOT / "examples/website.py").read_bytes(), tmp_path / "website.py"
    versions = [
        website + ODD.encode(),
        website + "# \x7f \x85 ".encode(),
        b"# coding: latin-1\n# \xe9\xff\n" + website,
    ]
    revisions = []
    for code in versions:
        file.write_bytes(code)
        values = printed(file, "--helm-values")
        assert values.isascii()
        helm.apply(ALONE, nested(reactors__website={"enabled": True, "mode": "dry-run"}), values)
        revisions.append(pods(helm)["kubereactor-website"])
    assert [code_of(pod) for pod in revisions] == versions
    assert container_of(workloads(helm)["kubereactor-website"])["args"][-1] == "--dry-run"

    kubectl(box, "-n", helm.namespace, "delete", "configmap", "-l", "kubereactor/source")
    helm.do("rollback", "kubereactor", "1")
    assert code_of(pods(helm)["kubereactor-website"]) == versions[0]

    def crds():
        found = box.api.list("apiextensions.k8s.io/v1", "CustomResourceDefinition")
        ours = (each["metadata"] for each in found if each["spec"]["names"]["kind"] == "Website")
        return [(each["uid"], each.get("deletionTimestamp")) for each in ours]

    [crd] = crds()
    helm.apply(ALONE)
    assert "kubereactor-website" not in pods(helm)
    assert crds() == [crd]
    helm.apply(ALONE, values, nested(reactors__website=ARMED))
    helm.do("uninstall", "kubereactor")
    assert crds() == [crd]


def test_what_a_failed_upgrade_has_limited_stays_limited(box, helm):
    def running():
        args = container_of(workloads(helm)["kubereactor-reporting"])["args"]
        return args[2:], may(box, "reporting", "get", "pods", home=helm.namespace, namespace="default")

    helm.apply(ALONE, {"reactors": dict.fromkeys(("reporting", "recycling", "validation"), ARMED)})
    assert running() == ([], True)

    # No pod gets ready, so this applies its objects and fails. Helm then reuses the values from before it.
    upgrade = ("upgrade", "kubereactor", CHART, "--reset-then-reuse-values")
    causes = {
        "reporting runs in the mode dry-run": nested(reactors__reporting__mode="dry-run"),
        "is limited to the namespaces team-a": nested(namespaces=["team-a"]),
        "validation does not run": nested(reactors__validation__enabled=False),
        "makes up to 5 destructive": nested(
            reactors__recycling__settings__KUBEREACTOR_DESTRUCTIVE_PER_MINUTE=5
        ),
        "has a ceiling of 0": nested(reactors__recycling__settings__KUBEREACTOR_DESTRUCTIVE_PER_HOUR=0),
    }
    assert helm.run(*upgrade, "--wait", "--timeout=1s", values=causes.values()).returncode == 1
    for forgotten in causes:
        others = [values for cause, values in causes.items() if cause != forgotten]
        assert forgotten in helm.run(*upgrade, values=others).stderr
    helm.do(*upgrade, values=causes.values())
    assert running() == (["--dry-run"], False)


def limits(helm):
    return {
        name: (container_of(each)["args"], container_of(each)["env"])
        for name, each in listed(helm, "Deployment", "apps/v1").items()
    }


CAP = "KUBEREACTOR_DESTRUCTIVE_PER_MINUTE"
CAREFUL = {
    "recycling": {"enabled": False},
    "reporting": {"mode": "dry-run"},
    "termination": {"mode": "armed", "settings": {CAP: 5, "KUBEREACTOR_TERMINATION_GRACE": "1h"}},
}


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"namespaces": ["team-a"], "reactors": CAREFUL},
        nested(reactors__termination={"mode": "armed", "namespaces": ["team-a"]}, settings={CAP: 5}),
    ],
    ids=["defaults", "limited", "namespaces of its own"],
)
def test_an_upgrade_from_the_last_release_keeps_each_limit_that_it_is_not_given(
    helm, values, tmp_path_factory
):
    released = check_out(RELEASES[-1], tmp_path_factory.mktemp("release")) / "deploy/chart"
    helm.do("install", "kubereactor", released, "--set=image=old:1", values=[values])
    before = limits(helm)
    helm.do("upgrade", "kubereactor", CHART, "--reset-then-reuse-values", "--set=image=new:1")
    assert limits(helm) == before
    assert {container_of(workloads(helm)[name])["image"] for name in before} == {"new:1"}

    # Without its mode, `termination` would become a dry run.
    mode = values.get("reactors", {}).get("termination", {}).get("mode", "dry-run")
    forgetful = nested(image="new:2", settings=values.get("settings", {}), reactors__termination__mode=mode)
    helm.do("upgrade", "kubereactor", CHART, values=[forgetful])
    assert limits(helm) == before
    helm.do("uninstall", "kubereactor")


def test_forgetting_a_reactors_namespaces_does_not_give_it_the_top_level_ones(helm, tmp_path_factory):
    released = check_out(RELEASES[-1], tmp_path_factory.mktemp("release")) / "deploy/chart"
    shared = {"image": "a:1", "namespaces": ["team-a", "kubeflow"]}
    own = nested(reactors__termination={"mode": "armed", "namespaces": ["team-a"]})
    helm.do("install", "kubereactor", released, values=[shared, own])
    before = limits(helm)
    refused = helm.run("upgrade", "kubereactor", CHART, values=[shared])
    assert "termination is limited to the namespaces team-a" in refused.stderr
    assert limits(helm) == before


def test_a_reactor_gets_its_volumes_and_rules_and_the_prefix_cannot_be_forgotten(box, helm):
    claim = {"name": "cache", "persistentVolumeClaim": {"claimName": "cache"}}
    own = ARMED | {
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "volumes": [claim],
        "volumeMounts": [{"name": "cache", "mountPath": "/cache"}],
        "extraRules": [{"apiGroups": [""], "resources": ["services"], "verbs": ["list"]}],
        "extraClusterRules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}],
    }
    values = nested(namespaces=["team-a"], reactors__reporting=own)
    helm.apply(ALONE, values, nested(settings__KUBEREACTOR_PREFIX="paris"))
    reporting = workloads(helm)["kubereactor-reporting"]
    admit_pod(box, reporting)
    pod = reporting["spec"]["template"]["spec"]
    assert (pod["volumes"], pod["securityContext"]["fsGroup"]) == ([claim], 65532)
    assert container_of(reporting)["volumeMounts"] == own["volumeMounts"]
    assert container_of(reporting)["env"][-1]["valueFrom"]["fieldRef"]["fieldPath"] == "spec.nodeName"
    asked = [("services", "team-a"), ("services", "default"), ("nodes", "")]
    for account, expected in (("reporting", [True, False, True]), ("bridge", [False] * 3)):
        allowed = [may(box, account, "list", each, namespace=at, home=helm.namespace) for each, at in asked]
        assert allowed == expected
    assert "KUBEREACTOR_PREFIX is paris in the cluster" in helm.refusal(ALONE, values)


def test_existing_secrets_are_left_alone(box, helm):
    script = ("env", f"KUBEREACTOR_INSTALL_NAMESPACE={helm.namespace}", DEPLOY / "create-secrets")
    assert run_as_administrator(box, *script).returncode == 0
    before = listed(helm, "Secret")
    assert logins(helm)["bridge"]["NATS_URL"] == f"nats://nats.{helm.namespace}.svc:4222"
    helm.apply(ALONE, nested(secrets__create=False, nats__replicas=3))
    assert "nats.replicas is 3 in the cluster" in helm.refusal(nested(secrets__create=False))
    assert before.items() <= listed(helm, "Secret").items()


def test_helm_takes_over_from_kustomize_with_its_passwords_and_store(box, tmp_path):
    helm = Helm(tmp_path, box)
    if helm.do("version", "--short").startswith("v3."):
        pytest.skip("these flags are Helm 4's, and the helm on PATH is older")
    install(box, tmp_path, enable=["components/nats-cluster"])
    before, uids = logins(helm), {name: each["metadata"]["uid"] for name, each in workloads(helm).items()}
    assert "nats.replicas is 3 in the cluster" in helm.refusal()
    helm.apply(nested(nats__replicas=3), flags=["--take-ownership", "--server-side=false"])
    helm.apply(nested(nats__replicas=3, image="kubereactor:0.2.0", reactors__recycling__mode="armed"))
    after = workloads(helm)
    assert (logins(helm), {name: each["metadata"]["uid"] for name, each in after.items()}) == (before, uids)
    assert container_of(after["kubereactor-recycling"])["args"] == ["run", "recycling"]
    assert after["nats"]["spec"]["template"]["spec"]["volumes"][0]["configMap"]["name"] == "nats"
    helm.do("uninstall", "kubereactor")
