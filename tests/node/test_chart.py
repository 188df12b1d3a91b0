"""docs/guides/helm.md and docs/guides/remote.md, from the install to the uninstall."""

import contextlib
import json

import pytest
import yaml

from bus.sandbox import RequestFailed, wait_until
from tests.console.site import Client
from tests.deploy.chart import ARMED
from tests.dev.terminal import blocks
from tests.node import objects
from tests.node.images import BUSYBOX, PRODUCT

pytestmark = pytest.mark.timeout(600)


def passwords(api):
    secrets = api.list("v1", "Secret", "kubereactor", fields="type=Opaque")
    return {each["metadata"]["name"]: each["data"] for each in secrets}


def test_two_commands_give_a_healthy_install(user, api):
    user.paste("helm", "helm install")
    assert user.paste("helm", "current-context").startswith("healthy")
    objects.wait_until_flagged(api, objects.invalid_job(api, "under-helm"))
    assert sum(map(objects.restarts, user.pods())) == 0


def test_an_upgrade_restarts_only_what_it_changes(user, api):
    before, secrets = {each["metadata"]["name"] for each in user.pods()}, passwords(api)
    user.paste("helm", "mode=approval")
    user.paste("helm", "values --set image=")
    [gone] = before - {each["metadata"]["name"] for each in user.pods()}
    assert gone.startswith("kubereactor-termination-")
    assert passwords(api) == secrets and "nats-operator" in secrets
    assert "approval" in user.run("kubereactor status termination")


def test_a_users_operator_survives_a_bad_edit_and_rolls_back(user, api):
    user.paste("helm", "--helm-values > website")
    user.edit("examples/website.py", "from pydantic", "import pytest  # Not in the image.\nfrom pydantic")
    upgrade = user.command("helm", "--helm-values > website").replace(" --wait", "")
    user.run(upgrade.replace("--helm-values", "--helm-values --image-has pytest"))
    wait_until(lambda: any(map(objects.restarts, user.pods("kubereactor-website"))), "a crash loop", 120)
    [good] = filter(objects.is_ready, user.pods("kubereactor-website"))
    user.run(f"kubectl -n kubereactor delete pod {good['metadata']['name']}")
    objects.of_a_new_kind(api, "Website", "blog", {"html": "hello", "image": BUSYBOX})
    user.run("kubectl wait website/blog --for condition=Ready --timeout=3m")

    user.paste("helm", "helm rollback kubereactor")
    user.wait_for_rollouts()
    user.paste("helm", "delete configmap")
    [kept] = api.list("v1", "ConfigMap", "kubereactor", labels="app.kubernetes.io/name=kubereactor-website")
    assert "pytest" not in kept["data"]["reactor.py"]


def test_admission_answers_during_an_upgrade_and_goes_with_its_reactor(user, api):
    user.run(user.command("helm", "--helm-values > website").replace("website", "backup"))
    backup = {"apiVersion": "acme.dev/v1", "kind": "Backup", "metadata": {"name": "a"}}
    backup["spec"] = {"pod": "absent", "image": "example/dump:1"}

    def answer():
        with pytest.raises(RequestFailed) as refusal:
            api.create(backup)
        return str(refusal.value).rpartition("denied the request: ")[2]

    wait_until(lambda: answer() == "there is no pod absent in default", "the handler's words")
    [old], answers = user.pods("kubereactor-backup"), set()
    upgrade = "helm upgrade kubereactor deploy/chart -n kubereactor --reset-then-reuse-values --set"
    user.run(f"{upgrade} reactors.backup.mode=approval")
    old |= {"apiVersion": "v1", "kind": "Pod"}
    wait_until(lambda: answers.add(answer()) or not api.refresh(old), "the old pod to go", 120)
    assert answers == {"there is no pod absent in default"}

    user.run(f"{upgrade} reactors.backup.enabled=false")
    wait_until(lambda: is_accepted(api, backup), "the kind to be free")
    user.run("kubectl delete crd backups.acme.dev")


def is_accepted(api, obj):
    with contextlib.suppress(RequestFailed):
        return api.create(obj)


def test_the_uninstall_keeps_users_objects_and_the_store(user, api):
    user.paste("helm", "helm uninstall")
    wait_until(lambda: not api.list("v1", "Pod", "kubereactor"), "the pods to go", 120)
    left = {each for each in objects.leftovers(api) if not each.startswith("Secret nats-")}
    assert left == {"PersistentVolumeClaim data-nats-0"}
    assert api.get("apps/v1", "Deployment", "blog", "default")

    user.paste("helm", "kubectl delete namespace")
    user.run("kubectl delete crd websites.acme.dev")
    assert objects.leftovers(api) == []


def test_three_nats_nodes_in_another_namespace_with_secrets_of_ones_own(user, api):
    api.namespace("platform")
    user.run(user.command("helm", "deploy/create-secrets").replace("=kubereactor", "=platform"))
    values = {
        "image": PRODUCT,
        "nats": {"replicas": 3},
        "secrets": {"create": False},
        "bridge": {"replicas": 1},
        "namespaces": "all",
        "reactors": {name: {"enabled": False} for name in ("reporting", "recycling", "termination")}
        | {"validation": ARMED, "greeter": ARMED},
    }
    (user.folder / "values.json").write_text(json.dumps(values))
    (user.folder / "greeter.py").write_text(objects.greeter("hello"))
    user.run("kubereactor manifests greeter.py --helm-values >greeter.yaml")
    # As Argo CD does it.
    rendering = "helm template kubereactor deploy/chart -n platform -f values.json -f greeter.yaml"
    user.run(f"{rendering} | tee rendered.yaml | kubectl apply -f -")
    user.wait_for_rollouts("platform")
    assert objects.greeting_of(api) == "hello"
    assert "namespace platform" in user.attempt("kubereactor status").stderr


def test_rbac_decides_who_may_operate(user):
    user.run(
        """kubectl -n platform create serviceaccount sam
        kubectl config view --flatten >sam.kubeconfig
        token=$(kubectl -n platform create token sam)
        export KUBECONFIG=sam.kubeconfig
        kubectl config set-credentials sam --token "$token"
        kubectl config set-context --current --user sam"""
    )
    as_sam = "KUBECONFIG=sam.kubeconfig KUBEREACTOR_INSTALL_NAMESPACE=platform kubereactor status"
    refused = user.attempt(as_sam)
    assert refused.returncode == 2 and "deployments" in refused.stderr

    role = yaml.safe_load(blocks("docs/guides/remote.md", "yaml")[0])
    user.api.create(role | {"metadata": role["metadata"] | {"namespace": "platform"}})
    user.run(
        "kubectl -n platform create rolebinding sam --role kubereactor-operator --serviceaccount platform:sam"
    )
    wait_until(lambda: "healthy" in user.attempt(as_sam).stdout.splitlines(), "sam to see the status")


def test_the_console_and_the_log_carry_on_while_each_node_is_replaced(user, api):
    status, follow, console = user.command("remote", "console", prod="node").splitlines()
    assert user.run(status).startswith("healthy")
    objects.to_greet(api, fail="yes")
    [letter] = wait_until(lambda: user.json("dead list"), "a dead letter", 120)

    with user.background(follow) as log, user.background(console) as serving:
        browser = Client(serving.output)
        user.run(user.command("runbook", "delete pvc/data-nats-0").replace("-n kubereactor", "-n platform"))
        user.wait_for_rollouts("platform")
        user.run("kubectl -n platform rollout restart statefulset")
        guests = objects.guests_until(api, lambda: user.has_rolled_out("platform"))
        assert {objects.greeting_of(api, each) for each in guests} == {"hello"}

        last = objects.to_greet(api)["metadata"]["name"]
        wait_until(lambda: last in log.output(), "the log to show the last guest", 120)
        browser.showing("/activity", last)
    assert letter["id"] in [each["id"] for each in user.json("dead list")]

    user.run("kubectl delete -f rendered.yaml; kubectl delete namespace platform")
    assert objects.leftovers(api, "platform") == []
