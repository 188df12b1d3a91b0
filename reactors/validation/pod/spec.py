"""The pod as a whole: its own fields, and what ties its containers to it."""

import re
from collections.abc import Iterator, Mapping

from reactors._shared.findings import Finding
from reactors.validation import formats
from reactors.validation.checks import (
    Check,
    at_most,
    between,
    dns_label,
    each,
    filled,
    one_of,
    refuse,
    required,
    rule,
    spelt,
    subdomain,
    unique,
)
from reactors.validation.place import Place, did_you_mean, quote
from reactors.validation.pod import metadata, resources, scheduling, security
from reactors.validation.pod.containers import PROBES
from reactors.validation.typecheck import pod_tables

# A hint compares one name with every volume, so hints for all names would take quadratic time.
_HINTS = 5
_DEFAULT_GRACE = 30

_address = filled(spelt(formats.is_address, "use an IP address"))
_search_domain = spelt(
    lambda name: (
        name == "."
        or (
            len(name.removesuffix(".")) <= 253
            and all(map(_is_search_part, name.removesuffix(".").split(".")))
        )
    ),
    formats.SUBDOMAIN_RULE,
    quoted=True,
)


def check_volume_names(pod: Place, added: Mapping[str, str]) -> Iterator[Finding]:
    """Whatever names a volume finds one. `added` holds the operator's own, with the source of each."""
    volumes = {**added, **{volume["name"].text: _source(volume) for volume in pod["volumes"]}}
    hints = _HINTS
    for container in _containers(pod):
        mounted = {name.text for name in container.at("volumeMounts.*.name")}
        for route, sources in (
            ("volumeMounts.*.name", ()),
            ("volumeDevices.*.name", ("persistentVolumeClaim", "ephemeral")),
            ("env.*.valueFrom.fileKeyRef.volumeName", ("emptyDir",)),
        ):
            for name in container.at(route):
                if name.text not in volumes:
                    hint = did_you_mean(name.text, volumes) if (hints := hints - 1) >= 0 else ""
                    fix = hint or "; add it to the pod's volumes"
                    yield name.error(f"no volume is named {quote(name.text)}{fix}")
                elif sources and volumes[name.text] not in sources:
                    yield name.error(f"must name a volume of the kind {' or '.join(sources)}")
                elif route.startswith("volumeDevices") and name.text in mounted:
                    yield name.error("this volume is in volumeMounts as well; keep one of the two")


def _source(volume: Place) -> str:
    given = (field for field in pod_tables()["Volume"] if field != "name" and volume[field])
    return next(given, "emptyDir")


def _is_search_part(part: str) -> bool:
    return bool(re.fullmatch(r"_?[a-z0-9]([-_a-z0-9]*[a-z0-9])?", part))


def _containers(pod: Place) -> tuple[Place, ...]:
    return (*pod["initContainers"], *pod["containers"])


def _init_containers(pod: Place) -> Iterator[Finding]:
    for container in pod["initContainers"]:
        if container["restartPolicy"].text != "Always":
            why = "an init container has this only as a sidecar, with restartPolicy: Always"
            yield from refuse(container, ("lifecycle", *PROBES), why)


def _host_ports(pod: Place) -> Iterator[Finding]:
    on_host = pod["hostNetwork"].value is True
    # Init containers run one by one, so each may use the ports of another.
    running = list(pod["containers"])
    for group in (running, *([container] for container in pod["initContainers"])):
        taken = set()
        for port in (port for container in group for port in container["ports"]):
            inner, outer = port["containerPort"].integer, port["hostPort"].integer
            if on_host and outer and outer != inner and group is running:
                yield port["hostPort"].error("must equal containerPort with hostNetwork; remove it")
            number = outer or (inner if on_host else None)
            binding = (number, port["protocol"].text or "TCP", port["hostIP"].text)
            if number and binding in taken:
                yield port.error(f"the host's port {number} is used twice; change one")
            taken.add(binding)


def _sleeps(pod: Place) -> Iterator[Finding]:
    stated = pod["terminationGracePeriodSeconds"].integer
    grace = _DEFAULT_GRACE if stated is None else 1 if stated < 0 else stated
    for container in _containers(pod):
        for hook in ("postStart", "preStop"):
            seconds = container["lifecycle"][hook]["sleep"]["seconds"]
            if (seconds.integer or 0) > grace:
                yield seconds.error(
                    f"is above terminationGracePeriodSeconds ({grace}); lower it or raise that"
                )


def _dns(pod: Place) -> Iterator[Finding]:
    config = pod["dnsConfig"]
    if pod["dnsPolicy"].text == "None" and not config["nameservers"].value:
        yield (config["nameservers"] if config else config).error(
            "is required when dnsPolicy is None; add it"
        )
    if len(" ".join(name.text for name in config["searches"])) > 2048:
        yield config["searches"].error("pass 2048 characters together; remove some")


def _conflicts(pod: Place) -> Iterator[Finding]:
    yield from refuse(pod, ["ephemeralContainers"], "a new pod cannot have these")
    if pod["schedulingGates"].value:
        yield from refuse(pod, ["nodeName"], "a pod with schedulingGates has no node yet")
    for field in ("hostNetwork", "setHostnameAsFQDN"):
        if pod[field].value is True:
            yield from refuse(pod, ["hostnameOverride"], f"cannot be combined with {field}")
    for container in pod["containers"]:
        if container["restartPolicyRules"].value and not container["restartPolicy"]:
            yield container["restartPolicy"].error("is required with restartPolicyRules; add it")
    if not pod["serviceAccountName"].text:
        yield from subdomain(pod["serviceAccount"])


RULES: dict[str, Check] = {
    "PodTemplateSpec": rule(
        metadata.pod_annotations,
        scheduling.selected_once,
        scheduling.annotated_tolerations,
        metadata=rule(finalizers=metadata.pod_finalizers),
    ),
    "PodSpec": rule(
        unique("container name", "containers.*.name", "initContainers.*.name"),
        unique("volume name", "volumes.*.name"),
        unique("claim name", "resourceClaims.*.name"),
        unique("gate", "schedulingGates.*.name"),
        _init_containers,
        _host_ports,
        _sleeps,
        _dns,
        _conflicts,
        resources.pod_resources,
        resources.claims,
        security.host_namespaces,
        security.operating_system,
        security.host_processes,
        activeDeadlineSeconds=between(1, 2**31 - 1),
        dnsPolicy=one_of("ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"),
        hostname=dns_label,
        hostnameOverride=filled(at_most(64), subdomain),
        nodeName=subdomain,
        nodeSelector=metadata.labels,
        overhead=resources.overhead,
        preemptionPolicy=filled(one_of("PreemptLowerPriority", "Never")),
        priorityClassName=subdomain,
        runtimeClassName=filled(subdomain),
        serviceAccountName=subdomain,
        subdomain=dns_label,
        topologySpreadConstraints=scheduling.distinct_spreads,
    ),
    "PodDNSConfig": rule(
        nameservers=rule(at_most(3), each(_address)), searches=rule(at_most(32), each(filled(_search_domain)))
    ),
    "PodDNSConfigOption": rule(name=required()),
    "HostAlias": rule(ip=_address, hostnames=each(filled(subdomain))),
}
