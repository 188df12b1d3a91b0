"""A reactor for chosen namespaces, with nothing but the roles that `manifests` prints."""

import contextlib
from pathlib import Path

import pytest
import yaml

from bus.sandbox import wait_until
from tests.deploy.chart import IMAGE, Helm
from tests.deploy.generated import manifests, printed
from tests.deploy.test_chart_agreement import comparable

SOURCE = """
import asyncio, os, pathlib
from bus import Reactor

RBAC = "rbac.authorization.k8s.io"
reactor = Reactor("narrow")
reactor.writes("v1", "Event", "create")
reactor.owns(f"{RBAC}/v1", "RoleBinding")
reactor.writes(f"{RBAC}/v1", "ClusterRole", "bind", name="system:node")

@reactor.on("v1", "Node", labels="narrow=yes")
async def note(event, ctx):
    await ctx.report(event.object, "Seen", "it is here")

@reactor.on("v1", "ConfigMap", labels="narrow=yes")
async def grant(event, ctx):
    if live := await ctx.live():
        role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "system:node"}
        binding = {"apiVersion": f"{RBAC}/v1", "kind": "RoleBinding", "metadata": {"name": event.name}}
        await ctx.apply(binding | {"roleRef": role}, owner=live)

@reactor.finalizer("v1", "ConfigMap", name="acme.dev/account")
async def close(event, ctx):
    while not pathlib.Path(os.environ["FOLDER"], "go").exists():
        await asyncio.sleep(0.1)
    pathlib.Path(os.environ["FOLDER"], f"closed-{event.name}").touch()
"""
ACCESS = ("Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding")
POLICY = ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "narrow.py").write_text(SOURCE)
    return tmp_path / "narrow.py"


def access_in(objects):
    return [obj for obj in objects if obj["kind"] in ACCESS + POLICY and "narrow" in obj["metadata"]["name"]]


def signed_in(stack, folder, account):
    config = yaml.safe_load(Path(stack.env["KUBECONFIG"]).read_text())
    config["users"][0]["user"]["as"] = f"system:serviceaccount:kubereactor:kubereactor-{account}"
    (folder / account).write_text(yaml.safe_dump(config))
    return {"KUBECONFIG": str(folder / account), "FOLDER": str(folder)}


@pytest.mark.slow
def test_it_reports_on_a_node_binds_a_role_and_cleans_up_in_a_deleted_namespace(sandbox, stack, file):
    api, folder, labels = stack.api, file.parent, {"narrow": "yes"}
    with contextlib.ExitStack() as cleanup:
        for obj in access_in(
            yaml.safe_load_all(printed(file, env={"KUBEREACTOR_NAMESPACES": stack.namespace}))
        ):
            cleanup.callback(lambda made: api.refresh(made) and api.delete(made), api.create(obj))
        node = api.create(
            {"apiVersion": "v1", "kind": "Node", "metadata": {"name": stack.prefix, "labels": labels}}
        )
        cleanup.callback(api.delete, node)
        metadata = {"name": "a", "namespace": stack.namespace, "labels": labels}
        api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
        stack.spawn("bridge", env=signed_in(stack, folder, "bridge"))
        stack.spawn("run", file, env=signed_in(stack, folder, "narrow"))
        cleanup.enter_context(sandbox.start_controllers())
        wait_until(lambda: api.events(node), "the Event on the node", 60)
        wait_until(
            lambda: api.get("rbac.authorization.k8s.io/v1", "RoleBinding", "a", stack.namespace), "a binding"
        )

        def doctor_misses_the_role():
            said = stack.cli("doctor", file, env=signed_in(stack, folder, "narrow")).stdout
            return "may not create events in namespace default" in said

        assert not doctor_misses_the_role()
        api.delete(
            api.get("rbac.authorization.k8s.io/v1", "RoleBinding", "kubereactor:narrow:local", "default")
        )
        wait_until(doctor_misses_the_role, "doctor to miss the role for Events")

        api.delete(namespace := api.namespace(stack.namespace))
        wait_until(lambda: "acme.dev/account" in str(api.refresh(namespace)["status"]), "a first pass", 60)
        (folder / "go").touch()
        wait_until(lambda: not api.refresh(namespace), "the namespace to go", 60)
        assert (folder / "closed-a").exists()


@pytest.mark.slow
@pytest.mark.parametrize("namespaces", [[], ["team-a"]])
def test_the_chart_grants_the_same_if_its_values_choose_the_namespaces(file, namespaces):
    values = yaml.safe_load(printed(file, "--helm-values", "--image", IMAGE))
    values["reactors"]["narrow"] |= {"enabled": True, "mode": "dry-run"}
    rendered = Helm(file.parent).render(values | ({"namespaces": namespaces} if namespaces else {}))
    expected = access_in(
        yaml.safe_load_all(printed(file, env={"KUBEREACTOR_NAMESPACES": ",".join(namespaces)}))
    )
    assert comparable(access_in(rendered)) == comparable(expected)
    assert any(obj["kind"] in POLICY for obj in expected) == bool(namespaces)


def test_a_reactor_that_writes_bindings_is_told_of_bind(file):
    assert '"bind"' not in manifests(file).stderr
    file.write_text(SOURCE.replace('"bind"', '"update"'))
    assert '"bind"' in manifests(file).stderr
