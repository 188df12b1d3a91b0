"""docs/guides/install.md and the runbook, from the install to the uninstall."""

import re

import pytest

from bus.sandbox import wait_until
from tests.deploy.generated import ROOT
from tests.node import objects
from tests.node.cluster import PAUSE_IMAGE
from tests.node.images import BUSYBOX, PRODUCT

pytestmark = pytest.mark.timeout(600)
EXEC = "kubectl -n kubereactor exec"


def apply_again(user):
    user.run("kubectl apply -k deploy")
    user.wait_for_rollouts()


def test_the_install_is_healthy_when_its_commands_end(user):
    user.name_the_image()
    assert user.paste("install", "rollout status").splitlines().count("healthy") == 1
    pods = user.pods()
    assert len(pods) == 7 and all(map(objects.is_ready, pods))
    assert sum(map(objects.restarts, pods)) == 0


def test_a_pod_is_not_root_and_cannot_write_its_image(user):
    assert user.run(f"{EXEC} deploy/kubereactor-bridge -- id -u").strip() == "65532"
    assert "Read-only file system" in user.attempt(f"{EXEC} deploy/kubereactor-bridge -- touch /tmp/a").stderr


def test_an_invalid_job_is_flagged(user, api):
    job = objects.invalid_job(api, "misspelt")
    objects.wait_until_flagged(api, job)
    [event] = wait_until(lambda: api.events(job), "its Event")
    assert "no container named tensorflow" in event["message"]
    assert "InvalidSpec" in user.run("kubereactor why tfjob misspelt")


def test_publish_finds_its_input_both_ways(user):
    assert "InvalidSpec" in user.run("kubereactor publish examples/events/validation.yaml")
    assert "InvalidSpec" in user.paste("runbook", "exec -i")


def test_a_port_forward_serves_other_clients(user):
    block = user.command("install", "port-forward service/nats")
    trying = "for _ in $(seq 60); do command kubereactor status && break; sleep 1; done"
    assert "healthy" in user.run(f"trap 'kill $(jobs -p)' EXIT\n{block}{trying}").splitlines()


def test_a_leaked_pod_is_stopped_once_approved_and_keeps_its_logs(user, api):
    run, pod = objects.leaked_pod(api, "release")
    wait_until(lambda: user.json("plan termination"), "the dry run's plan", 120)
    assert "termination" in user.paste("install", "status --plan")

    user.enable("components/approve-termination")
    apply_again(user)
    [waiting] = wait_until(
        lambda: [each for each in user.json("plan termination") if each["state"] == "waiting"],
        "a request",
        120,
    )
    assert objects.is_ready(api.refresh(pod))
    user.run(f"kubereactor approve {waiting['id']}")

    wait_until(lambda: api.refresh(pod)["status"]["phase"] == "Failed", "the kubelet to stop the pod", 120)
    assert api.refresh(pod)["status"]["reason"] == "DeadlineExceeded"
    wait_until(lambda: "terminated" in api.refresh(pod)["status"]["containerStatuses"][0]["state"], "its end")
    assert user.run("kubectl logs release-pod") == "the last words\n"
    wait_until(lambda: all("terminated" in each for each in api.refresh(run)["status"]["steps"]), "the steps")


def test_an_armed_reactor_asks_nobody(user, api):
    user.enable("components/arm-termination")
    with user.background(user.command("runbook", "log --follow")) as log:
        apply_again(user)
        _, pod = objects.leaked_pod(api, "nightly")
        wait_until(lambda: api.refresh(pod)["status"]["phase"] == "Failed", "the pod to be stopped", 120)
        wait_until(lambda: "nightly-pod" in log.output(), "the log to show it")


@pytest.mark.parametrize(
    ("fragment", "placeholders", "shown"),
    [
        ("kubereactor status", {}, "healthy"),
        ("doctor termination", {}, "have every verb"),
        ("status termination", {}, "armed"),
        ("work --state running", {}, "work"),
        ("why po", {"NAME": "release-pod", "NAMESPACE": "default"}, "activeDeadlineSeconds"),
        ("log --destructive --since 24h", {}, "nightly-pod"),
        ("state list", {}, "no keys"),
        ("ignore=true", {"KIND": "tfjob", "NAME": "misspelt"}, "annotated"),
        ("kubereactor/ignore-", {"KIND": "tfjob", "NAME": "misspelt"}, "annotated"),
    ],
)
def test_the_runbooks_table(user, fragment, placeholders, shown):
    assert shown in user.paste("runbook", fragment, **placeholders)


def test_a_file_reactor_survives_a_bad_edit_and_rolls_back(user, api):
    user.deploy(objects.greeter("first"))
    assert objects.greeting_of(api) == "first"

    # It loads on the author's machine, but not in the image.
    user.deploy("__import__('pytest')\n" + objects.greeter("broken"))
    wait_until(lambda: any(map(objects.restarts, user.pods("kubereactor-greeter"))), "a crash loop", 120)
    [good] = filter(objects.is_ready, user.pods("kubereactor-greeter"))
    user.run(f"kubectl -n kubereactor delete pod {good['metadata']['name']}")
    assert objects.greeting_of(api) == "first"

    user.paste("runbook", "rollout undo", NAME="greeter")
    user.wait_for_rollouts()

    user.deploy(objects.greeter("second"))
    user.wait_for_rollouts()
    wait_until(lambda: objects.greeting_of(api) == "second", "the second version")
    user.paste("runbook", "rollout undo", NAME="greeter")
    user.wait_for_rollouts()
    wait_until(lambda: objects.greeting_of(api) == "first", "the first version again")


def test_an_operators_children_run_and_go_with_their_owner(user, api):
    user.run(f"kubereactor manifests examples/website.py --image {PRODUCT} | kubectl apply -f -")
    spec = {"html": "<p>Grüße</p>", "image": BUSYBOX, "expose": True}
    objects.of_a_new_kind(api, "Website", "shop", spec)
    user.run("kubectl wait website/shop --for condition=Ready --timeout=3m")

    wait_until(lambda: user.request("http://shop.default.svc") == spec["html"], "the page to be served", 60)

    user.run("kubectl delete website shop")
    wait_until(lambda: not api.list("v1", "Pod", "default", labels="website"), "its pod to go", 120)
    assert not api.get("v1", "Service", "shop", "default")


def test_a_webhook_from_another_pod_scales_a_deployment(user, api):
    user.enable("components/gateway")
    user.paste("install", "--from-file hooks", website="scale-on-alert")
    user.run(f"kubereactor manifests examples/scale_on_alert.py --image {PRODUCT} | kubectl apply -f -")
    user.run(f"kubectl create deployment api --image {PAUSE_IMAGE}")
    user.run("kubectl annotate deployment api scale-on-alert/max-replicas=5")
    user.wait_for_rollouts()

    labels = {"namespace": "default", "deployment": "api"}
    body = {"alerts": [{"status": "firing", "labels": labels, "fingerprint": "a", "startsAt": "b"}]}
    [url] = re.findall(
        r"`(http://kubereactor-gateway\S+)<reactor>", (ROOT / "docs/guides/install.md").read_text()
    )

    def send(secret):
        return user.request(f"{url}scale-on-alert/alerts", body, Authorization=f"Bearer {secret}")

    secret = (user.folder / "hooks/scale-on-alert.alerts").read_text().strip()
    wait_until(lambda: '"repeat"' in send(secret), "the gateway to take it", 180)
    assert "Error 401" in send("wrong")
    user.run("kubectl wait deployment/api --for jsonpath=.status.readyReplicas=2 --timeout=2m")
    user.run("kubectl delete deployment api")


def test_reactors_are_removed(user):
    user.run(f"kubereactor manifests examples/website.py --image {PRODUCT} | kubectl delete -f -")
    user.run("kubectl -n kubereactor delete deploy/kubereactor-scale-on-alert --cascade=foreground")
    assert "deleted" in user.paste("runbook", "delete configmap", NAME="scale-on-alert")
    user.paste("runbook", "forget reporting")
    user.edit("deploy/kustomization.yaml", "  - reactors/reporting\n", "")
    for name in ("website", "scale-on-alert"):
        user.run(f"kubereactor forget {name}")
    user.wait_until_healthy()
    names = {each["name"] for each in user.json("status")["reactors"]}
    assert names == {"greeter", "recycling", "termination", "validation"}


def test_a_reactor_with_a_finalizer_is_forgotten_only_with_release(user, api):
    printing = (
        f"KUBEREACTOR_DATABASE_FILE=/absent kubereactor manifests examples/database.py --image {PRODUCT}"
    )
    user.run(f"{printing} | tee database.yaml | kubectl apply -f -")
    database = objects.of_a_new_kind(api, "Database", "orders", {})
    wait_until(lambda: api.refresh(database)["metadata"].get("finalizers"), "the finalizer", 120)

    user.paste("runbook", "delete deploy/kubereactor-database")
    refused = user.attempt(user.command("runbook", "kubereactor forget database"))
    assert refused.returncode == 2 and "--release" in refused.stderr
    user.paste("runbook", "forget database --release")
    assert not api.refresh(database)["metadata"].get("finalizers")
    user.run("kubectl delete -f database.yaml --ignore-not-found")


def test_a_dead_letter_and_a_pause_outlive_the_nats_pod(user, api):
    objects.to_greet(api, fail="yes")
    [letter] = wait_until(lambda: user.json("dead list"), "a dead letter", 120)
    user.paste("runbook", "pause termination")

    user.run("kubectl -n kubereactor delete pod nats-0 --force")
    job = objects.invalid_job(api, "during-the-outage")
    objects.wait_until_flagged(api, job)
    user.wait_for_rollouts()

    assert [each["id"] for each in user.json("dead list")] == [letter["id"]]
    assert "paused" in user.run("kubereactor status termination")
    user.paste("runbook", "resume REACTOR --of-armed", REACTOR="termination")


def test_dead_letters_are_read_replayed_and_purged(user):
    [letter] = user.json("dead list")
    [cause] = user.json("dead list --by-cause")
    block = user.command("runbook", "dead purge ID  ", CAUSE_ID=cause["id"], ID=letter["id"])
    causes, letters, show, replay, purge = block.splitlines()
    assert "it asked to fail" in user.run(causes)
    assert letter["id"] in user.run(letters)
    assert "it asked to fail" in user.run(show)
    assert "1 failed again" in user.run(replay)
    user.run(purge)
    assert user.json("dead list") == []


def test_a_new_password_and_a_rolling_restart_lose_nothing(user, api):
    before = {each["metadata"]["uid"] for each in user.pods()}
    user.run("kubectl -n kubereactor delete secret nats-reactor && deploy/create-secrets")
    user.paste("runbook", "rollout restart")
    guests = objects.guests_until(api, user.has_rolled_out)
    assert not before & {each["metadata"]["uid"] for each in user.pods()}
    assert {objects.greeting_of(api, each) for each in guests} == {"first"}
    assert sum(map(objects.restarts, user.pods())) == 0
    user.run("kubectl delete configmap -l greet --wait=false")


def test_after_the_volume_is_lost_everything_is_handled_afresh(user, api):
    guest = objects.to_greet(api, fail="yes")
    wait_until(lambda: user.json("dead list"), "a dead letter", 120)
    assert user.json("log --destructive")

    user.paste("runbook", "delete pvc/data-nats-0")
    objects.wait_until_flagged(api, objects.invalid_job(api, "after-the-loss"))
    user.wait_for_rollouts()
    assert user.json("log --destructive") == []
    wait_until(lambda: user.json("dead list"), "the dead letter to arise again", 120)
    api.patch(guest, {"data": {"fail": None}})
    user.wait_until_healthy()
    assert sum(map(objects.restarts, user.pods())) == 0


def test_the_uninstall_leaves_nothing(user, api):
    assert objects.leftovers(api)
    user.paste("runbook", "delete -k deploy --ignore")
    assert objects.leftovers(api) == []
