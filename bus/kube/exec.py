"""Runs a command in a container, over the API server's WebSocket protocol.

A message starts with its channel: 0 for stdin, 1 for stdout, 2 for stderr and 3 for the final Status.
"""

import asyncio
import contextlib
from typing import TYPE_CHECKING

from bus.kube.errors import HandshakeBroken
from bus.kube.transport import Transport
from bus.model import commands
from bus.model.effects import Exec
from bus.model.errors import ExecFailed, Reject
from bus.model.objects import at_path, decode_json
from bus.process.tasks import end_all

if TYPE_CHECKING:
    from aiohttp import ClientWebSocketResponse

_STDIN, _STDOUT, _STDERR, _STATUS = b"\0", b"\1", b"\2", b"\3"
_CLOSE_STDIN = b"\xff\0"
_CHUNK = 2**15


async def run(transport: Transport, path: str, command: Exec) -> commands.ExecResult:
    """Raises ExecFailed if the command may have started and gave no exit code, and Reject if it writes and
    outlasts its time-out. Other errors come before it starts.
    """
    query = [("container", command.container), ("stdout", "true"), ("stderr", "true")]
    query += [("command", each) for each in command.command] + [("stdin", "true")] * bool(command.stdin)
    # Only version 5 can close stdin, and only Kubernetes 1.30 and later speak it.
    protocol = f"v{5 if command.stdin else 4}.channel.k8s.io"
    received = {channel: bytearray() for channel in (_STDOUT, _STDERR, _STATUS)}
    what, sending = f"{command.command[0]} in {command.subject}", None
    try:
        async with asyncio.timeout(command.timeout), transport.websocket(path, query, protocol) as websocket:
            # Beside the reading, since a command may write before it has read everything.
            sending = asyncio.create_task(_send(websocket, command.stdin))
            try:
                async for message in websocket:
                    if isinstance(message.data, bytes) and (channel := message.data[:1]) in received:
                        received[channel] += message.data[1:]
                        if channel != _STATUS:
                            # One byte more shows that it was cut.
                            del received[channel][: -command.max_bytes - 1]
            finally:
                await end_all([sending])
    except HandshakeBroken:
        # A kubelet starts the command as it answers, so this is a connection that ended without a Status.
        pass
    except TimeoutError:
        cause = f"{what} did not end within {command.timeout:g}s"
        if command.read_only or not sending:
            raise ExecFailed(cause, reason="Timeout") from None
        # Kubernetes cannot stop a command, so each retry would start one more beside it.
        raise Reject(f"{cause}, and may still be running: raise its timeout, or replay it later") from None
    code = _exit_code(bytes(received[_STATUS]), what)
    return commands.result_of(code, bytes(received[_STDOUT]), bytes(received[_STDERR]), command.max_bytes)


async def _send(websocket: "ClientWebSocketResponse", data: bytes) -> None:
    # A command may end without reading its input.
    with contextlib.suppress(OSError):
        for start in range(0, len(data), _CHUNK):
            await websocket.send_bytes(_STDIN + data[start : start + _CHUNK])
        if data:
            await websocket.send_bytes(_CLOSE_STDIN)


def _exit_code(encoded: bytes, what: str) -> int:
    try:
        status = decode_json(encoded)
    except ValueError:
        raise ExecFailed(f"the connection was lost before {what} had ended", reason="Disconnected") from None
    if status.get("status") == "Success":
        return 0
    for cause in at_path(status, "details.causes") or ():
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise ExecFailed(f"cannot run {what}: {status.get('message') or status}", reason="ExecFailed")
