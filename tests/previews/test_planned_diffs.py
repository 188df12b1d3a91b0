"""A plan is what the real API server would make of each write, and asking it changes nothing (P8)."""

import collections
from pathlib import Path

import pytest

from bus.sandbox import RequestFailed, Sandbox, wait_until
from tests.console.site import listed
from tests.previews.planner import DEPLOYMENT, deployment
from tests.rig import wait_for_log
from tests.roles import RBAC
from tests.stack import Stack

pytestmark = pytest.mark.slow

PLANNER = Path(__file__).with_name("planner.py")
MUTATING = (
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
)
EXISTING = ("replaced", "chained", "applied", "repaired", "scaled", "invalid", "deleted", "protected")
CASES = ("created", "evicted", *EXISTING)
WRITES = len(CASES) + 3


def add_policy(stack, kind, version, operations, spec, binding):
    header = {"apiVersion": f"admissionregistration.k8s.io/{version}", "metadata": {"name": "test"}}
    rule = {
        "apiGroups": ["apps"],
        "apiVersions": ["v1"],
        "operations": operations,
        "resources": ["deployments"],
    }
    stack.api.create(header | {"kind": kind, "spec": {"matchConstraints": {"resourceRules": [rule]}, **spec}})
    stack.api.create(header | {"kind": f"{kind}Binding", "spec": {"policyName": "test", **binding}})


def add_policies(stack):
    image = "object.spec.template.spec.containers[0].image"
    note = 'Object{metadata: Object.metadata{annotations: {"runs": IMAGE}}}'.replace("IMAGE", image)
    mutation = {"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": note}}
    mutating = {"reinvocationPolicy": "Never", "mutations": [mutation]}
    add_policy(stack, "MutatingAdmissionPolicy", "v1beta1", ["CREATE", "UPDATE"], mutating, {})
    rule = {"expression": "oldObject.metadata.name != 'protected'", "message": "it is protected"}
    add_policy(
        stack,
        "ValidatingAdmissionPolicy",
        "v1",
        ["DELETE"],
        {"validations": [rule]},
        {"validationActions": ["Deny"]},
    )

    def have_taken_hold():
        path = stack.api.path(*DEPLOYMENT, "protected", stack.namespace)
        tried = stack.api.request(
            "POST", f"{path.rpartition('/')[0]}?dryRun=All", deployment("a", stack.namespace)
        )
        try:
            stack.api.request("DELETE", f"{path}?dryRun=All")
        except RequestFailed:
            return "annotations" in tried["metadata"]

    wait_until(have_taken_hold, "the policies to take hold", 60)


def as_a_reader(stack):
    header = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": "reader", "namespace": stack.namespace}}
    stack.api.create(
        header | {"kind": "Role", "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get"]}]}
    )
    account = {"kind": "ServiceAccount", "name": "reader", "namespace": stack.namespace}
    stack.api.create(
        header | {"kind": "RoleBinding", "subjects": [account], "roleRef": {"kind": "Role", "name": "reader"}}
    )
    return {"KUBECONFIG": str(stack.box.kubeconfig_for(stack.namespace, "reader"))}


def by_name(entries, field):
    found = collections.defaultdict(list)
    for each in entries:
        found[each["name"]].append(each[field])
    return found


def test_each_planned_diff_is_that_of_the_armed_write_under_defaults_and_a_mutating_policy():
    with Sandbox(apiserver_flags=MUTATING) as box, Stack(box) as stack:

        def add(kind, name, **more):
            metadata = {"name": name, "namespace": stack.namespace, "labels": {"planner": "yes"}}
            stack.api.create({"apiVersion": "v1", "kind": kind, "metadata": metadata, **more})

        def objects():
            return [stack.api.list(*kind, stack.namespace) for kind in (DEPLOYMENT, ("v1", "Pod"))]

        def plan(is_ready, *args):
            return wait_until(
                lambda: is_ready(found := listed(stack, "plan", *args)) and found, "the plan", 60
            )

        stack.spawn("bridge")
        for name in EXISTING:
            stack.api.create(deployment(name, stack.namespace))
        add("Pod", "evicted", spec={"containers": [{"name": "app", "image": "app"}]})
        add_policies(stack)
        for name in CASES:
            add("ConfigMap", name)
        before = objects()

        reader = stack.spawn("run", PLANNER, "--dry-run", env=as_a_reader(stack))
        # Until a process has made the streams, `plan` is an error and not an empty list.
        wait_for_log(reader, "working")
        unasked = plan(lambda found: len(found) == WRITES)
        assert all(each["caveat"].startswith("the API server could not be asked: ") for each in unasked)
        reader.stop()

        dry_run = stack.spawn("run", PLANNER, "--dry-run")
        assert stack.cli("trigger", "--all").returncode == 0
        planned = plan(lambda found: sum("asked" in each["caveat"] for each in found) == 1)
        dry_run.stop()
        assert objects() == before
        caveats = {each["name"]: each["caveat"] for each in planned if each["caveat"]}
        assert caveats.keys() == {"invalid", "protected", "created"}
        assert "would refuse it" in caveats["invalid"] and "spec.replicas" in caveats["invalid"]
        assert "would refuse it" in caveats["protected"] and "it is protected" in caveats["protected"]
        diffs = by_name(planned, "diff")
        assert diffs["replaced"][0].splitlines() == [
            '+ metadata.annotations.runs: "app:2"',
            '- spec.template.spec.containers[0].image: "app:1"',
            '+ spec.template.spec.containers[0].image: "app:2"',
        ]

        stack.spawn("run", PLANNER, "--require-approval")
        waiting = plan(lambda found: len(found) == 4, "--state", "waiting")
        assert by_name(waiting, "diff")["replaced"] == diffs["replaced"]
        assert {each["id"] for each in waiting} == {each["id"] for each in planned if each["destructive"]}
        assert stack.cli("approve", "--all", "--yes").returncode == 0

        def made():
            found = [each for each in listed(stack, "log") if each["result"] == "made"]
            return len(found) == WRITES - 2 and by_name(found, "diff")

        armed = wait_until(made, "the writes", 60)
        assert {name: sorted(each) for name, each in armed.items()} == {
            name: sorted(each) for name, each in diffs.items() if name not in ("invalid", "protected")
        }
