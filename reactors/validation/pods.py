"""What the Pod API refuses. An operator admits such a template, and then never gets its pods created."""

from collections.abc import Collection, Iterable, Iterator

from reactors._shared.findings import Finding
from reactors.validation import formats
from reactors.validation.place import Place, did_you_mean, either, quote
from reactors.validation.typecheck import Rule, pod_tables

_STANDARD_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_PROBE_ACTIONS = ("exec", "httpGet", "tcpSocket", "grpc")


def check_mounts(pod: Place, added_volumes: Collection[str]) -> Iterator[Finding]:
    volumes = {volume["name"].text for volume in pod["volumes"]} | set(added_volumes)
    for container in (*pod["initContainers"], *pod["containers"]):
        for name in (mount["name"] for mount in container["volumeMounts"]):
            if name and name.text not in volumes:
                fix = did_you_mean(name.text, volumes) or "; add it to the pod's volumes"
                yield name.error(f"no volume is named {quote(name.text)}{fix}")


def _pod(pod: Place) -> Iterator[Finding]:
    containers = (*pod["containers"], *pod["initContainers"])
    yield from _unique((container["name"] for container in containers), "container name")
    yield from _unique((volume["name"] for volume in pod["volumes"]), "volume name")
    yield from _labels(pod["nodeSelector"])
    yield from pod["dnsPolicy"].one_of(("ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"))
    yield from pod["activeDeadlineSeconds"].at_least(1)
    for field in ("serviceAccountName", "priorityClassName", "runtimeClassName", "nodeName"):
        if pod[field].text and not formats.is_subdomain(pod[field].text):
            yield _misnamed(pod[field], formats.SUBDOMAIN_RULE)
    if pod["dnsPolicy"].text == "None" and not pod["dnsConfig"]:
        yield pod["dnsConfig"].error("is required when dnsPolicy is None; add it")
    if pod["ephemeralContainers"].value:
        yield pod["ephemeralContainers"].error("a new pod cannot have these; remove them")


def _container(container: Place) -> Iterator[Finding]:
    yield from _dns_label(container["name"])
    image = container["image"]
    if not image.text:
        yield image.error("the container has no image; set one")
    elif formats.is_template(image.text):
        yield image.error(formats.TEMPLATE)
    elif image.text.split() != [image.text]:
        yield image.error("holds white space; remove it")
    yield from container["imagePullPolicy"].one_of(("Always", "IfNotPresent", "Never"))
    yield from container["terminationMessagePolicy"].one_of(("File", "FallbackToLogsOnError"))
    yield from _unique((port["name"] for port in container["ports"]), "port name")
    yield from _unique((mount["mountPath"] for mount in container["volumeMounts"]), "mount path")
    yield from _resources(container["resources"])


def _resources(resources: Place) -> Iterator[Finding]:
    for name, amount in (*resources["limits"].entries().items(), *resources["requests"].entries().items()):
        number = formats.quantity(amount.value) or 0
        if "/" not in name and name not in _STANDARD_RESOURCES and not name.startswith("hugepages-"):
            yield amount.error("unknown resource; use cpu, memory or a full name such as nvidia.com/gpu")
        elif number < 0:
            yield amount.error("is negative; set it to 0 or more")
        elif _is_device(name) and number != int(number):
            yield amount.error("devices cannot be split; use a whole number")
    for name, request in resources["requests"].entries().items():
        wanted, limit = formats.quantity(request.value), formats.quantity(resources["limits"][name].value)
        if wanted is None:
            continue
        if _is_device(name) and wanted != limit:
            yield request.error("a device's request must equal its limit; set it under limits alone")
        elif limit is not None and wanted > limit:
            yield request.error("is above the limit; lower the request or raise the limit")


def _is_device(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def _variable(variable: Place) -> Iterator[Finding]:
    name = variable["name"]
    if name and not (name.text and name.text.isascii() and name.text.isprintable() and "=" not in name.text):
        # Never quoted: NAME=value in this field is a common slip, and the value may be secret.
        yield name.error("must be printable ASCII without `=`; put the value under `value`")
    if variable["value"].text and variable["valueFrom"]:
        yield variable["valueFrom"].error("value is set as well; keep one of the two")


def _port(port: Place) -> Iterator[Finding]:
    for field, lowest in (("containerPort", 1), ("hostPort", 0)):
        if (number := port[field].integer) is not None and not lowest <= number <= 65535:
            yield port[field].error(f"{number} is not a port; use 1 to 65535")
    if port["name"].text and not formats.is_port_name(port["name"].text):
        yield _misnamed(port["name"], "use at most 15 lower-case letters, digits and single `-`")
    yield from port["protocol"].one_of(("TCP", "UDP", "SCTP"))


def _mount(mount: Place) -> Iterator[Finding]:
    if mount["mountPath"].value == "":
        yield mount["mountPath"].error("is empty; say where to mount the volume")
    if mount["subPath"].text.startswith("/") or ".." in mount["subPath"].text.split("/"):
        yield mount["subPath"].error("must stay inside the volume; remove the leading `/` and any `..`")


def _volume(volume: Place) -> Iterator[Finding]:
    yield from _dns_label(volume["name"])
    sources = [field for field in pod_tables()["Volume"] if field != "name"]
    yield from _one_field(volume, sources, optional=True)
    for source, field in (
        ("secret", "secretName"),
        ("configMap", "name"),
        ("persistentVolumeClaim", "claimName"),
    ):
        if volume[source] and not volume[source][field].text:
            yield volume[source][field].error(f"is required; name the {source} to mount")


def _toleration(toleration: Place) -> Iterator[Finding]:
    yield from toleration["operator"].one_of(("Equal", "Exists", "Lt", "Gt"))
    yield from toleration["effect"].one_of(("NoSchedule", "PreferNoSchedule", "NoExecute"))
    exists = toleration["operator"].text == "Exists"
    if exists and toleration["value"].text:
        yield toleration["value"].error("has no meaning with Exists; remove it or use Equal")
    if not exists and not toleration["key"].text:
        yield toleration["operator"].error("a toleration with no key needs Exists; set that or add a key")
    if toleration["tolerationSeconds"] and toleration["effect"].text != "NoExecute":
        yield toleration["effect"].error("tolerationSeconds needs NoExecute; set that or remove the seconds")


def _requirement(requirement: Place, *more_operators: str) -> Iterator[Finding]:
    operator, values = requirement["operator"], requirement["values"]
    yield from operator.one_of(("In", "NotIn", "Exists", "DoesNotExist", *more_operators))
    if operator.text in ("In", "NotIn") and not values.value:
        yield values.error(f"{operator.text} needs values; add one")
    if operator.text in ("Exists", "DoesNotExist") and values.value:
        yield values.error(f"{operator.text} takes no values; remove them")


def _labels(labels: Place) -> Iterator[Finding]:
    for key, value in labels.entries().items():
        if not formats.is_label_key(key):
            yield value.error(
                f"the key is not a label name; after an optional `domain/`, {formats.LABEL_RULE}"
            )
        elif formats.is_template(value.text):
            yield value.error(formats.TEMPLATE)
        elif not formats.is_label_value(value.text):
            yield value.error(f"the value is not a label value; {formats.LABEL_RULE}")


def _one_field(place: Place, fields: Collection[str], *, optional: bool = False) -> Iterator[Finding]:
    given = [field for field in fields if place[field]]
    if len(given) > 1:
        yield place.error(f"has {' and '.join(given)}; keep one")
    elif not given and not optional:
        yield place.error(f"is incomplete; add {either(list(fields))}")


def _unique(places: Iterable[Place], what: str) -> Iterator[Finding]:
    seen: set[str] = set()
    for place in places:
        if place.text and place.text in seen:
            yield place.error(f"the {what} {quote(place.text)} is used twice; change one")
        seen.add(place.text)


def _dns_label(name: Place) -> Iterator[Finding]:
    if name and not formats.is_dns_label(name.text):
        yield _misnamed(name, formats.DNS_LABEL_RULE)


def _misnamed(name: Place, rule: str) -> Finding:
    if formats.is_template(name.text):
        return name.error(formats.TEMPLATE)
    return name.error(f"{quote(name.text) if name.text else 'an empty name'} is not allowed; {rule}")


RULES: dict[str, Rule] = {
    "PodSpec": _pod,
    "Container": _container,
    "ContainerPort": _port,
    "EnvVar": _variable,
    "EnvVarSource": lambda source: _one_field(source, pod_tables()["EnvVarSource"]),
    "EnvFromSource": lambda source: _one_field(source, ("configMapRef", "secretRef")),
    "Probe": lambda probe: _one_field(probe, _PROBE_ACTIONS),
    "Volume": _volume,
    "VolumeMount": _mount,
    "Toleration": _toleration,
    "LabelSelectorRequirement": _requirement,
    "NodeSelectorRequirement": lambda requirement: _requirement(requirement, "Gt", "Lt"),
    "ObjectMeta": lambda metadata: _labels(metadata["labels"]),
}
