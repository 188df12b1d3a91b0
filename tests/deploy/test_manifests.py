"""`kubereactor manifests` for a user's own reactor."""

import pytest
import yaml

from bus.files.writer import as_yaml
from bus.manifests.roles import rules_for
from bus.model.declarations import Access
from tests.deploy.chart import ARMED, Helm, nested
from tests.deploy.generated import ROOT, manifests, printed
from tests.deploy.install import apply, kubectl, may

OWN = """
from pydantic import BaseModel, SecretStr
from bus import Reactor, Settings

class Login(BaseModel):
    key: SecretStr

class Own(Settings):
    greeting: str = "hello"
    url: SecretStr
    logins: list[Login] = []

print("loading")
reactor = Reactor("NAME", settings=Own)

@reactor.on("v1", "ConfigMap")
async def greet(event, ctx): ...
"""


def own_file(tmp_path, text=OWN, name="own"):
    (tmp_path / "own.py").write_text(text.replace("NAME", name))
    return tmp_path / "own.py"


def only(text, kind):
    [found] = (obj for obj in yaml.safe_load_all(text) if obj["kind"] == kind)
    return found


@pytest.mark.parametrize(
    ("verbs", "name", "rules"),
    [
        (("get", "update"), None, [("pods", None, ["get", "patch"])]),
        (("get", "status"), None, [("pods", None, ["get"]), ("pods/status", None, ["patch"])]),
        (("create", "delete"), "a", [("pods", None, ["create"]), ("pods", ["a"], ["delete"])]),
    ],
)
def test_declared_verbs_become_rbac_verbs(verbs, name, rules):
    made = rules_for([Access("v1", "Pod", "pods", verbs, None, name)])
    assert [(*rule["resources"], rule.get("resourceNames"), rule["verbs"]) for rule in made] == rules


def test_settings_are_carried_but_secrets_are_only_named(tmp_path):
    env = {
        "KUBEREACTOR_OWN_GREETING": "$(HOME)",
        "KUBEREACTOR_OWN_LOGINS": '[{"key": "hunter2"}]',
        "KUBEREACTOR_CONCURRENCY": "4",
        "KUBEREACTOR_LISTEN": "127.0.0.1:1",
        "KUBEREACTOR_CONTEXT": "my-laptop",
        "NATS_PASSWORD": "hunter2",
    }
    done = manifests(own_file(tmp_path), "--image", "example/own:1", env=env)
    [container] = only(done.stdout, "Deployment")["spec"]["template"]["spec"]["containers"]
    assert container["image"] == "example/own:1"
    assert {each["name"]: each["value"] for each in container["env"]} == {
        "KUBEREACTOR_LISTEN": ":9464",
        "KUBEREACTOR_CONCURRENCY": "4",
        "KUBEREACTOR_OWN_GREETING": "$$(HOME)",
    }
    assert "hunter2" not in done.stdout + done.stderr
    assert (
        "KUBEREACTOR_OWN_URL, KUBEREACTOR_OWN_LOGINS in the Secret kubereactor/kubereactor-own" in done.stderr
    )


def test_helm_values_hold_no_secret_and_tie_a_reactors_settings_to_its_roles(tmp_path):
    env = {"KUBEREACTOR_OWN_GREETING": "hi", "KUBEREACTOR_OWN_URL": "hunter2"}
    values = printed(own_file(tmp_path), "--helm-values", env=env)
    assert "hunter2" not in values
    # A mode or image would overrule the user's own values.
    assert list(yaml.safe_load(values)["reactors"]["own"]) == ["generated"]
    changed = nested(reactors__own__settings__KUBEREACTOR_OWN_GREETING="ho")
    helm, armed = Helm(tmp_path), nested(reactors__own=ARMED)
    assert 'value: "ho"' in helm.apply(values, armed, changed)
    plain = nested(reactors__own__settings__KUBEREACTOR_OWN_URL="hunter2")
    assert "KUBEREACTOR_OWN_URL is secret" in helm.refusal(values, armed, plain)
    declaring = OWN + 'reactor.reads("v1", "Secret", "get", name=reactor.settings.greeting)\n'
    values = printed(own_file(tmp_path, declaring), "--helm-values", env=env)
    assert "GREETING can change the reactor's roles" in helm.refusal(values, armed, changed)


@pytest.mark.parametrize(
    ("watched", "binding", "noted"),
    [
        ('"cluster.x-k8s.io/v1beta1", "Cluster"', "RoleBinding", True),
        ('"longhorn.io/v1beta2", "Node"', "RoleBinding", True),
        ('"acme.dev/v1", "ClusterPool", namespaced=True', "RoleBinding", False),
        ('"acme.dev/v1", "tenant", namespaced=False', "ClusterRoleBinding", False),
        ('"flowcontrol.apiserver.k8s.io/v1", "FlowSchema"', "ClusterRoleBinding", False),
    ],
)
def test_a_role_is_never_widened_on_a_guess(tmp_path, watched, binding, noted):
    file = own_file(tmp_path, OWN.replace('"v1", "ConfigMap"', watched))
    done = manifests(file, env={"KUBEREACTOR_NAMESPACES": "a"})
    kinds = [obj["kind"] for obj in yaml.safe_load_all(done.stdout)]
    assert [kind for kind in kinds if kind.endswith("Binding")] == [binding] * 2
    assert ("namespaced=False" in done.stderr) == noted


def test_notes_warn_of_what_an_install_may_add_later(tmp_path):
    file = own_file(tmp_path, OWN.replace('"v1", "ConfigMap"', '"acme.dev/v1", "Pool"'), "gateway")
    notes = manifests(file, "--helm-values").stderr
    assert "namespaced=False" in notes
    assert "the gateway uses the name kubereactor-gateway too" in notes


def test_a_file_travels_whole_and_a_change_restarts_its_pods(tmp_path):
    first = printed(own_file(tmp_path))
    assert only(first, "ConfigMap")["data"] == {"reactor.py": (tmp_path / "own.py").read_text()}
    second = printed(own_file(tmp_path, OWN + "# é, a tab\tand a trailing space \n"))
    assert only(second, "ConfigMap")["data"] == {"reactor.py": (tmp_path / "own.py").read_text()}
    assert only(first, "Deployment")["spec"]["template"] != only(second, "Deployment")["spec"]["template"]


@pytest.mark.slow
def test_each_revision_keeps_its_own_code_until_it_is_cleaned_up(stack, tmp_path):
    box, here, name = stack.box, stack.namespace, "n" * 40
    env = {"KUBEREACTOR_INSTALL_NAMESPACE": here, "KUBEREACTOR_NAMESPACES": here}
    revisions = {}
    for text in (OWN, OWN + "# edited"):
        file = own_file(tmp_path, text, name)
        apply(box, "-f", "-", input=printed(file, env=env))
        pod = box.api.get("apps/v1", "Deployment", f"kubereactor-{name}", here)["spec"]["template"]
        revisions[pod["spec"]["volumes"][0]["configMap"]["name"]] = file.read_text()
    assert may(box, name, "get", "configmaps", namespace=here, home=here)

    def stored():
        found = {each: box.api.get("v1", "ConfigMap", each, here) for each in revisions}
        return [each["data"]["reactor.py"] for each in found.values() if each and each["immutable"]]

    first, second = revisions.values()
    assert stored() == [first, second]
    current = pod["metadata"]["annotations"]["kubereactor/source"]
    older = f"app.kubernetes.io/name=kubereactor-{name},kubereactor/source!={current}"
    kubectl(box, "-n", here, "delete", "configmap", "-l", older)
    assert stored() == [second]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (lambda _: ["nobody"], "no reactor is installed as 'nobody'"),
        (lambda _: ["bridge", "--dry-run"], "the bridge has no dry run"),
        (lambda _: ["bridge", "--helm-values"], "the chart has the bridge already"),
        (lambda _: ["termination", "--dry-run", "--require-approval"], "nothing else writes"),
        (lambda _: ["validation", "--image", ""], "--image '': expected"),
        (lambda folder: [own_file(folder, name="bridge")], "rename it"),
        (lambda folder: [own_file(folder, OWN + "#" * 200_000)], "too big for a ConfigMap"),
    ],
)
def test_a_mistake_is_one_line_and_no_yaml(tmp_path, args, cause):
    done = manifests(*args(tmp_path))
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr.splitlines()[-1]


def test_text_that_looks_like_another_type_stays_text(sandbox):
    data = {f"k{number}": text for number, text in enumerate(["y", "N", "1e3", "0o7", "on", "1_0", "", "~"])}
    config = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data}
    stored = kubectl(sandbox, "create", "--dry-run=server", "-o", "json", "-f", "-", input=as_yaml([config]))
    assert yaml.safe_load(stored)["data"] == data


def test_roles_follow_scope_name_and_chosen_namespaces(stack):
    box, here = stack.box, stack.namespace
    box.api.namespace("kubereactor")
    apply(
        box, "-f", "-", input=printed(ROOT / "examples/pull_secret.py", env={"KUBEREACTOR_NAMESPACES": here})
    )
    assert may(box, "pull-secret", "list", "namespaces")
    assert may(box, "pull-secret", "create", "secrets", namespace=here)
    assert may(box, "pull-secret", "patch", "secrets", namespace=here, name="pull-secret")
    assert not may(box, "pull-secret", "get", "secrets", namespace=here, name="another")
    assert not may(box, "pull-secret", "create", "secrets", namespace="kube-system")
    assert may(box, "bridge", "watch", "secrets", namespace=here, name="pull-secret")
    assert not may(box, "bridge", "list", "secrets", namespace=here)


def test_a_reactor_can_be_deployed_under_approval_and_with_a_ceiling():
    text = printed("termination", "--require-approval", env={"KUBEREACTOR_DESTRUCTIVE_PER_HOUR": "50"})
    [container] = only(text, "Deployment")["spec"]["template"]["spec"]["containers"]
    assert container["args"] == ["run", "termination", "--require-approval"]
    assert {"name": "KUBEREACTOR_DESTRUCTIVE_PER_HOUR", "value": "50"} in container["env"]


@pytest.mark.parametrize("text", ["a\x85b", "a\n\u2028 b", "\u2029"])
def test_a_rare_line_break_survives_the_yaml(text):
    assert yaml.safe_load(as_yaml([{"text": text}])) == {"text": text}
