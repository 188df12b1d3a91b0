"""The rules for a training job's replica map."""

from collections.abc import Iterator

from reactors._shared.findings import Finding
from reactors.validation import additions, formats
from reactors.validation.frameworks import Framework
from reactors.validation.place import Place, closest, did_you_mean, either, quote

_TF_LEADERS = {"Chief", "Master", "Worker"}


def check_roles(framework: Framework, spec: Place) -> Iterator[Finding]:
    replica_map = spec[framework.replica_map]
    if not replica_map:
        yield replica_map.error(f"is required; add it with the job's roles ({either(framework.roles)})")
        return
    named = [(_canonical(framework, key), role) for key, role in replica_map.entries().items()]
    present = {name for name, _ in named}
    roles: dict[str, Place] = {}
    for name, role in named:
        if name not in framework.roles:
            yield _unknown(framework, name, role, present)
        elif name in roles:
            yield role.error(f"{name} is given twice in different case, and one replaces the other; keep one")
        roles[name] = role
        yield from _containers(framework, name, role)
        yield from _replicas(framework, name, role["replicas"], present)
        yield from role["restartPolicy"].one_of(framework.restart_policies)
        yield from additions.check_pod(framework, spec, name, role)
    yield from _cast(framework, spec, set(roles))


def _canonical(framework: Framework, key: str) -> str:
    """Only TFJob takes a role in any case."""
    if framework.kind != "TFJob":
        return key
    return next((role for role in framework.roles if role.lower() == key.lower()), key)


def _unknown(framework: Framework, name: str, role: Place, present: set[str]) -> Finding:
    hint = did_you_mean(name, [known for known in framework.roles if known not in present])
    # A TFJob runs any role that can be part of a host name, and succeeds with its leader.
    if (
        framework.kind == "TFJob"
        and not hint
        and present & _TF_LEADERS
        and formats.is_dns_label(name.lower())
    ):
        return role.warning(
            f"{quote(name)} is none of {either(framework.roles)}; its pods run, but decide nothing"
        )
    return role.error(f"{framework.kind} has no role {quote(name)}; use {either(framework.roles)}{hint}")


def _containers(framework: Framework, name: str, role: Place) -> Iterator[Finding]:
    containers = role["template"]["spec"]["containers"]
    names = [container["name"].text for container in containers]
    wanted = framework.container
    if not names:
        misplaced = role["containers"] or role["spec"]["containers"] or role["template"]["containers"]
        fix = (
            "move them to template.spec.containers"
            if misplaced
            else f"add one named {wanted}"
            if wanted
            else "add one"
        )
        yield containers.error(f"no containers in {name}; {fix}")
    elif wanted and wanted not in names:
        meant = names[0] if len(names) == 1 else closest(wanted, names)
        fix = f"did you mean to rename {quote(meant)}?" if meant else "give that name to the one that trains"
        yield containers.error(f"no container named {wanted} in {name}; {fix}")


def _replicas(framework: Framework, name: str, replicas: Place, present: set[str]) -> Iterator[Finding]:
    count = replicas.integer
    if name == "Master" and framework.kind in ("PyTorchJob", "XGBoostJob"):
        if count != 1:
            yield replicas.error("Master must have exactly one replica, written out; set replicas: 1")
    elif name == "Launcher" or (name in ("Chief", "Evaluator") and framework.version == "v1alpha2"):
        if count not in (None, 1):
            yield replicas.error(f"{name} must have exactly one replica; set replicas: 1")
    elif count == 0 and _runs_without(framework, name, present):
        yield replicas.warning(
            f"{name} has 0 replicas, so the job runs without it; set 1 or more, or remove the role"
        )
    elif count is not None and count < 1:
        yield replicas.error(f"{name} has {count} replicas; set 1 or more, or remove the role")
    elif count is None and name == "Worker" and framework.kind == "MPIJob":
        finding = replicas.error if framework.version == "v2beta1" else replicas.warning
        yield finding("an MPI Worker has 0 replicas by default; set 1 or more, or remove the role")


def _runs_without(framework: Framework, name: str, present: set[str]) -> bool:
    """Whether upstream admits this role with no replicas, and another role decides the job's result."""
    if framework.version != "v1" or framework.kind == "PyTorchJob":
        return False
    return name not in (present & {"Chief", "Master", "Launcher"} or {"Worker"})


def _cast(framework: Framework, spec: Place, roles: set[str]) -> Iterator[Finding]:
    """Which roles must and must not appear together."""
    replica_map = spec[framework.replica_map]
    if framework.required_role and framework.required_role not in roles:
        role = framework.required_role
        yield replica_map.entry(role).error(f"{framework.kind} needs a {role}; add that role")
    elif not roles:
        yield replica_map.error(f"has no roles, so nothing runs; add {either(framework.roles)}")
    elif framework.kind == "TFJob":
        if {"Chief", "Master"} <= roles:
            yield replica_map.error("has both Chief and Master, but a job has one leader; keep one")
        if not roles & _TF_LEADERS:
            yield replica_map.error("has no Chief, Master or Worker, so the job never succeeds; add one")
    if "elasticPolicy" in framework.fields and spec["elasticPolicy"] and "Worker" not in roles:
        yield replica_map.entry("Worker").error("elasticPolicy needs a Worker; add it or remove the policy")
