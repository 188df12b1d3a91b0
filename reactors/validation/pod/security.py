"""Security contexts, the host's namespaces, and what each operating system allows."""

from collections.abc import Iterator

from reactors._shared.findings import Finding
from reactors.validation.checks import (
    Check,
    at_most,
    between,
    each,
    filled,
    inside,
    one_of,
    refuse,
    rule,
    spelt,
    subdomain,
    unique,
)
from reactors.validation.place import Place

_CONTAINERS = ("containers.*", "initContainers.*")
_LINUX_SHARED = ("appArmorProfile", "runAsGroup", "runAsUser", "seLinuxOptions", "seccompProfile")
_LINUX_POD = (
    "fsGroup",
    "fsGroupChangePolicy",
    "seLinuxChangePolicy",
    "supplementalGroupsPolicy",
    "sysctls",
)
_LINUX_CONTAINER = (
    "allowPrivilegeEscalation",
    "capabilities",
    "privileged",
    "procMount",
    "readOnlyRootFilesystem",
)
_NOT_ON = {
    "linux": [f"{owner}securityContext.windowsOptions" for owner in ("", *(f"{c}." for c in _CONTAINERS))],
    "windows": [
        "hostUsers",
        "resources",
        "shareProcessNamespace",
        *(f"securityContext.{field}" for field in (*_LINUX_SHARED, *_LINUX_POD)),
        *(
            f"{c}.securityContext.{field}"
            for c in _CONTAINERS
            for field in (*_LINUX_SHARED, *_LINUX_CONTAINER)
        ),
    ],
}
_SIGNALS = {
    "windows": one_of("SIGKILL", "SIGTERM"),
    "linux": spelt(
        r"SIG(ABRT|ALRM|BUS|CHLD|CLD|CONT|FPE|HUP|ILL|INT|IO|IOT|KILL|PIPE|POLL|PROF|PWR|QUIT|SEGV|STKFLT|STOP|SYS"
        r"|TERM|TRAP|TSTP|TTIN|TTOU|URG|USR[12]|VTALRM|WINCH|XCPU|XFSZ|RTMIN(\+([1-9]|1[0-5]))?"
        r"|RTMAX(-([1-9]|1[0-4]))?)",
        "name a signal such as SIGTERM",
        quoted=True,
    ),
}
_IPC_SYSCTLS = ("kernel.shm", "kernel.msg", "fs.mqueue.")

_id = between(0, 2**31 - 1)
_SYSCTL_PART = r"[a-z0-9]++(?:[-_]++[a-z0-9]++)*+"
_sysctl_name = spelt(
    rf"{_SYSCTL_PART}(?:[./]{_SYSCTL_PART})*+", "use a name such as net.core.somaxconn", quoted=True
)
_WINDOWS_DOMAIN = (
    r'[^\\/:*?"<>|.][^\\/:*?"<>|]{0,14}'
    r"|(?=[^\\]{1,255}\\)(?:[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?(?:\.(?!\\)|(?=\\)))++"
)
_windows_user = spelt(
    rf'(?!.*[\x00-\x1f\x7f])(?:(?:{_WINDOWS_DOMAIN})\\)?(?![. ]+\Z)[^"/\\:;|=,+*?<>@\[\]]{{1,104}}',
    "use USER or DOMAIN\\USER",
)


def host_namespaces(pod: Place) -> Iterator[Finding]:
    shared = [field for field in ("hostNetwork", "hostPID", "hostIPC") if pod[field].value is True]
    if "hostPID" in shared and pod["shareProcessNamespace"].value is True:
        yield pod["shareProcessNamespace"].error("hostPID is set as well; keep one of the two")
    for name in pod.at("securityContext.sysctls.*.name"):
        dotted = name.text.replace("/", ".")
        is_ipc = dotted.startswith(_IPC_SYSCTLS) or dotted == "kernel.sem"
        if (field := "hostNetwork" if dotted.startswith("net.") else "hostIPC" if is_ipc else "") in shared:
            yield name.error(f"would change the node, since {field} is set; remove one of the two")
    if pod["hostUsers"].value is False:
        devices = [f"{container}.volumeDevices" for container in _CONTAINERS]
        yield from refuse(pod, [*shared, *devices], "cannot be combined with hostUsers: false")
        return
    for mount in _in_containers(pod, "securityContext.procMount"):
        if mount.text == "Unmasked":
            yield mount.error("Unmasked needs hostUsers: false; set that or remove it")


def operating_system(pod: Place) -> Iterator[Finding]:
    system = pod["os"]["name"].text
    if system in _NOT_ON:
        shared = [
            field for field in ("hostPID", "hostIPC") if system == "windows" and pod[field].value is True
        ]
        yield from refuse(pod, [*_NOT_ON[system], *shared], f"cannot be set when os.name is {system}")
        # Unlike the others, it counts even when it is empty.
        if system == "windows" and (groups := pod["securityContext"]["supplementalGroups"]):
            yield groups.error("cannot be set when os.name is windows; remove it")
    for signal in _in_containers(pod, "lifecycle.stopSignal"):
        if not pod["os"]:
            yield signal.error("needs the pod's os.name; set that")
        elif system in _SIGNALS:
            yield from filled(_SIGNALS[system])(signal)


def host_processes(pod: Place) -> Iterator[Finding]:
    """On Windows, all of a pod's containers are host processes or none is."""
    default = pod["securityContext"]["windowsOptions"]["hostProcess"]
    flags = [
        container["securityContext"]["windowsOptions"]["hostProcess"]
        for route in _CONTAINERS
        for container in pod.at(route)
    ]
    any_is = any((flag or default).value is True for flag in flags)
    for flag in flags:
        if (flag and default and flag.value != default.value) or (any_is and not (flag or default).value):
            yield flag.error("must be the same for the pod and all its containers")
    if any_is and pod["hostNetwork"].value is not True:
        yield pod["hostNetwork"].error("host processes need the host's network; set it to true")


def _in_containers(pod: Place, route: str) -> list[Place]:
    return [place for containers in _CONTAINERS for place in pod.at(f"{containers}.{route}")]


def _escalation(context: Place) -> Iterator[Finding]:
    is_admin = any(name.text == "CAP_SYS_ADMIN" for name in context["capabilities"]["add"])
    if context["allowPrivilegeEscalation"].value is False and (
        is_admin or context["privileged"].value is True
    ):
        yield context["allowPrivilegeEscalation"].error(
            "cannot be false in a container that is privileged or has CAP_SYS_ADMIN; remove one of the two"
        )


def _profile(local_name: Check) -> Check:
    def names_a_file(profile: Place) -> Iterator[Finding]:
        name = profile["localhostProfile"]
        if profile["type"].text != "Localhost":
            if name:
                yield name.error("needs type: Localhost; set that or remove it")
        elif not name:
            yield name.error("is required with type: Localhost; add it")
        yield from local_name(name)

    return rule(names_a_file, type=one_of("Localhost", "RuntimeDefault", "Unconfined"))


RULES: dict[str, Check] = {
    "PodOS": rule(name=one_of(*_NOT_ON)),
    "PodSecurityContext": rule(
        unique("sysctl", "sysctls.*.name"),
        runAsUser=_id,
        runAsGroup=_id,
        fsGroup=_id,
        supplementalGroups=each(_id),
        fsGroupChangePolicy=filled(one_of("Always", "OnRootMismatch")),
        supplementalGroupsPolicy=filled(one_of("Merge", "Strict")),
        seLinuxChangePolicy=filled(one_of("Recursive", "MountOption")),
    ),
    "SecurityContext": rule(
        _escalation, runAsUser=_id, runAsGroup=_id, procMount=filled(one_of("Default", "Unmasked"))
    ),
    "Sysctl": rule(name=rule(at_most(253), _sysctl_name)),
    "SeccompProfile": _profile(inside),
    "AppArmorProfile": _profile(
        filled(at_most(4095), spelt(lambda name: name == name.strip(), "remove the white space around it"))
    ),
    "WindowsSecurityContextOptions": rule(
        gmsaCredentialSpecName=filled(subdomain),
        gmsaCredentialSpec=filled(at_most(64 * 1024)),
        runAsUserName=filled(_windows_user),
    ),
}
