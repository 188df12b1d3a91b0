"""Labels, annotations and finalizers."""

import re
from collections.abc import Iterator

from reactors._shared.findings import Finding
from reactors.validation import formats
from reactors.validation.checks import Check, each, filled, inside, label_key, label_value, rule, spelt
from reactors.validation.place import Place, quote

_ANNOTATION_BYTES = 256 * 1024
_KEY_RULE = f"after an optional `domain/`, {formats.LABEL_RULE}"
_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"
_SECCOMP = ("seccomp.security.alpha.kubernetes.io/pod", "container.seccomp.security.alpha.kubernetes.io/")
_PROFILES = "use runtime/default, unconfined or localhost/<profile>"

_finalizer = spelt(
    lambda name: "/" in name or name in ("kubernetes", "orphan", "foregroundDeletion"),
    "start it with `domain/`",
    quoted=True,
)
_deletion_cost = spelt(
    lambda text: re.fullmatch(r"0|-[0-9]{1,10}|[1-9][0-9]{0,9}", text) and -(2**31) <= int(text) < 2**31,
    "use a whole number of 32 bits",
)
_apparmor = spelt(r"runtime/default|unconfined|localhost/.*", _PROFILES)
_seccomp = filled(spelt(r"(runtime|docker)/default|unconfined|localhost/.*", _PROFILES))


def labels(place: Place) -> Iterator[Finding]:
    for key, value in place.entries().items():
        if not formats.is_label_key(key):
            yield value.error(f"the key is not a label name; {_KEY_RULE}")
        else:
            yield from label_value(value)


def annotations(place: Place) -> Iterator[Finding]:
    size = 0
    for key, value in place.entries().items():
        size += len((key + value.text).encode(errors="replace"))
        if not formats.is_label_key(key.lower()):
            yield value.error(f"the key is not an annotation name; {_KEY_RULE}")
    if size > _ANNOTATION_BYTES:
        yield place.error("hold more than 256 KiB; shorten them")


def pod_annotations(template: Place) -> Iterator[Finding]:
    """Those that the API server reads."""
    pod = template["spec"]
    containers = {each["name"].text: each for each in (*pod["containers"], *pod["initContainers"])}
    for key, value in template["metadata"]["annotations"].entries().items():
        if key == "controller.kubernetes.io/pod-deletion-cost":
            yield from filled(_deletion_cost)(value)
        elif key == "kubernetes.io/config.mirror" and value and not pod["nodeName"].text:
            yield value.error("marks a kubelet's own pod, which needs nodeName; remove it")
        elif key == _SECCOMP[0] or key.startswith(_SECCOMP[1]):
            yield from _seccomp(value)
            yield from inside(Place(value.text.removeprefix("localhost/"), value.path))
            owner = pod if key == _SECCOMP[0] else containers.get(key.removeprefix(_SECCOMP[1]), Place(None))
            yield from _agrees(value, owner["securityContext"]["seccompProfile"])
        elif key.startswith(_APPARMOR) and value:
            yield from _apparmor(value)
            if container := containers.get(name := key.removeprefix(_APPARMOR)):
                # An annotation that names a profile beats the pod's, but an empty one contradicts it.
                own, shared = (each["securityContext"]["appArmorProfile"] for each in (container, pod))
                yield from _agrees(value, own if own or value.text else shared)
            else:
                yield value.error(f"no container is named {quote(name)}; correct the key")


def _agrees(annotation: Place, profile: Place) -> Iterator[Finding]:
    spellings = {
        "Unconfined": ("unconfined",),
        "RuntimeDefault": ("runtime/default", "docker/default"),
        "Localhost": (f"localhost/{profile['localhostProfile'].text}",),
    }.get(profile["type"].text)
    if annotation and spellings and annotation.text not in spellings:
        yield annotation.error("names another profile than the securityContext does; remove the annotation")


def pod_finalizers(finalizers: Place) -> Iterator[Finding]:
    yield from each(filled(label_key, _finalizer))(finalizers)
    if {"orphan", "foregroundDeletion"} <= {name.text for name in finalizers}:
        yield finalizers.error("has orphan and foregroundDeletion; keep one")


RULES: dict[str, Check] = {
    "ObjectMeta": rule(labels=labels, annotations=annotations),
}
