"""The reactor on real servers. It has a sandbox of its own, since it replaces CRDs."""

import contextlib
import json

import pytest

from bus.sandbox import RequestFailed, Sandbox, wait_until
from bus.sandbox.crds import minimal_crd
from tests.otlp import Collector
from tests.stack import Stack
from tests.validation.jobs import CASES, conditions, job, role

CREATED = {"type": "Created", "status": "True"}


@pytest.fixture(scope="module")
def collector():
    with Collector() as listener:
        yield listener


@pytest.fixture(scope="module")
def audit_log(tmp_path_factory):
    return tmp_path_factory.mktemp("audit") / "log"


@pytest.fixture(scope="module")
def cluster(real_crd, collector, audit_log):
    tfjobs, pytorchjobs = (
        real_crd(f"kubeflow/crds/kubeflow.org_{kind.lower()}s.yaml")
        or minimal_crd("kubeflow.org", kind, "v1")
        for kind in ("TFJob", "PyTorchJob")
    )
    del pytorchjobs["spec"]["versions"][0]["subresources"]
    policy, rule = (
        audit_log.with_name("policy"),
        {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
    )
    policy.write_text(json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}))
    flags = [f"--audit-policy-file={policy}", f"--audit-log-path={audit_log}"]
    with Sandbox(apiserver_flags=flags) as box, Stack(box) as stack:
        box.api.install_crd(tfjobs, pytorchjobs, minimal_crd("kubeflow.org", "MPIJob", "v1", "v2beta1"))
        # An account of its own tells the reactor's calls apart in the audit log.
        kubeconfig = box.kubeconfig_for(stack.namespace, "validation")
        box.api.create(
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRoleBinding",
                "metadata": {"name": "validation"},
                "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [{"kind": "ServiceAccount", "name": "validation", "namespace": stack.namespace}],
            }
        )
        stack.spawn("bridge", env=collector.env)
        stack.spawn("run", "validation", env={**collector.env, "KUBECONFIG": str(kubeconfig)})
        yield stack


def submit(cluster, *arguments, **fields):
    return cluster.api.create(job(*arguments, namespace=cluster.namespace, **fields))


def flagged(cluster, manifest):
    return wait_until(lambda: conditions(cluster.api.refresh(manifest)).get("InvalidSpec"), "the flag", 60)


def catch_up(cluster, kind, version="v1", *, name):
    """Returns once the reactor has flagged a job that was submitted after all the others."""
    flagged(cluster, submit(cluster, kind, version, name=name))


@pytest.mark.parametrize(
    ("kind", "container", "subresource"), [("TFJob", "tensorflow", True), ("PyTorchJob", "pytorch", False)]
)
def test_the_flag_appears_and_clears(cluster, kind, container, subresource):
    api = cluster.api
    bad = submit(cluster, kind, name="typo", Worker=role(container[:-1]))
    condition = flagged(cluster, bad)
    assert condition["status"] == "True"
    assert f"did you mean to rename `{container[:-1]}`?" in condition["message"]

    settled = api.patch(bad, {"status": {"conditions": [condition, CREATED]}}, status=subresource)
    catch_up(cluster, kind, name="after-typo")
    assert api.refresh(bad) == settled
    [event] = cluster.events(bad)
    assert (event["type"], event["message"]) == ("Warning", condition["message"])

    api.patch(bad, {"spec": job(kind, Worker=role(container))["spec"]})
    wait_until(lambda: api.refresh(bad)["status"]["conditions"] == [CREATED], "the flag to clear")


def test_one_trace_runs_from_the_bridge_to_the_write(cluster, collector):
    flagged(cluster, submit(cluster, name="traced", Worker=role("tensorlow")))

    def ancestry():
        """The services and spans from the status write up to the root."""
        spans = {span.span_id: (service, span) for service, span in collector.spans}
        for service, span in spans.values():
            if span.name.startswith("patch ") and "traced" in str(span):
                chain = [(service, span)]
                while parent := spans.get(chain[-1][1].parent_span_id):
                    chain.append(parent)
                return None if chain[-1][1].parent_span_id else chain
        return None

    chain = wait_until(ancestry, "the whole trace")
    assert (chain[0][0], chain[-1][0]) == ("kubereactor-validation", "kubereactor-bridge")
    assert len({span.trace_id for _, span in chain}) == 1


def test_a_valid_job_costs_no_api_call(cluster, audit_log):
    secrets = {"env": [{"name": "API_TOKEN", "value": "abcd"}], "args": ["--password", "abcd"]}
    submit(cluster, name="free-plain", Worker=role())
    submit(cluster, name="free-masked", Worker=role(container=secrets))
    catch_up(cluster, "TFJob", name="after-free")
    wait_until(lambda: "tfjobs/after-free/status" in audit_log.read_text(), "the audit log")
    assert "/free-" not in audit_log.read_text()


def test_a_shinyproxy_gets_an_event_and_no_write(cluster, real_crd):
    if crd := real_crd("shinyproxy/crd-v2.2.1.yaml"):
        cluster.api.install_crd(crd)
    resource = cluster.api.create(
        {
            "apiVersion": "openanalytics.eu/v1",
            "kind": "ShinyProxy",
            "metadata": {"name": "moved-port", "namespace": cluster.namespace},
            "spec": {"fqdn": "apps.test", "proxy": {"specs": []}, "management": {"server": {"port": 9091}}},
        }
    )
    [event] = wait_until(lambda: cluster.events(resource), "the Event", 60)
    assert (event["type"], event["reason"]) == ("Warning", "InvalidSpec")
    assert event["message"].startswith("spec.management.server.port: must be 9090")
    assert cluster.api.refresh(resource) == resource


def test_the_real_crd_refuses_a_decimal_quantity_as_we_do(cluster, upstream):
    with pytest.raises(RequestFailed, match=r"limits\.cpu"):
        submit(cluster, name="decimal", Worker=role(container={"resources": {"limits": {"cpu": 1.5}}}))


def test_a_running_job_gets_only_the_event_and_valid_or_finished_ones_nothing(cluster):
    api, jobs = cluster.api, {}
    for state in ("Created", "Running", "Succeeded"):
        good = submit(cluster, name=state.lower(), Worker=role())
        jobs[state] = api.patch(
            good, {"status": {"conditions": [{"type": state, "status": "True"}]}}, status=True
        )
    for state in ("Succeeded", "Running"):
        jobs[state] = api.patch(jobs[state], {"spec": {"runPolicy": {"cleanPodPolicy": "none"}}})
    wait_until(lambda: cluster.events(jobs["Running"]), "the Event", 60)
    catch_up(cluster, "TFJob", name="after-states")
    assert [api.refresh(each) for each in jobs.values()] == list(jobs.values())
    assert [len(cluster.events(each)) for each in jobs.values()] == [0, 1, 0]


def test_a_job_served_in_two_versions_is_judged_in_the_one_it_was_written_in(cluster):
    # Only v1 has the restart policy ExitCode.
    old, new = (
        submit(
            cluster, "MPIJob", version, name=f"exit-{version}", Launcher=role("mpi", restartPolicy="ExitCode")
        )
        for version in ("v1", "v2beta1")
    )
    assert "ExitCode" in flagged(cluster, new)["message"]
    settled = cluster.api.refresh(new)
    for version in ("v1", "v2beta1"):
        catch_up(cluster, "MPIJob", version, name=f"after-{version}")
    assert [cluster.api.refresh(old), cluster.api.refresh(new)] == [old, settled]
    assert [len(cluster.events(old)), len(cluster.events(new))] == [0, 1]


@pytest.mark.slow
def test_every_case_that_a_server_admits_gets_its_verdict():
    with Sandbox() as box:
        # As in the days of v1alpha2, there is no status subresource.
        box.api.install_crd(minimal_crd("kubeflow.org", "TFJob", "v1", "v1alpha2", status=False))
        box.api.install_crd(minimal_crd("trainer.kubeflow.org", "TrainJob", "v1alpha1"))
        admitted = []
        for number, case in enumerate(CASES):
            box.api.namespace(f"case-{number}")
            metadata = case["object"].get("metadata", {}) | {"namespace": f"case-{number}"}
            with contextlib.suppress(RequestFailed):
                admitted.append((case, box.api.create(case["object"] | {"metadata": metadata})))
        assert len(admitted) > 0.9 * len(CASES)
        box.spawn("bridge")
        box.spawn("run", "validation")
        for case, created in admitted:
            if created["kind"] == "ShinyProxy":
                wait_until(lambda resource=created: box.api.events(resource), case["name"], 60)
            elif not case["valid"]:
                wait_until(
                    lambda job=created: "InvalidSpec" in conditions(box.api.refresh(job)), case["name"], 60
                )
        for case, created in admitted:
            assert len(box.api.events(created)) == (0 if case["valid"] else 1), case["name"]
            is_untouched = case["valid"] or created["kind"] == "ShinyProxy"
            assert (box.api.refresh(created) == created) == is_untouched, case["name"]
