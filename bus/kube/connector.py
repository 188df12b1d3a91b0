"""Connections to the API server that are gone as soon as they are given up."""

import asyncio
from collections.abc import Callable
from typing import Any

import aiohttp
from aiohttp.connector import Connection


class Connector(aiohttp.TCPConnector):
    """aiohttp only begins to close TLS, so the socket stays open until the server answers that.

    A busy or frozen server would keep one for each request that timed out, also past our own exit.
    """

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        if transport := connection.transport:
            # The callback comes just before aiohttp decides whether to close the connection or keep it.
            soon: Callable[..., Any] = asyncio.get_running_loop().call_soon
            connection.add_callback(lambda: soon(_abort_if_closing, transport))
        return connection


def _abort_if_closing(transport: asyncio.Transport) -> None:
    if transport.is_closing():
        transport.abort()
