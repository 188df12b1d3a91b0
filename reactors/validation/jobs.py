"""Judges a training job: its name, roles, policies and the type of every field."""

import re
from collections.abc import Iterator
from typing import Any

from reactors._shared.findings import Finding
from reactors.validation import formats, pods
from reactors.validation.frameworks import JOB_TABLES, MULTIKUEUE, Framework
from reactors.validation.place import Place, quote
from reactors.validation.roles import check_roles
from reactors.validation.typecheck import TypeCheck, pod_tables

_CLEAN_POLICIES = ("All", "Running", "None")
_STEP = re.compile(r"[.\[]|$")


def check_job(framework: Framework, manifest: dict[str, Any]) -> list[Finding]:
    job = Place(manifest)
    spec_table = {**framework.fields, framework.replica_map: "{}Role"}
    types = TypeCheck({**pod_tables(), **JOB_TABLES, "Spec": spec_table}, pods.RULES)
    types.walk(job, "Job")
    findings = [
        *_name(framework, job),
        *check_roles(framework, job["spec"]),
        *_policies(framework, job["spec"]),
    ]
    # The walk knows less than the rules above, so it speaks only of the fields that they pass over.
    explained = {finding.path for finding in findings}
    findings += (finding for finding in types.others if finding.path not in explained)
    explained |= {finding.path for finding in findings}
    findings += (finding for finding in types.missing if finding.path not in explained)
    # A rule sees a mistyped value as absent, and would only add noise.
    mistyped = {finding.path for finding in types.mistyped}
    return types.mistyped + [finding for finding in findings if not _within(finding.path, mistyped)]


def _within(path: str, parents: set[str]) -> bool:
    return bool(parents) and any(path[: step.start()] in parents for step in _STEP.finditer(path))


def _name(framework: Framework, job: Place) -> Iterator[Finding]:
    place = job["metadata"]["name"]
    name = place.text
    if not name and job["metadata"]["generateName"].text:
        place = job["metadata"]["generateName"]
        name = place.text[:58] + "xxxxx"  # as the API server cuts and completes it
    suffix = _longest_suffix(framework, job["spec"][framework.replica_map])
    if not name:
        yield place.error("the job has no name; set name or generateName")
    elif formats.is_template(place.text):
        yield place.error(formats.TEMPLATE)
    elif not suffix and framework.kind == "MPIJob":
        if not formats.is_subdomain(name):
            yield place.error(f"{quote(place.text)} is not allowed; {formats.SUBDOMAIN_RULE}")
    elif not re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", name):
        yield place.error(
            f"{quote(place.text)} cannot start a Service's name; use lower-case letters, digits and `-`, "
            "starting with a letter and not ending with `-`"
        )
    if (excess := len(name + suffix) - formats.LONGEST_LABEL) > 0:
        derived = f"the host name <name>{suffix}" if suffix else "the label that holds it"
        room = max(len(name) - excess - (0 if place.text == name else 5), 0)
        yield place.error(f"{derived} passes 63 characters; shorten the name to {room} or fewer")


def _longest_suffix(framework: Framework, replica_map: Place) -> str:
    """What the operator appends to the job's name for a Service or host. MPIJob v1 makes neither."""
    last = {
        key.lower(): max(role["replicas"].integer or 1, 1) - 1 for key, role in replica_map.entries().items()
    }
    if framework.kind == "MPIJob":
        return f"-worker-{last.get('worker', 0)}" if framework.version == "v2beta1" else ""
    known = [role.lower() for role in framework.roles]
    return max((f"-{role}-{last[role]}" for role in known if role in last), key=len, default="")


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
    yield from _elastic_range(own["elasticPolicy"])
    if framework.kind == "PyTorchJob":
        yield from _torchrun(spec)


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


def _elastic_range(policy: Place) -> Iterator[Finding]:
    lowest, highest = policy["minReplicas"], policy["maxReplicas"]
    if lowest.integer is not None and highest.integer is not None and lowest.integer > highest.integer:
        yield lowest.error(
            f"{lowest.integer} is above maxReplicas ({highest.integer}); lower it or raise that"
        )
    yield from lowest.at_least(1)
    yield from highest.at_least(1)
    yield from policy["maxRestarts"].at_least(0)


def _torchrun(spec: Place) -> Iterator[Finding]:
    backend, processes = spec["elasticPolicy"]["rdzvBackend"], spec["elasticPolicy"]["nProcPerNode"]
    yield from backend.one_of(("c10d", "etcd", "etcd-v2", "static"))
    if processes and spec["nprocPerNode"]:
        yield processes.error("spec.nprocPerNode is set as well; remove this deprecated field")
    elif processes:
        yield processes.warning("is deprecated; use spec.nprocPerNode")
