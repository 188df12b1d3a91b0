"""Makes text from objects safe to print and to store."""

import datetime
import re

TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)")
"""As RFC 3339 writes one."""


def printable(text: str) -> str:
    """Escapes control and direction codes, keeping line breaks."""
    if text.isprintable():
        return text
    return "".join(c if c == "\n" or c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def clip(text: str, limit: int) -> str:
    """At most `limit` bytes of valid UTF-8, cut in the middle since both ends of an error matter."""
    data = text.encode(errors="backslashreplace")
    if len(data) <= limit:
        return data.decode()
    marker = f" [... {len(data)} bytes in all ...] "
    half = (limit - len(marker)) // 2
    return data[:half].decode(errors="ignore") + marker + data[-half:].decode(errors="ignore")


def shortened(text: str, width: int) -> str:
    """In the middle, since names often differ only at their end."""
    head = (width - 1) // 2
    return text if len(text) <= width else f"{text[:head]}…{text[head + 1 - width :]}"


def counted(count: int, one: str, several: str = "") -> str:
    """`several` is needed if it is not `one` with an s, as in "1 event waits" and "2 events wait"."""
    return f"{count:,} {one if count == 1 else several or one + 's'}"


def timestamp(seconds: float) -> str:
    """As Kubernetes writes times."""
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds_of(stamp: object) -> float:
    """The reverse of `timestamp`, and 0 for whatever is no time."""
    try:
        return datetime.datetime.fromisoformat(stamp).timestamp() if isinstance(stamp, str) else 0
    except ValueError:
        return 0


def span_of_time(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def title(reactor: str, dry_run: bool) -> str:
    return f"{reactor} (dry run)" if dry_run else reactor


def object_title(kind: str, namespace: str | None, name: str) -> str:
    return f"{kind} {'/'.join(filter(None, (namespace, name)))}".rstrip()
