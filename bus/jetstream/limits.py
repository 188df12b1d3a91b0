"""What NATS answers by hanging up. It is refused before it is sent, since all work shares the connection."""

import re

from bus.model.errors import Refused
from bus.model.text import clip

MAX_CONTROL_LINE = 4096
"""The server's default. It does not tell clients its own value."""
_SEPARATOR = re.compile(r"[ \t\r\n]")
_HEADER_FRAME = len("NATS/1.0\r\n\r\n")
_LONGEST_NUMBERS = len("  67108864 67108864")
"""What follows the subjects in a line: two sizes, or the id of a subscription."""


class Unsendable(Refused, ValueError):
    """NATS could never take this subject or message. Nothing was sent, and the connection still works."""


def check_message(
    subject: str, reply: str, data: bytes, headers: dict[str, str] | None, max_payload: int
) -> None:
    _check_line(subject, reply)
    size = len(data)
    if headers is not None:
        size += _HEADER_FRAME + sum(len(f"{name}: {value}\r\n".encode()) for name, value in headers.items())
    if size > max_payload:
        raise Unsendable(f"a message of {size} bytes is above the limit of NATS, max_payload={max_payload}")


def check_subscription(subject: str, queue: str) -> None:
    _check_line(subject, queue)
    tokens = subject.split(".")
    if "" in tokens or ">" in tokens[:-1]:
        raise Unsendable(f"{clip(subject, 100)!r} is not a NATS subject")


def _check_line(subject: str, second: str) -> None:
    both = subject + second
    if not subject or _SEPARATOR.search(both):
        shown = clip(f"{subject} {second}" if second else subject, 100)
        raise Unsendable(f"a NATS subject cannot be empty or hold white space: {shown!r}")
    if (size := len(both.encode()) + _LONGEST_NUMBERS) > MAX_CONTROL_LINE:
        raise Unsendable(
            f"the subject {clip(subject, 100)!r} needs a line of {size} bytes, which is above the limit of "
            f"NATS, max_control_line={MAX_CONTROL_LINE}"
        )
