"""The chart makes what kustomize and `kubereactor manifests` make, but for the differences below."""

import contextlib
import os
import re
import runpy
from unittest import mock

import pytest
import yaml

from bus.api.bound import BoundReactor
from bus.manifests.admission import webhooks_of
from bus.manifests.roles import SCOPE_LABEL, grants_of
from bus.model.errors import UserError
from bus.model.settings import CoreSettings
from tests.deploy.chart import ARMED, IMAGE, Helm, nested
from tests.deploy.generated import CHART, DEPLOY, REACTORS, ROOT, SHAPE_ROLES, built_in, chart_files, printed
from tests.deploy.install import REGISTRATION, build, edited_copy

COMPONENTS = {
    "gateway": {"gateway__enabled": True},
    "approve-recycling": {"reactors__recycling__mode": "approval"},
    "approve-termination": {"reactors__termination__mode": "approval"},
    "arm-recycling": {"reactors__recycling__mode": "armed"},
    "arm-termination": {"reactors__termination__mode": "armed"},
    "nats-cluster": {"nats__replicas": 3},
    "own-nats": {"nats__bundled": False},
    "namespaces": {"namespaces": ["team-a"]},
    "tracing": {"tracing__bundled": True},
    "keda": {"keda__enabled": True},
}
# It needs a second, privileged namespace.
NOT_IN_THE_CHART = {"gke-registration"}
CHOICES = {
    "default": [],
    **{name: [name] for name in COMPONENTS},
    **{
        f"all but {one}": [each for each in COMPONENTS if each != one] for one in ("own-nats", "nats-cluster")
    },
}
TRACERS = ("jaeger", "otel-collector")


def comparable(objects):
    """By kind, namespace and name. Helm's namespace exists already."""
    found = {}
    for obj in (plain(each) for each in objects if each["kind"] != "Namespace"):
        key = obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"]
        assert key not in found
        found[key] = obj
    return found


def plain(value, key=None):
    if isinstance(value, str) and key == "name":
        # Kustomize restarts pods by renaming their ConfigMap, and the chart by an annotation.
        return re.sub(r"^(nats|otel-collector)-[a-z0-9]{10}$", r"\1", value)
    if isinstance(value, list):
        items = [plain(each) for each in value]
        # The order of these says nothing, once each variable follows those that it uses.
        if key == "env":
            for at, each in enumerate(items):
                used = re.findall(r"\$\((\w+)\)", each.get("value", "").replace("$$", ""))
                assert set(used) <= {earlier["name"] for earlier in items[:at]}
        is_unordered = key in ("env", "volumes", "volumeMounts")
        return sorted(items, key=lambda each: each["name"]) if is_unordered else items
    if not isinstance(value, dict):
        return value
    if key == "annotations":
        ours = re.compile(r"helm\.sh/|argocd\.|kubereactor/(config|nats-nodes)")
        return {name: text for name, text in value.items() if not ours.match(name)}
    if value.get("kind") == "RoleBinding":
        # Kustomize's are copies of the ClusterRoleBindings, with a label that only those need.
        value["metadata"]["labels"].pop(SCOPE_LABEL, None)
    if key in ("selector", "matchLabels") or value.get("app.kubernetes.io/name") in TRACERS:
        # With this label, the chart leaves the other pods of a shared namespace alone.
        value = {name: each for name, each in value.items() if name != "app.kubernetes.io/part-of"}
    fields = {name: plain(each, name) for name, each in value.items()}
    return {
        name: each
        for name, each in fields.items()
        if each != {} or name not in ("annotations", "matchLabels")
    }


def test_the_charts_files_are_current():
    files = chart_files()
    assert set((CHART / "files").iterdir()) == {*files, CHART / "files/dashboard.json"}
    for path, text in files.items():
        assert path.read_text() == text, f"{path} is stale: run ./dev manifests"


def test_the_chart_has_the_packages_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"]
    assert f'\nversion = "{chart["version"]}"\n' in (ROOT / "pyproject.toml").read_text()


def test_every_component_is_compared():
    assert {each.name for each in (DEPLOY / "components").iterdir()} == {*COMPONENTS, *NOT_IN_THE_CHART}


@pytest.mark.parametrize("names", CHOICES.values(), ids=CHOICES)
def test_the_chart_makes_what_kustomize_makes(tmp_path, names):
    lines = [f"components/{name}" for name in names]
    paths = {path: value for name in names for path, value in COMPONENTS[name].items()}
    if names:
        lines.append(REGISTRATION)
        paths["reactors__registration__enabled"] = True
    from_chart = comparable(Helm(tmp_path).render(nested(**paths)))
    assert from_chart == comparable(build(edited_copy(tmp_path, enable=lines)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "env"),
    [
        ([ROOT / "examples/website.py", "--require-approval"], {"KUBEREACTOR_CONCURRENCY": "4"}),
        ([ROOT / "examples/pull_secret.py", "--dry-run"], {"KUBEREACTOR_NAMESPACES": "123,on"}),
        ([ROOT / "examples/backup.py"], {}),
        ([ROOT / "examples/backup.py", "--dry-run"], {"KUBEREACTOR_NAMESPACES": "123,on"}),
        (
            ["registration"],
            {"KUBEREACTOR_REGISTRATION_TARGET": "a/b", "KUBEREACTOR_REGISTRATION_ZONE": "$(z)"},
        ),
    ],
    ids=["website", "pull-secret", "backup", "backup-dry-run", "registration"],
)
def test_a_values_file_makes_what_the_command_prints(tmp_path, args, env):
    args, env = [*args, "--image", f"own/{IMAGE}"], env | {"KUBEREACTOR_INSTALL_NAMESPACE": "0123"}
    helm = Helm(tmp_path, namespace="0123")
    values = printed(*args, "--helm-values", env=env)
    [name] = yaml.safe_load(values)["reactors"]
    apart = {"namespaces": None, "reactors": {each: {"namespaces": "all"} for each in REACTORS}}
    without = comparable(helm.render(apart))
    made = comparable(helm.render(apart, {"reactors": {name: ARMED | {"namespaces": "all"}}}, values))
    added = {key: obj for key, obj in made.items() if key not in without}
    assert added == comparable(yaml.safe_load_all(printed(*args, env=env)))


def test_in_another_namespace_nothing_names_the_usual_one(tmp_path):
    paths = {path: value for name in CHOICES["all but own-nats"] for path, value in COMPONENTS[name].items()}
    values = nested(**paths, prometheus__enabled=True, grafana__enabled=True)
    text = yaml.safe_dump(Helm(tmp_path, namespace="ops").render(values))
    assert set(re.findall(r"namespace: (\S+)\n", text)) == {"ops", "team-a"}
    assert set(re.findall(r"\.([\w-]+)\.svc", text)) == {"ops"}


@pytest.mark.parametrize("name", REACTORS)
def test_the_settings_that_values_may_set_shape_no_role(name):
    """So that a reactor which starts to declare its access by a setting fails here, not in a cluster."""
    others = {
        "KUBEREACTOR_REGISTRATION_TARGET": ["a/b"],
        "KUBEREACTOR_REGISTRATION_MODE": ["select"],
        "KUBEREACTOR_VALIDATION_REFUSE": ["true"],
        "KUBEREACTOR_REGISTRATION_FALLBACK": ["country"],
    }

    def roles(env):
        with mock.patch.dict(os.environ, env):
            reactor = runpy.run_path(str(ROOT / f"reactors/{name}/reactor.py"))["reactor"]
            bound = BoundReactor(reactor, CoreSettings())
            return [*grants_of(bound.declaration()), *webhooks_of(bound)]

    usual = roles({})
    for variable in (each["name"] for each in built_in(name)["settings"]):
        tried = []
        for value in others.get(variable, ["7", "false"]):
            with contextlib.suppress(UserError):
                tried.append(roles({variable: value}))
        assert tried, f"give {variable} a value above"
        assert any(each != usual for each in tried) == (variable in SHAPE_ROLES), variable
