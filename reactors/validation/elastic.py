"""The elastic policy of a PyTorchJob or PaddleJob."""

from collections.abc import Iterator

from reactors._shared.findings import Finding
from reactors.validation.place import Place


def check_range(policy: Place) -> Iterator[Finding]:
    lowest, highest = policy["minReplicas"], policy["maxReplicas"]
    if _is_inverted(policy):
        yield lowest.error(
            f"{lowest.integer} is above maxReplicas ({highest.integer}); lower it or raise that"
        )
    yield from lowest.at_least(1)
    yield from highest.at_least(1)
    yield from policy["maxRestarts"].at_least(0)


def check_torchrun(spec: Place) -> Iterator[Finding]:
    policy = spec["elasticPolicy"]
    yield from policy["rdzvBackend"].one_of(("c10d", "etcd", "etcd-v2", "static"))
    if policy["nProcPerNode"] and spec["nprocPerNode"]:
        yield policy["nProcPerNode"].error("spec.nprocPerNode is set as well; remove this deprecated field")
    elif policy["nProcPerNode"]:
        yield policy["nProcPerNode"].warning("is deprecated; use spec.nprocPerNode")
    if policy["rdzvConf"].value == []:
        yield policy["rdzvConf"].error("is an empty list, on which the operator crashes; remove it")
    if policy and not _is_inverted(policy) and policy["standalone"].value is not True:
        yield from _node_count(policy, spec["pytorchReplicaSpecs"])


def _is_inverted(policy: Place) -> bool:
    lowest, highest = policy["minReplicas"].integer, policy["maxReplicas"].integer
    return lowest is not None and highest is not None and lowest > highest


def _node_count(policy: Place, roles: Place) -> Iterator[Finding]:
    """Holds the pods against the range that the operator gives torchrun as PET_NNODES."""
    workers = roles["Worker"]["replicas"].integer if roles["Worker"]["replicas"] else 1
    if not roles["Worker"] or workers is None or workers < 1 or _states_nodes(roles["Worker"]):
        return
    pods = workers + bool(roles["Master"])
    # A lone bound is copied to the other. With neither, both are the number of workers.
    lowest = policy["minReplicas"] or policy["maxReplicas"]
    highest = policy["maxReplicas"] or policy["minReplicas"]
    if not lowest:
        if roles["Master"]:
            yield policy.warning(
                f"leaves the Master out of its count, so one of the {pods} pods never joins; "
                "remove the Master, or set minReplicas and maxReplicas"
            )
    elif (lowest.integer or 0) > pods and not policy["metrics"].value:
        # Pods of another job may join a rendezvous that is held elsewhere.
        finding = lowest.warning if policy["rdzvHost"].text else lowest.error
        yield finding(
            f"training waits for {lowest.integer} nodes, but the job has {pods} and no metrics to scale by; "
            "lower it or add workers"
        )
    elif 0 < (highest.integer or 0) < pods and not policy["metrics"].value:
        yield highest.warning(
            f"only {highest.integer} of the {pods} pods can join; raise it or remove workers"
        )


def _states_nodes(role: Place) -> bool:
    """An argument of torchrun beats the operator's variable."""
    words = (
        word for field in ("command", "args") for word in role.at(f"template.spec.containers.*.{field}.*")
    )
    return any("--nnodes" in word.text for word in words)
