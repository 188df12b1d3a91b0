"""`ctx.logs` and `ctx.exec`."""

import math
from collections.abc import Sequence
from typing import Any

from bus.ctx.cluster import Cluster
from bus.model.commands import container_of
from bus.model.effects import Exec, Get, Logs
from bus.model.errors import Reject, went_away
from bus.model.objects import Ref, identity_problem

_LARGEST_LOG = 2**20
_LONGEST_SECRET = 2**13
_LARGEST_OUTPUT = 16 * 2**20


def _ref_of(pod: Any, call: str) -> Ref:
    if identity_problem(pod) or (ref := Ref.of(pod))[:2] != ("v1", "Pod"):
        raise Reject(f"{call} takes a pod, such as what ctx.get returned")
    return ref


async def logs(
    cluster: Cluster,
    pod: Any,
    container: str | None,
    lines: int,
    previous: bool,
    max_bytes: int,
    masked: bool,
) -> str:
    ref = _ref_of(pod, "ctx.logs")
    if not (type(lines) is type(max_bytes) is int and lines > 0 and 0 < max_bytes <= _LARGEST_LOG):
        raise Reject(f"ctx.logs takes at least one line, and from 1 to {_LARGEST_LOG} as max_bytes")
    data = await cluster.pipeline.perform(Logs(ref, container, lines, previous, _LARGEST_LOG))
    if masked:
        # Cut last, since the end of a secret alone would not be recognised.
        data = cluster.pipeline.scrub(data[-max_bytes - _LONGEST_SECRET :].decode(errors="replace")).encode()
    return data[-max_bytes:].decode(errors="replace")


async def command_in(
    cluster: Cluster,
    pod: Any,
    command: Sequence[str],
    container: str | None,
    stdin: str | bytes,
    timeout: float,
    max_bytes: int,
    read_only: bool,
) -> Exec:
    ref = _ref_of(pod, "ctx.exec")
    if not isinstance(command, list | tuple) or not command or {type(each) for each in command} != {str}:
        raise Reject('ctx.exec takes a list of texts, and runs no shell: write ["sh", "-c", "..."] for one')
    if not isinstance(stdin, str | bytes):
        raise Reject(f"the stdin of ctx.exec is text or bytes, not {type(stdin).__name__}")
    if type(timeout) not in (int, float) or not 0 < timeout < math.inf:
        raise Reject(f"the timeout of ctx.exec is a number of seconds above zero, not {timeout!r}")
    if type(max_bytes) is not int or not 0 < max_bytes <= _LARGEST_OUTPUT:
        raise Reject(f"ctx.exec takes from 1 to {_LARGEST_OUTPUT} as max_bytes")
    if not read_only:
        pod = await cluster.original(pod)
    elif "spec" not in pod:
        # What the bus shows of it need not name its containers.
        uid, pod = pod["metadata"].get("uid"), await cluster.pipeline.perform(Get(ref))
        if not pod or uid not in (None, pod["metadata"].get("uid")):
            raise went_away(ref)
    cluster.pipeline.scrub.saw(list(command))
    data = stdin.encode() if isinstance(stdin, str) else stdin
    return Exec(pod, container_of(pod, container), tuple(command), data, timeout, max_bytes, read_only)
