"""A container by itself: its environment, ports, probes, hooks and mounts."""

import re
from collections.abc import Iterable, Iterator

from reactors._shared.findings import Finding
from reactors.validation import formats
from reactors.validation.checks import (
    Check,
    at_least,
    at_most,
    between,
    dns_label,
    each,
    filled,
    inside,
    no_parent,
    one_field,
    one_of,
    refuse,
    required,
    rule,
    spelt,
    subdomain,
    unique,
)
from reactors.validation.images import image_reference
from reactors.validation.place import Place
from reactors.validation.pod import downward
from reactors.validation.pod.resources import container_resources
from reactors.validation.typecheck import pod_tables

PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
pull_policy = one_of("Always", "IfNotPresent", "Never")


# Never quoted: NAME=value in this field is a common slip, and the value may be secret.
_variable_name = spelt(r"[ -<>-~]+", "use printable ASCII without `=`, and put the value under `value`")
_port_number = between(1, 65535)
_port_name = spelt(
    formats.is_port_name, "use at most 15 lower-case letters, digits and single `-`", quoted=True
)
_port = rule(_port_number, _port_name)
_data_key = spelt(
    r"(?!\.\.|\.\Z)[-._a-zA-Z0-9]{1,253}", "use letters, digits, `-`, `_` and `.`, and do not start with `..`"
)
_key_selector = rule(name=required(subdomain), key=_data_key)
# The API server judges this name as a prefix, which may end with `-`.
_whole_source = rule(
    name=required(
        spelt(
            lambda name: formats.is_subdomain(re.sub(r".-\Z", "a", name)), formats.SUBDOMAIN_RULE, quoted=True
        )
    )
)
_exit_codes = rule(operator=one_of("In", "NotIn"), values=at_most(255))
_restart_rule_list = rule(
    at_most(20), each(rule(action=one_of("Restart", "RestartAllContainers"), exitCodes=required(_exit_codes)))
)


def _has_image(container: Place) -> Iterator[Finding]:
    if not container["image"].text:
        yield container["image"].error("the container has no image; set one")


def _value_or_source(variable: Place) -> Iterator[Finding]:
    if variable["value"].text and variable["valueFrom"]:
        yield variable["valueFrom"].error("value is set as well; keep one of the two")


def _succeeds_once(probe: Place) -> Iterator[Finding]:
    if (probe["successThreshold"].integer or 1) > 1:
        yield probe["successThreshold"].error("only a readiness probe may ask for several; set it to 1")


def _propagation(container: Place) -> Iterator[Finding]:
    for mode in container.at("volumeMounts.*.mountPropagation"):
        if mode.text == "Bidirectional" and container["securityContext"]["privileged"].value is not True:
            yield mode.error("Bidirectional needs a privileged container; use HostToContainer")


def _recursive_read_only(mount: Place) -> Iterator[Finding]:
    mode = mount["recursiveReadOnly"]
    is_private = mount["mountPropagation"].value in (None, "None")
    if mode.text in ("Enabled", "IfPossible") and not (mount["readOnly"].value is True and is_private):
        yield mode.error("needs readOnly: true and no mountPropagation; set those or remove it")


def _restart_rules(container: Place) -> Iterable[Finding]:
    """The API server reads them only beside a restartPolicy."""
    return _restart_rule_list(container["restartPolicyRules"]) if container["restartPolicy"] else ()


RULES: dict[str, Check] = {
    "Container": rule(
        _has_image,
        _propagation,
        _restart_rules,
        unique("port name", "ports.*.name"),
        unique("mount path", "volumeMounts.*.mountPath", "volumeDevices.*.devicePath"),
        unique("device", "volumeDevices.*.name"),
        unique("resource", "resizePolicy.*.resourceName"),
        name=dns_label,
        image=image_reference,
        imagePullPolicy=pull_policy,
        terminationMessagePolicy=one_of("File", "FallbackToLogsOnError"),
        restartPolicy=filled(one_of("Always", "OnFailure", "Never")),
        resources=container_resources,
        livenessProbe=_succeeds_once,
        startupProbe=_succeeds_once,
        readinessProbe=lambda probe: refuse(
            probe, ["terminationGracePeriodSeconds"], "a readiness probe stops nothing"
        ),
    ),
    "ContainerPort": rule(
        containerPort=_port_number,
        hostPort=between(0, 65535),
        name=_port_name,
        protocol=one_of("TCP", "UDP", "SCTP"),
    ),
    "ContainerResizePolicy": rule(
        resourceName=one_of("cpu", "memory"), restartPolicy=one_of("NotRequired", "RestartContainer")
    ),
    "EnvVar": rule(_value_or_source, name=_variable_name),
    "EnvVarSource": rule(one_field(pod_tables()["EnvVarSource"]), fieldRef=downward.variable_field),
    "EnvFromSource": rule(one_field(("configMapRef", "secretRef")), prefix=_variable_name),
    "ConfigMapEnvSource": _whole_source,
    "SecretEnvSource": _whole_source,
    "ConfigMapKeySelector": _key_selector,
    "SecretKeySelector": _key_selector,
    "FileKeySelector": rule(key=_variable_name, volumeName=dns_label, path=no_parent),
    "Probe": rule(
        one_field(("exec", "httpGet", "tcpSocket", "grpc")),
        initialDelaySeconds=at_least(0),
        timeoutSeconds=at_least(0),
        periodSeconds=at_least(0),
        successThreshold=at_least(0),
        failureThreshold=at_least(0),
        terminationGracePeriodSeconds=at_least(1),
    ),
    "LifecycleHandler": one_field(pod_tables()["LifecycleHandler"]),
    "ExecAction": rule(command=required()),
    "HTTPGetAction": rule(port=_port, scheme=one_of("HTTP", "HTTPS")),
    "HTTPHeader": rule(name=spelt(r"[-A-Za-z0-9]+", "use letters, digits and `-`")),
    "TCPSocketAction": rule(port=_port),
    "GRPCAction": rule(port=_port),
    "SleepAction": rule(seconds=at_least(0)),
    "VolumeMount": rule(
        one_field(("subPath", "subPathExpr"), optional=True),
        _recursive_read_only,
        subPath=inside,
        subPathExpr=inside,
        mountPropagation=filled(one_of("None", "HostToContainer", "Bidirectional")),
        recursiveReadOnly=filled(one_of("Disabled", "IfPossible", "Enabled")),
    ),
    "VolumeDevice": rule(devicePath=no_parent),
}
