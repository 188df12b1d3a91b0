"""The guide to one pod: an example is installed, killed, upgraded and removed."""

import pytest

from bus.sandbox import wait_until
from tests.node import objects
from tests.node.images import BUSYBOX
from tests.node.isolation import HOSTNAME

pytestmark = pytest.mark.timeout(400)
HOME, POD = "kubereactor-website", "kubereactor-website-0"


def page_of(api, name):
    return (api.get("v1", "ConfigMap", name, "default") or {}).get("data", {}).get("index.html")


def history_of(user, name):
    return user.json(f"why website default/{name}")


def test_apply_is_the_whole_install(user, api):
    user.paste("standalone", "--standalone --image")
    for name in ("blog", "shop"):
        objects.of_a_new_kind(api, "Website", name, {"html": "hello", "image": BUSYBOX, "replicas": 0})
    user.run("kubectl wait website/blog website/shop --for condition=Ready --timeout=2m")
    assert user.paste("standalone", "export KUBEREACTOR_STANDALONE").startswith("healthy")
    [pod] = user.pods(namespace=HOME)
    [nats] = pod["spec"]["initContainers"]
    user.run(f"kubectl -n {HOME} exec {POD} -c nats -- {' '.join(nats['livenessProbe']['exec']['command'])}")
    assert user.request(f"http://{pod['status']['podIP']}:9464/healthz") == "ok"
    for port in (4222, 8222):
        assert "Connection refused" in user.request(f"http://{pod['status']['podIP']}:{port}")


def test_what_is_deleted_while_the_pod_is_gone_is_handled(user, api):
    before = history_of(user, "shop")
    user.run(f"kubectl cordon {HOSTNAME}")
    try:
        user.run(f"kubectl -n {HOME} delete pod {POD} --now")
        user.run("kubectl delete website/shop configmap/blog")
    finally:
        user.run(f"kubectl uncordon {HOSTNAME}")
    wait_until(lambda: page_of(api, "blog") == "hello", "the page to be repaired", 120)
    wait_until(
        lambda: "it was deleted" in str(history_of(user, "shop")["decisions"]), "the deletion to be handled"
    )
    journal = history_of(user, "shop")["journal"]
    assert before["journal"] and all(each in journal for each in before["journal"])


def test_code_that_cannot_start_is_reported_and_then_replaced(user, api):
    broken = "import os\nassert 'KUBERNETES_SERVICE_HOST' not in os.environ\nfrom pydantic"
    user.edit("examples/website.py", "from pydantic", broken)
    user.run(user.command("standalone", "--standalone --image").partition("kubectl -n")[0])
    wait_until(lambda: any(map(objects.restarts, user.pods(namespace=HOME))), "a crash loop", 120)
    assert user.json("status")["bridges"] == 0
    user.edit("examples/website.py", broken, "from pydantic")
    user.edit("examples/website.py", '"index.html": spec.html', '"index.html": spec.html.upper()')
    user.paste("standalone", "--standalone --image")
    wait_until(lambda: page_of(api, "blog") == "HELLO", "the new code to reach an old object", 120)


def test_delete_leaves_nothing(user, api):
    user.paste("standalone", "kubectl delete -f")
    assert [each for each in objects.leftovers(api, HOME) if "website" in each] == []
    assert not api.get("v1", "Namespace", HOME)
