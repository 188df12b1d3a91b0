"""What an operator adds to a role's template or overwrites in it, and the clashes that follow."""

from collections.abc import Iterator
from dataclasses import dataclass

from reactors._shared.findings import Finding
from reactors.validation.frameworks import Framework
from reactors.validation.place import Place, quote
from reactors.validation.pod.spec import check_volume_names


@dataclass(frozen=True)
class _Volume:
    """The operator adds it to the pod, and mounts it in the first container."""

    name: str
    source: str
    path: str


_CONFIG = _Volume("mpi-job-config", "configMap", "/etc/mpi")
_KUBECTL = _Volume("mpi-job-kubectl", "emptyDir", "/opt/kube")


def check_pod(framework: Framework, spec: Place, name: str, role: Place) -> Iterator[Finding]:
    """The rules of the Pod API whose verdict depends on what the operator does to the template."""
    pod = role["template"]["spec"]
    volumes = _volumes(framework, spec, name)
    yield from check_volume_names(pod, {volume.name: volume.source for volume in volumes})
    for volume in volumes:
        yield from _taken(pod.at("volumes.*.name"), volume.name, "adds a volume named")
        for first in list(pod["containers"])[:1]:
            yield from _taken(first.at("volumeMounts.*.mountPath"), volume.path, f"mounts {volume.name} at")
    if helper := _init_container(framework, spec, name):
        for route in ("containers.*.name", "initContainers.*.name"):
            yield from _taken(pod.at(route), helper, "adds an init container named")
    yield from _default_port(framework, pod)
    # The role's restart policy replaces that of the template.
    if (role["restartPolicy"].text or framework.default_restart(name)) in ("Never", "ExitCode"):
        for route in ("containers", "initContainers"):
            for policy in pod.at(f"{route}.*.resizePolicy.*.restartPolicy"):
                if policy.text == "RestartContainer":
                    yield policy.error("the role never restarts a container; use NotRequired")


def overwritten(framework: Framework, spec: Place) -> set[str]:
    """The paths of the fields whose values never reach a pod, so that no rule for pods applies to them."""
    fields = []
    for role in spec[framework.replica_map].entries().values():
        pod = role["template"]["spec"]
        if (framework.kind, framework.version) == ("MPIJob", "v2beta1"):
            fields += [pod["hostname"], pod["subdomain"]]
            if pod["hostNetwork"].value is True:
                fields += [pod["dnsPolicy"], pod["dnsConfig"]]
    return {field.path for field in fields if isinstance(field.value, str | None)}


def _volumes(framework: Framework, spec: Place, role: str) -> tuple[_Volume, ...]:
    if framework.kind != "MPIJob":
        return ()
    if framework.version == "v1":
        return (_CONFIG, _KUBECTL) if role == "Launcher" else (_CONFIG,)
    keys = _Volume("ssh-auth", "secret", spec["sshAuthMountPath"].text or "/root/.ssh")
    return (keys, _CONFIG) if role == "Launcher" else (keys,)


def _init_container(framework: Framework, spec: Place, role: str) -> str | None:
    if (framework.kind, role) == ("PyTorchJob", "Worker") and spec[framework.replica_map]["Master"]:
        return "init-pytorch"
    if (framework.kind, framework.version, role) == ("MPIJob", "v1", "Launcher"):
        return "kubectl-delivery"
    return None


def _default_port(framework: Framework, pod: Place) -> Iterator[Finding]:
    """On the host's network each port is the host's, and a pod cannot ask for one twice."""
    if framework.port is None or pod["hostNetwork"].value is not True:
        return
    name, number = framework.port
    trainers = (each for each in pod["containers"] if each["name"].text == framework.container)
    if any(port.text == name for container in trainers for port in container.at("ports.*.name")):
        return
    for port in pod.at("containers.*.ports.*"):
        if (
            port["containerPort"].integer == number
            and port["protocol"].text in ("", "TCP")
            and not port["hostIP"].text
        ):
            yield port.error(
                f"the operator adds port {number} too, and hostNetwork allows it once; "
                f"name it {name} in the container {framework.container}"
            )


def _taken(places: Iterator[Place], text: str, deed: str) -> Iterator[Finding]:
    for place in places:
        if place.text == text:
            yield place.error(
                f"the operator {deed} {quote(text)} too, so the pod is refused; change or remove it"
            )
