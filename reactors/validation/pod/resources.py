"""Requests, limits and claims, of a container and of the whole pod."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from decimal import Decimal
from math import ceil

from reactors._shared.findings import Finding
from reactors.validation import formats
from reactors.validation.checks import Check, dns_label, filled, one_field, rule, subdomain
from reactors.validation.place import Place, quote

_HUGE_PAGES = "hugepages-"


def container_resources(resources: Place, *, is_whole: bool = True) -> Iterator[Finding]:
    """Unless it `is_whole`, it is merged into other resources, which may supply what it lacks."""
    limits, requests = _amounts(resources["limits"]), _amounts(resources["requests"])
    for name, amount in (*limits.items(), *requests.items()):
        yield from _amount(name, amount)
    for name, request in requests.items():
        wanted, limit = _number(request), _number(resources["limits"][name])
        if wanted is None:
            continue
        if (_is_device(name) or name.startswith(_HUGE_PAGES)) and wanted != limit:
            finding = request.error if is_whole or limit is not None else request.warning
            yield finding("cannot be shared, so the request must equal the limit; set the limit alone")
        elif limit is not None and wanted > limit:
            yield request.error("is above the limit; lower the request or raise the limit")
    if is_whole:
        yield from _huge_pages_alone(resources, limits | requests)


def overhead(amounts: Place) -> Iterator[Finding]:
    for name, amount in _amounts(amounts).items():
        yield from _amount(name, amount)
    yield from _huge_pages_alone(amounts, _amounts(amounts))


def pod_resources(pod: Place) -> Iterator[Finding]:
    """The pod's own requests and limits, which must cover those of its containers."""
    resources = pod["resources"]
    if not resources:
        return
    if resources["claims"]:
        yield resources["claims"].error("only a container has claims; remove them")
    limits, requests = _amounts(resources["limits"]), _amounts(resources["requests"])
    for name, amount in (*limits.items(), *requests.items()):
        if name not in ("cpu", "memory") and not name.startswith(_HUGE_PAGES):
            yield amount.error("cannot be set for the whole pod; move it to a container")
    needed = _peak_requests(pod)
    # With limits, the API server fills in the pod's requests from those of its containers.
    filled_in = {name: "0" for name in ("cpu", "memory") if limits and name in needed}
    stated = {name: request.value for name, request in requests.items()}
    completed = {"limits": resources["limits"].value, "requests": filled_in | stated}
    yield from container_resources(Place(completed, resources.path))
    for name, amount in (limits | requests).items():
        if needed.get(name, 0) > (_number(amount) or 0):
            yield amount.error("is below what the containers request together; raise it")
    for own in pod.at("containers.*.resources.limits"):
        for name, amount in _amounts(own).items():
            if name in limits and (_number(amount) or 0) > (_number(limits[name]) or 0):
                yield amount.error("is above the pod's limit; lower it or raise that")


def claims(pod: Place) -> Iterator[Finding]:
    known = {name.text for name in pod.at("resourceClaims.*.name")}
    for container in (*pod["containers"], *pod["initContainers"]):
        used: defaultdict[str, set[str]] = defaultdict(set)
        for claim in container["resources"]["claims"]:
            name, request = claim["name"], claim["request"].text
            earlier = used[name.text]
            if name.text and name.text not in known:
                yield name.error(f"no claim is named {quote(name.text)}; add it to the pod's resourceClaims")
            elif name.text and earlier and (not request or not earlier.isdisjoint(("", request))):
                yield name.error(f"the claim {quote(name.text)} is used twice; remove one")
            earlier.add(request)


def _peak_requests(pod: Place) -> dict[str, Decimal]:
    """The most that the containers need at one time. Init containers run one by one, but sidecars stay."""
    running: defaultdict[str, Decimal] = defaultdict(Decimal)
    peak: defaultdict[str, Decimal] = defaultdict(Decimal)
    starts = [(each, each["restartPolicy"].text == "Always") for each in pod["initContainers"]]
    for container, stays in (*starts, *((each, True) for each in pod["containers"])):
        resources = container["resources"]
        for name, amount in (_amounts(resources["limits"]) | _amounts(resources["requests"])).items():
            total = running[name] + (_number(amount) or 0)
            peak[name] = max(peak[name], total)
            if stays:
                running[name] = total
    return peak


def _amount(name: str, amount: Place) -> Iterator[Finding]:
    number = _number(amount) or 0
    is_standard = name in ("cpu", "memory", "ephemeral-storage") or name.startswith(_HUGE_PAGES)
    # A device must also be a name when a quota puts `requests.` before it.
    is_device = not name.startswith("requests.") and formats.is_label_key(f"requests.{name}")
    if not formats.is_label_key(name) or not (is_device if _is_device(name) else is_standard or "/" in name):
        yield amount.error("unknown resource; use cpu, memory or a full name such as nvidia.com/gpu")
    elif number < 0:
        yield amount.error("is negative; set it to 0 or more")
    elif _is_device(name) and number != int(number):
        yield amount.error("devices cannot be split; use a whole number")
    elif name.startswith(_HUGE_PAGES):
        page = formats.quantity(name.removeprefix(_HUGE_PAGES))
        if page is None or page <= 0 or page != int(page) or ceil(number) % int(page):
            yield amount.error("must be a whole number of pages, whose size follows `hugepages-`")


def _huge_pages_alone(place: Place, names: Collection[str]) -> Iterator[Finding]:
    if any(name.startswith(_HUGE_PAGES) for name in names) and "cpu" not in names and "memory" not in names:
        yield place.error("huge pages need cpu or memory beside them; add one")


def _amounts(place: Place) -> dict[str, Place]:
    return {name: amount for name, amount in place.entries().items() if amount}


def _number(amount: Place) -> Decimal | None:
    """Rounded up to a thousandth, as the API server does before it validates."""
    number = formats.quantity(amount.value)
    return number and (Decimal(ceil(abs(number) * 1000)) / 1000).copy_sign(number)


def _is_device(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


RULES: dict[str, Check] = {
    "CoreV1ResourceClaim": rule(request=dns_label),
    "PodResourceClaim": rule(
        one_field(("resourceClaimName", "resourceClaimTemplateName")),
        name=dns_label,
        resourceClaimName=filled(subdomain),
        resourceClaimTemplateName=filled(subdomain),
    ),
}
