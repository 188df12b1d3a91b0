"""Which URLs may be given the node's tokens, or may say where those go."""

import ipaddress
import re

# No user name, backslash or fragment, so that no parser can find another host in it than we do.
_URL = re.compile(
    r"(?P<scheme>https?)://(?P<host>[a-z0-9._-]+|\[[0-9a-f:]+\])(?::[0-9]{1,5})?(?:/[\w.~%/:@+=,-]*)?"
    r"(?P<query>\?[\w.~%/:@+=,&-]*)?",
    re.ASCII | re.IGNORECASE,
)


def is_base_url(text: str) -> bool:
    """A path can be appended to it."""
    match = _URL.fullmatch(text)
    return match is not None and match["query"] is None


def is_protected(url: str) -> bool:
    """It is https, or never leaves this machine."""
    match = _URL.fullmatch(url)
    return match is not None and (match["scheme"].lower() == "https" or _is_loopback(match["host"]))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
