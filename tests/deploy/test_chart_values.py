"""What values do beyond the components of kustomize, and which are refused. No server runs."""

import shutil

import pytest
import yaml

from bus.manifests.nats_users import users_conf
from tests.deploy.chart import ARMED, AS_KUSTOMIZE, IMAGE, Helm, nested
from tests.deploy.generated import CHART, DEPLOY
from tests.deploy.install import container_of, of_kind

EVERY_POD = nested(gateway__enabled=True, tracing__bundled=True)
EMPTY = {"run": "mine:reactor", "settings": [], "roles": [], "crds": [], "source": "", "sourceBase64": ""}
WAIT = {"name": "KUBEREACTOR_RECYCLING_WAIT", "value": "1m", "fixed": False}


@pytest.fixture
def helm(tmp_path):
    return Helm(tmp_path)


def workloads(helm, *values):
    return of_kind(helm.render(*values), "Deployment", "StatefulSet")


def env_of(workload):
    return {each["name"]: each.get("value") for each in container_of(workload)["env"]}


def defining(scope):
    crd = {"kind": "CustomResourceDefinition", "metadata": {"name": "a.b.c"}, "spec": {"scope": scope}}
    return ARMED | {"generated": EMPTY | {"crds": [crd | {"apiVersion": "apiextensions.k8s.io/v1"}]}}


def reporting(**values):
    return {"reactors__reporting": values}


def mine(**values):
    settings = [
        {"name": f"KUBEREACTOR_MINE_{name}", "value": "printed", "fixed": name == "READ"}
        for name in ("READ", "KEPT", "CHANGED", "EMPTIED", "MOVED")
    ]
    settings.append({"name": "KUBEREACTOR_MINE_TOKEN", "value": "", "fixed": False, "secret": True})
    own = {"enabled": True, "mode": "dry-run", "generated": EMPTY | {"settings": settings}}
    return {"reactors__mine": own | values}


def test_lint_finds_nothing(helm):
    on = nested(image=IMAGE, keda__enabled=True, prometheus__enabled=True, grafana__enabled=True)
    for values in ([], [AS_KUSTOMIZE, EVERY_POD, on]):
        assert "0 chart(s) failed" in helm.do("lint", "--strict", CHART, values=values)


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        ({"image": ""}, "Set `image`"),
        ({"secrets__create": True}, "would make new passwords each time"),
        ({"gatewy__enabled": True}, "gatewy"),
        ({"gateway__enabled": "false"}, "boolean"),
        ({"nats__replicas": 2}, "replicas"),
        ({"nats__storage__size": "1Gi"}, "size"),
        ({"namespaces": ["a,b"]}, "namespaces"),
        ({"bridge__resources__limits__memroy": "1Gi"}, "memroy"),
        ({"podLabels": {"app.kubernetes.io/name": "x"}}, "app.kubernetes.io/name"),
        ({"reactors__termination__mode": "dryrun"}, "dry-run"),
        ({"reactors__termination__mode": None}, "mode"),
        ({"reactors__termination__dryRun": True}, "dryRun"),
        ({"reactors__terminaton__enabled": False}, "reactors.terminaton is none of recycling, "),
        ({"reactors__gateway__generated": EMPTY}, "kubereactor-gateway is taken"),
        ({"reactors__termination__generated": EMPTY}, "the mode of the built-in termination"),
        ({"reactors__termination__namespaces": []}, "namespaces"),
        ({"reactors__termination__namespaces": ["a"]}, "cannot go with the top-level `namespaces`"),
        (
            {"settings__KUBEREACTOR_DESTRUCTIVE_PER_HOUR": 0, "reactors__recycling__mode": "armed"},
            "which is 0 in the top-level settings",
        ),
        ({"namespaces": "team-a"}, "namespaces"),
        ({"reactors__reporting__replicas": 0}, "Set its enabled to false instead"),
        ({"nats__syncInterval": "never"}, "syncInterval"),
        ({"reactors__registration__enabled": None}, "enabled"),
        ({"enabled": False}, "enabled"),
        ({"settings__ACCOUNT": 1.10}, "ACCOUNT"),
        ({"nats__bundled": False, "settings__KUBEREACTOR_PREFIX": 83}, "KUBEREACTOR_PREFIX"),
        ({"reactors__a": defining("Cluster"), "reactors__b": defining("Namespaced")}, "a.b.c differently"),
        ({"settings__KUBEREACTOR_LOGLEVEL": "debug"}, "settings.KUBEREACTOR_LOGLEVEL is no setting"),
        ({"settings__KUBEREACTOR_REGISTRATION_TARGET": "a/b"}, "go under reactors.NAME.settings"),
        ({"settings__KUBEREACTOR_NAMESPACES": "a"}, "use the value `namespaces`"),
        ({"settings__KUBEREACTOR_PREFIX": "a.>"}, "KUBEREACTOR_PREFIX"),
        (reporting(volumes=[{"name": "source", "emptyDir": {}}]), "uses the name source itself"),
        (reporting(volumeMounts=[{"name": "a", "mountPath": "/a"}]), "names a, which is none of its volumes"),
        (reporting(extraRules=[{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]), "apiGroups"),
        (reporting(env=[{"name": "KUBEREACTOR_NAMESPACES", "value": ""}]), "is no setting that it takes"),
        (reporting(env=[{"name": "A", "value": "1"}], settings={"A": "2"}), "A is also set by"),
        (mine(settings={"KUBEREACTOR_MINE_READ": "b"}), "can change the reactor's roles"),
        (mine(env=[{"name": "KUBEREACTOR_MINE_READ", "value": "b"}]), "can change the reactor's roles"),
        (mine(settings={"KUBEREACTOR_MINE_TOKEN": "b"}), "KUBEREACTOR_MINE_TOKEN is secret"),
        (
            {"reactors__recycling__env": [{"name": "KUBEREACTOR_RECYCLING_WAIT", "value": "0"}]},
            "limits go under `settings`",
        ),
        (
            {"reactors__recycling__generated": EMPTY | {"run": "recycling", "settings": [WAIT]}},
            "would fall back to the printed value",
        ),
        ({"settings__KUBEREACTOR_STREAM_REPLICAS": 3}, "follows from nats.replicas"),
        ({"bridge__settings__KUBEREACTOR_LEASE": "9s"}, "the same for every process"),
        (
            {"reactors__registration": {"enabled": True, "settings": {"KUBEREACTOR_REGISTRATION_ZONE": "z"}}},
            "`kubereactor manifests registration --helm-values`",
        ),
        ({"keda__enabled": True, "reactors__reporting__replicas": 2}, "KEDA chooses the replicas"),
        ({"keda__enabled": True, "keda__minReplicas": 5}, "above keda.maxReplicas"),
        ({"tracing__bundled": True, "tracing__endpoint": "http://a"}, "not both"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_mistake_is_refused_by_name(helm, paths, cause):
    assert cause in helm.refusal(nested(**paths))


def test_settings_arrive_as_text_and_a_process_overrules_the_shared_ones(helm):
    shared = {"KUBEREACTOR_EVENTS_MAX_BYTES": 2**31, "KUBEREACTOR_LOG_LEVEL": "debug", "A": "$(B) <no value>"}
    own = {"KUBEREACTOR_TERMINATION_STOP_PODS": False, "KUBEREACTOR_DESTRUCTIVE_PER_MINUTE": 0, "A": ""}
    values = nested(settings=shared, reactors__termination__settings=own, tracing__endpoint="http://a/b")
    made = workloads(helm, values)
    everywhere = {
        "KUBEREACTOR_LISTEN": ":9464",
        "KUBEREACTOR_EVENTS_MAX_BYTES": "2147483648",
        "KUBEREACTOR_LOG_LEVEL": "debug",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://a/b",
        "A": "$$(B) <no value>",
    }
    assert env_of(made["kubereactor-bridge"]) == env_of(made["kubereactor-validation"]) == everywhere
    assert env_of(made["kubereactor-termination"]) == everywhere | {
        "KUBEREACTOR_TERMINATION_STOP_PODS": "false",
        "KUBEREACTOR_DESTRUCTIVE_PER_MINUTE": "0",
        "A": "",
    }


def test_a_setting_that_no_declaration_read_can_differ_from_the_printed_one(helm):
    source = {"secretKeyRef": {"name": "a", "key": "b"}}
    env = [{"name": f"KUBEREACTOR_MINE_{name}", "valueFrom": source} for name in ("MOVED", "TOKEN")]
    settings = {"KUBEREACTOR_MINE_CHANGED": "own", "KUBEREACTOR_MINE_EMPTIED": ""}
    made = workloads(helm, nested(**mine(settings=settings, env=env)))["kubereactor-mine"]
    assert container_of(made)["env"] == [
        {"name": "KUBEREACTOR_LISTEN", "value": ":9464"},
        {"name": "KUBEREACTOR_MINE_CHANGED", "value": "own"},
        {"name": "KUBEREACTOR_MINE_KEPT", "value": "printed"},
        {"name": "KUBEREACTOR_MINE_READ", "value": "printed"},
        *env,
    ]


def test_the_nats_permissions_follow_the_prefix(helm):
    objects = helm.render(nested(settings__KUBEREACTOR_PREFIX="Paris-1"))
    _header, _, users = of_kind(objects, "ConfigMap")["nats"]["data"]["users.conf"].partition("\n")
    assert users == users_conf("Paris-1")


def test_shared_pod_fields_reach_every_pod_unless_it_has_its_own(helm):
    fields = {
        "nodeSelector": {"pool": "ops"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
        "priorityClassName": "high",
        "imagePullSecrets": [{"name": "registry"}],
    }
    own = {
        "nodeSelector": {},
        "podLabels": {"team": "b"},
        "replicas": 2,
        "resources": {"limits": {"memory": "1Gi"}},
        "serviceAccountAnnotations": {"role": "x"},
    }
    more = nested(podLabels__team="1", podAnnotations__a="true", reactors__reporting=own)
    objects = helm.render(EVERY_POD, fields, more)
    made = of_kind(objects, "Deployment", "StatefulSet")
    reporting = made.pop("kubereactor-reporting")
    assert len(made) == 8
    for pod in (each["spec"]["template"] for each in made.values()):
        assert fields.items() <= pod["spec"].items()
        assert (pod["metadata"]["labels"]["team"], pod["metadata"]["annotations"]["a"]) == ("1", "true")
    pod = reporting["spec"]["template"]
    assert (reporting["spec"]["replicas"], pod["metadata"]["labels"]["team"]) == (2, "b")
    assert "nodeSelector" not in pod["spec"]
    assert container_of(reporting)["resources"]["requests"] == {"cpu": "50m", "memory": "96Mi"}
    assert container_of(reporting)["resources"]["limits"] == {"memory": "1Gi"}
    assert container_of(made["kubereactor-validation"])["resources"]["limits"] == {"memory": "384Mi"}
    accounts = of_kind(objects, "ServiceAccount")
    assert accounts["kubereactor-reporting"]["metadata"]["annotations"] == {"role": "x"}


def test_nats_stays_within_its_volume_and_memory_and_restarts_with_its_configuration(helm):
    values = nested(nats__storage={"size": "2Gi", "className": "fast"}, nats__resources__limits__memory="2G")
    objects = helm.render(EVERY_POD, values)
    made = of_kind(objects, "Deployment", "StatefulSet")
    assert "max_file_store: 1638MB\n" in of_kind(objects, "ConfigMap")["nats"]["data"]["nats.conf"]
    assert made["nats"]["spec"]["volumeClaimTemplates"][0]["spec"]["storageClassName"] == "fast"
    assert env_of(made["nats"])["GOMEMLIMIT"] == "1489MiB"
    assert int(env_of(made["kubereactor-bridge"])["KUBEREACTOR_EVENTS_MAX_BYTES"]) == 1638 * 2**20 // 8
    assert int(env_of(made["kubereactor-gateway"])["KUBEREACTOR_GATEWAY_MAX_BYTES"]) == 1638 * 2**20 // 2
    before = workloads(helm, EVERY_POD)["nats"]
    assert made["nats"]["spec"]["template"]["metadata"] != before["spec"]["template"]["metadata"]


def test_nats_syncs_each_write_unless_told_otherwise(helm):
    def config(*values):
        return of_kind(helm.render(*values), "ConfigMap")["nats"]["data"]["nats.conf"]

    assert "  sync_interval: always\n" in config()
    assert '  sync_interval: "2m"\n' in config(nested(nats__syncInterval="2m"))


def test_nothing_selects_another_charts_pods_of_the_same_name(helm):
    objects = helm.render(EVERY_POD)
    ours = [
        each["spec"]["template"]["metadata"]["labels"]
        for each in of_kind(objects, "Deployment", "StatefulSet").values()
    ]
    theirs = [{"app.kubernetes.io/name": name} for name in ("nats", "jaeger", "otel-collector")]
    selectors = [each["spec"]["selector"] for each in of_kind(objects, "Service").values()]
    for budget in of_kind(objects, "PodDisruptionBudget").values():
        selectors.append(budget["spec"]["selector"]["matchLabels"])
    for policy in (each["spec"] for each in of_kind(objects, "NetworkPolicy").values()):
        places = [policy, *(peer for rule in policy.get("ingress", []) for peer in rule["from"])]
        selectors += [each["podSelector"]["matchLabels"] for each in places if "podSelector" in each]
    for selector in selectors:
        assert any(selector.items() <= pod.items() for pod in ours), selector
        assert not any(selector.items() <= pod.items() for pod in theirs), selector


@pytest.mark.parametrize("is_on", [True, False])
def test_a_parent_chart_turns_it_on_and_off(helm, tmp_path, is_on):
    parent = tmp_path / "parent"
    shutil.copytree(CHART, parent / "charts/kubereactor")
    needs = [{"name": "kubereactor", "version": "*", "condition": "kubereactor.enabled"}]
    chart = {"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": needs}
    (parent / "Chart.yaml").write_text(yaml.safe_dump(chart))
    values = nested(
        global__team="a", kubereactor=AS_KUSTOMIZE | nested(enabled=is_on, image=IMAGE, secrets__create=False)
    )
    made = yaml.load_all(helm.do("template", "parent", parent, values=[values]), yaml.CSafeLoader)
    assert [obj for obj in made if obj] == (helm.render() if is_on else [])


def test_what_is_off_leaves_nothing(helm):
    values = nested(reactors__recycling__enabled=False, keda__enabled=True, networkPolicies__enabled=False)
    text = helm.apply(values)
    assert [word for word in ("recycling", "NetworkPolicy", "ScaledObject") if word in text] == [
        "ScaledObject"
    ]


def test_the_alerts_and_the_dashboard_arrive_whole_and_each_process_is_scraped(helm):
    on = nested(prometheus={"enabled": True, "labels": {"release": "a"}}, grafana__enabled=True)
    objects = helm.render(EVERY_POD, on)
    rules, monitor = (of_kind(objects, kind)["kubereactor"] for kind in ("PrometheusRule", "PodMonitor"))
    assert rules["spec"] == yaml.safe_load((DEPLOY / "alerts.yaml").read_text())
    assert rules["metadata"]["labels"]["release"] == monitor["metadata"]["labels"]["release"] == "a"
    dashboard = of_kind(objects, "ConfigMap")["kubereactor-dashboard"]
    assert dashboard["data"] == {"kubereactor.json": (CHART / "files/dashboard.json").read_text()}
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"

    selector, [endpoint] = monitor["spec"]["selector"], monitor["spec"]["podMetricsEndpoints"]
    [wanted] = selector["matchExpressions"]
    for name, each in of_kind(objects, "Deployment", "StatefulSet").items():
        labels = each["spec"]["template"]["metadata"]["labels"]
        is_scraped = (
            selector["matchLabels"].items() <= labels.items()
            and labels.get(wanted["key"]) in wanted["values"]
            and endpoint["port"] in [port["name"] for port in container_of(each)["ports"]]
        )
        assert is_scraped == name.startswith("kubereactor-")
