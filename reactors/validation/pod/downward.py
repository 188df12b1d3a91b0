"""The downward API: which of its own fields and resources a pod can read."""

import re
from collections.abc import Iterator

from reactors._shared.findings import Finding
from reactors.validation import formats
from reactors.validation.checks import Check, one_of, rule, spelt
from reactors.validation.place import Place, did_you_mean, either

_IDENTITY = ("metadata.name", "metadata.namespace", "metadata.uid")
_RUNTIME = (
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
)
_SUBSCRIPT = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]", re.DOTALL)
_BYTE_UNITS = ("1", *(f"1{unit}" for unit in "kMGTPE"), *(f"1{unit}i" for unit in "KMGTPE"))


def _field_path(*allowed: str) -> Check:
    def check(path: Place) -> Iterator[Finding]:
        if subscript := _SUBSCRIPT.fullmatch(path.text):
            if not formats.is_label_key(subscript[2] if subscript[1] == "labels" else subscript[2].lower()):
                yield path.error(f"has a malformed key; after an optional `domain/`, {formats.LABEL_RULE}")
        # spec.host is the old name of spec.nodeName.
        elif path.text and path.text.replace("spec.host", "spec.nodeName") not in allowed:
            forms = either([*allowed, "metadata.labels['key']", "metadata.annotations['key']"])
            yield path.error(
                f"is not a field that a pod can read{did_you_mean(path.text, allowed) or f'; use {forms}'}"
            )

    return check


def _divisor(selector: Place) -> Iterator[Finding]:
    divisor = selector["divisor"]
    units = ("1", "1m") if selector["resource"].text.endswith(".cpu") else _BYTE_UNITS
    number = formats.quantity(divisor.value)
    # The API server compares spellings. It tidies one first, but keeps the kind of suffix and some oddities.
    text = str(divisor.value)
    is_odd = re.search(r"[eE][-+]?[0-9]|^\+0*1\D*$|^0*1\.\D*$|^0+1\D*$", text)
    alike = [unit for unit in units if unit == "1" or unit.endswith("i") == text.endswith("i")]
    if number and (is_odd or number not in map(formats.quantity, alike)):
        yield divisor.error(f"is not a unit of this resource; use {either(units)}")


variable_field = rule(fieldPath=_field_path(*_IDENTITY, *_RUNTIME))
file_field = rule(fieldPath=_field_path(*_IDENTITY, "metadata.labels", "metadata.annotations"))

RULES: dict[str, Check] = {
    "ObjectFieldSelector": rule(apiVersion=one_of("v1")),
    "ResourceFieldSelector": rule(
        _divisor,
        resource=spelt(
            r"(limits|requests)\.(cpu|memory|ephemeral-storage|hugepages-.*)",
            "use limits. or requests. before cpu, memory, ephemeral-storage or hugepages-<size>",
            quoted=True,
        ),
    ),
}
