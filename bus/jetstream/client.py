"""nats-py's client, corrected in the places where it has no setting or callback for what we need."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

import nats.aio.client
from nats.aio.transport import TcpTransport


def headers_in(lines: bytes) -> dict[str, str]:
    parts = (line.partition(":") for line in lines.decode(errors="replace").split("\r\n"))
    return {name.strip(): value.strip() for name, colon, value in parts if colon}


class Client(nats.aio.client.Client):
    # nats-py's own looks at each character of each name in Python, which was a tenth of an event's cost.
    _parse_header_lines = staticmethod(headers_in)  # type: ignore[assignment]

    def __init__(self, on_closing: Callable[[], None], connected: socket.socket | None = None) -> None:
        """With a `connected` socket, the URL only says which name the server's certificate must have."""
        super().__init__()
        self._on_closing, self._connected = on_closing, connected

    async def _connect_to_server(self, s: nats.aio.client.Srv) -> None:
        if not self._connected:
            await super()._connect_to_server(s)
            return
        reader, writer = await asyncio.open_connection(
            sock=self._connected, limit=nats.aio.client.DEFAULT_BUFFER_SIZE
        )
        self._transport = transport = TcpTransport()  # type: ignore[no-untyped-call]
        transport._bare_io_reader = transport._io_reader = reader
        transport._bare_io_writer = transport._io_writer = writer

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        # An account's or user's lower limit comes in a second INFO, of which nats-py reads only the URLs.
        if info.get("max_payload", 0) > 0:
            self._max_payload = info["max_payload"]
        await super()._process_info(info, initial_connection)

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        # nats-py passes each message through a queue and a task, for callbacks that wait. Ours never do.
        if (subscription := self._subs.get(sid)) and subscription._cb:
            parsed = await self._process_headers(headers) if headers else None
            await subscription._cb(self._build_message(sid, subject, reply, data, parsed))

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        # nats-py first writes what is unsent. On a broken socket that raises or waits for ever, and then it
        # neither ends its tasks nor calls back.
        self._on_closing()
        self._pending, self._pending_data_size = [], 0
        await super()._close(status, do_cbs)
