"""Judges a training job: its name, roles, policies and the type of every field."""

from collections.abc import Iterator

from reactors._shared.findings import Finding
from reactors.validation import additions, elastic, formats, pod
from reactors.validation.frameworks import JOB_TABLES, MULTIKUEUE, Framework
from reactors.validation.names import JobName
from reactors.validation.place import Place, quote
from reactors.validation.roles import check_roles
from reactors.validation.typecheck import check_fields, pod_tables

_CLEAN_POLICIES = ("All", "Running", "None")


def check_job(framework: Framework, job: Place, name: JobName | None = None) -> list[Finding]:
    spec, name = job["spec"], name or JobName.of(job)
    roles = spec[framework.replica_map]
    own = [
        *name.check(_longest_suffix(framework, roles)),
        *_dotted_hosts(framework, name.place, roles),
        *check_roles(framework, spec),
        *_policies(framework, spec),
    ]
    tables = {**pod_tables(), **JOB_TABLES, "Spec": {**framework.fields, framework.replica_map: "{}Role"}}
    findings = check_fields(job, "Job", tables, pod.RULES, own, has_schema=framework.version != "v1alpha2")
    overwritten = additions.overwritten(framework, spec)
    return [finding for finding in findings if finding.path not in overwritten]


def _longest_suffix(framework: Framework, replica_map: Place) -> str:
    """What the operator appends to the job's name for a Service or host. MPIJob v1 makes neither."""
    last = {
        key.lower(): max(role["replicas"].integer or 1, 1) - 1
        for key, role in replica_map.entries().items()
        if role["replicas"].integer != 0
    }
    if framework.kind == "MPIJob":
        return f"-worker-{last.get('worker', 0)}" if framework.version == "v2beta1" else ""
    known = [role.lower() for role in framework.roles]
    # A TFJob runs any role. One that cannot be part of a name has an error of its own.
    run = [
        role for role in last if role in known or (framework.kind == "TFJob" and formats.is_dns_label(role))
    ]
    return max(sorted(f"-{role}-{last[role]}" for role in run), key=len, default="-0")


def _dotted_hosts(framework: Framework, name: Place, roles: Place) -> Iterator[Finding]:
    """In MPIJob v1 a worker's host name is its pod's, which Open MPI cuts at the first dot by default."""
    has_workers = (roles["Worker"]["replicas"].integer or 0) > 0
    if (framework.kind, framework.version) == ("MPIJob", "v1") and has_workers and "." in name.text:
        routes = (
            f"Launcher.template.spec.containers.*.{field}" for field in ("command.*", "args.*", "env.*.name")
        )
        if not any("keep_fqdn_hostnames" in word.text for route in routes for word in roles.at(route)):
            yield name.error(
                "Open MPI cuts the workers' host names at the dot, and cannot reach them; use `-`"
            )


def _policies(framework: Framework, spec: Place) -> Iterator[Finding]:
    fields = framework.fields
    if "runPolicy" in fields:
        yield from _run_policy(framework, spec["runPolicy"])
        for field in JOB_TABLES["RunPolicy"]:
            if spec[field] and field not in fields:
                yield spec[field].warning("has no effect here; move it under spec.runPolicy")
    own = Place({field: spec[field].value for field in fields}, spec.path)
    yield from _cleanup(own)
    yield from own["successPolicy"].one_of(("AllWorkers",))
    yield from own["slotsPerWorker"].at_least(0)
    yield from own["mpiImplementation"].one_of(("OpenMPI", "Intel", "MPICH"))
    yield from own["launcherCreationPolicy"].one_of(("AtStartup", "WaitForWorkersReady"))
    yield from elastic.check_range(own["elasticPolicy"])
    if framework.kind == "PyTorchJob":
        yield from elastic.check_torchrun(spec)


def _cleanup(policy: Place) -> Iterator[Finding]:
    yield from policy["cleanPodPolicy"].one_of(_CLEAN_POLICIES)
    yield from policy["ttlSecondsAfterFinished"].at_least(0, ", so the job is deleted as soon as it ends")


def _run_policy(framework: Framework, policy: Place) -> Iterator[Finding]:
    yield from _cleanup(policy)
    yield from policy["activeDeadlineSeconds"].at_least(0, ", so the job fails at once")
    yield from policy["backoffLimit"].at_least(0)
    manager = policy["managedBy"]
    if manager and manager.text not in (framework.operator, MULTIKUEUE):
        # The MPIJob v1 controller leaves such a job to whoever is named, who may exist.
        finding = (
            manager.warning if (framework.kind, framework.version) == ("MPIJob", "v1") else manager.error
        )
        yield finding(
            f"{quote(manager.text)} is not a known manager; use {framework.operator} or {MULTIKUEUE}"
        )
