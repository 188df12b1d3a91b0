"""nats-py's client, corrected in the three places where it has no setting or callback for what we need."""

from collections.abc import Callable
from typing import Any

import nats.aio.client


def headers_in(lines: bytes) -> dict[str, str]:
    parts = (line.partition(":") for line in lines.decode(errors="replace").split("\r\n"))
    return {name.strip(): value.strip() for name, colon, value in parts if colon}


class Client(nats.aio.client.Client):
    # nats-py's own looks at each character of each name in Python, which was a tenth of an event's cost.
    _parse_header_lines = staticmethod(headers_in)  # type: ignore[assignment]

    def __init__(self, on_closing: Callable[[], None]) -> None:
        super().__init__()
        self._on_closing = on_closing

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        # An account's or user's lower limit comes in a second INFO, of which nats-py reads only the URLs.
        if info.get("max_payload", 0) > 0:
            self._max_payload = info["max_payload"]
        await super()._process_info(info, initial_connection)

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        # nats-py first writes what is unsent. On a broken socket that raises or waits for ever, and then it
        # neither ends its tasks nor calls back.
        self._on_closing()
        self._pending, self._pending_data_size = [], 0
        await super()._close(status, do_cbs)
