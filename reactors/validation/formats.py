"""The spellings that Kubernetes allows for names, labels and quantities."""

import ipaddress
import re
from decimal import Decimal

LONGEST_LABEL = 63
DNS_LABEL_RULE = "use at most 63 lower-case letters, digits and `-`, with no `-` at either end"
SUBDOMAIN_RULE = "use lower-case letters, digits, `-` and `.`, with a letter or digit at each end"
LABEL_RULE = "use at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end"
TEMPLATE = "holds an unrendered template; render the file first"

_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?")
_PLACEHOLDER = re.compile(r"\{\{|\$[{A-Za-z_]")
_QUANTITY = re.compile(
    r"([-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+))(?:([eE][-+]?[0-9]{1,3})|([KMGTPE]i|[numkMGTPE]))?"
)
_FACTORS = {
    **{prefix: Decimal(1000) ** power for power, prefix in enumerate("num kMGTPE", -3)},
    **{f"{prefix}i": Decimal(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}


def is_dns_label(text: str) -> bool:
    return len(text) <= LONGEST_LABEL and bool(_DNS_LABEL.fullmatch(text))


def is_subdomain(text: str) -> bool:
    return len(text) <= 253 and all(_DNS_LABEL.fullmatch(part) for part in text.split("."))


def is_label_value(text: str) -> bool:
    return not text or (len(text) <= LONGEST_LABEL and bool(_LABEL_VALUE.fullmatch(text)))


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return bool(name) and is_label_value(name) and (not slash or is_subdomain(prefix))


def is_address(text: str) -> bool:
    # The API server still reads a number with leading zeros, which Python refuses.
    try:
        ipaddress.ip_address(re.sub(r"\b0+(?=[0-9])", "", text))
    except ValueError:
        return False
    return "%" not in text


def is_port_name(text: str) -> bool:
    return len(text) <= 15 and is_dns_label(text) and "--" not in text and any(map(str.isalpha, text))


def is_template(text: str) -> bool:
    return bool(_PLACEHOLDER.search(text))


def quantity(value: object) -> Decimal | None:
    text = str(value) if type(value) in (str, int, float) else ""
    match = _QUANTITY.fullmatch(text) if len(text) <= LONGEST_LABEL else None
    return Decimal(match[1] + (match[2] or "")) * _FACTORS[match[3] or " "] if match else None
