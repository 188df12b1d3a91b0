"""docs/guides/package.md: the project that `init --package` writes runs from its own image."""

import json

import pytest

from bus.sandbox import wait_until
from tests.deploy.generated import REACTORS
from tests.dev.terminal import blocks
from tests.node import objects, package
from tests.node.images import PRODUCT

pytestmark = pytest.mark.timeout(400)
HOME = "paris"


def printed_in_the_image(api, command):
    """This machine lacks the project's library. Returns the command that shows the output."""
    container = {"name": "print", "image": package.IMAGE, "command": command.split()}
    spec = {"containers": [container], "restartPolicy": "Never"}
    pod = api.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "print-"}, "spec": spec}
    )
    wait_until(lambda: api.refresh(pod)["status"]["phase"] in ("Succeeded", "Failed"), "the output", 120)
    return f"kubectl logs {pod['metadata']['name']}"


def test_it_runs_as_one_pod(user, api):
    printing, _, applying = user.command("package", "--standalone |").partition(" |")
    manifests = printed_in_the_image(api, printing)
    user.run(f"{manifests} | {applying}")
    try:
        party = objects.to_greet(api, guests="Ada, Alan")
        assert objects.greeting_of(api, party) == "hello, Ada and Alan"
    finally:
        user.run(f"{manifests} | kubectl delete -f -")


def test_it_runs_with_one_clusters_values_under_a_chosen_prefix(user, api):
    printing = user.command("package", "--helm-values >").partition(" >")[0]
    user.run(f"{printed_in_the_image(api, printing)} | tee greeter.values.yaml")

    values = {
        "image": PRODUCT,
        "namespaces": ["default"],
        "settings": {"KUBEREACTOR_PREFIX": "paris"},
        "bridge": {"replicas": 1},
        "reactors": {name: {"enabled": False} for name in REACTORS},
    }
    (user.folder / "values.json").write_text(json.dumps(values))
    (user.folder / "paris.yaml").write_text(blocks("docs/guides/package.md", "yaml")[0])
    files = "-f values.json -f greeter.values.yaml -f paris.yaml"
    user.run(f"helm install kubereactor deploy/chart -n {HOME} --create-namespace {files}")
    try:
        party = objects.to_greet(api, guests="Ada, Alan, Grace")
        assert objects.greeting_of(api, party) == "bonjour, Ada, Alan and Grace"
        script = (
            "import os, pathlib; pathlib.Path(os.environ['XDG_CACHE_HOME'], 'a').touch();"
            "from kubernetes import client, config; config.load_incluster_config();"
            "print(client.CoreV1Api().list_namespaced_service('default', _preload_content=False).status)"
        )
        inside = f"kubectl -n {HOME} exec deploy/kubereactor-greeter --"
        assert user.run(f'{inside} python -c "{script}"') == "200\n"
        assert user.run(f"{inside} sh -c 'python -m pip 2>&1 || true'").endswith("No module named pip\n")
    finally:
        user.run(f"helm uninstall kubereactor -n {HOME}; kubectl delete namespace {HOME} --wait=false")
