"""Asks a server pod whether it may go. Only a clear yes counts as one."""

import enum
import ipaddress
from dataclasses import dataclass
from typing import Any

from bus import Context, HttpError
from reactors._shared.shinyproxy import actuator
from reactors._shared.shinyproxy.spring import server_container
from reactors.recycling import objects
from reactors.recycling.objects import Object, dig

_MAX_BYTES = 16384
_LOST = ("NodeLost", "NodeNotReady", "DeletionByTaintManager")


class Said(enum.Enum):
    IDLE = enum.auto()
    BUSY = enum.auto()
    NOT_FOUND = enum.auto()
    UNCLEAR = enum.auto()


@dataclass(frozen=True)
class Answer:
    said: Said
    text: str
    """Describes the reply without quoting it."""


def may_be_serving(pod: Object) -> bool:
    """False only if the pod's status shows that no server runs in it."""
    if _on_lost_node(pod):
        return True
    server = server_container(pod.get("spec")).get("name")
    for container in dig(pod, "status", "containerStatuses") or []:
        if container.get("name") == server and (state := container.get("state")):
            return "running" in state
    return dig(pod, "status", "phase") not in ("Pending", "Succeeded", "Failed")


async def ask(ctx: Context[Any], pod: Object, timeout: float) -> Answer:
    who = f"pod {objects.name(pod)}"
    if _on_lost_node(pod):
        return Answer(Said.UNCLEAR, f"{who} is on a lost node")
    try:
        address = ipaddress.ip_address(dig(pod, "status", "podIP") or "")
    except ValueError:
        return Answer(Said.UNCLEAR, f"{who} has no address")
    host = f"[{address}]" if address.version == 6 else str(address)
    url = f"http://{host}:{actuator.PORT}{actuator.PATH}"
    try:
        reply = await ctx.http("GET", url, timeout=timeout, max_bytes=_MAX_BYTES)
    except HttpError:
        return Answer(Said.UNCLEAR, f"{who} refused the connection, timed out or sent too much")
    if reply.status != 200:
        return Answer(
            Said.NOT_FOUND if reply.status == 404 else Said.UNCLEAR, f"{who} answered {reply.status}"
        )
    try:
        recyclable = dig(reply.json(), "isRecyclable")
    except Exception:  # whatever the bytes are, they must not stop the other instances
        recyclable = None
    if recyclable is True:
        return Answer(Said.IDLE, f"{who} is idle")
    if recyclable is False:
        return Answer(Said.BUSY, f"{who} has open connections, or an app started or stopped there lately")
    return Answer(Said.UNCLEAR, f"{who} answered without a true or false isRecyclable")


def _on_lost_node(pod: Object) -> bool:
    reasons = [dig(pod, "status", "reason")]
    reasons += [condition.get("reason") for condition in dig(pod, "status", "conditions") or []]
    return dig(pod, "status", "phase") == "Unknown" or any(reason in _LOST for reason in reasons)
