"""aiohttp's server, with the limits that it lacks: on the time for headers, and on connections."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from http import HTTPStatus
from typing import Any, cast

from aiohttp import web

from bus.gateway.refusal import Refusal, bad_request, not_now
from bus.gateway.settings import GatewaySettings
from bus.model.errors import UserError

_IDLE = 75.0
"""Longer than the minute after which proxies usually close an idle connection themselves."""
_LINGERING = 2.0
"""The rest of a refused body is discarded for this long, or a reset could overtake the answer."""
_FREE_BODY = 256 * 1024
_ROOM_FOR_BODIES = 64 * 2**20
"""What all bodies above `_FREE_BODY` may take together, since a signed one is read before it is trusted."""
_FOR_STRANGERS = range(HTTPStatus.BAD_REQUEST, HTTPStatus.TOO_MANY_REQUESTS)
"""The refusals that a request can get without a secret."""
_MORE_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.METHOD_NOT_ALLOWED: {"Allow": "POST"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "5"},
}

Handler = Callable[[web.BaseRequest, "HttpConnection"], Awaitable[web.Response]]


def answer_to(refusal: Refusal) -> web.Response:
    headers = _MORE_HEADERS.get(refusal.status)
    return web.json_response({"error": str(refusal)}, status=refusal.status, headers=headers)


def too_slow(seconds: float) -> Refusal:
    return Refusal(HTTPStatus.REQUEST_TIMEOUT, f"the request did not arrive within {seconds:g} seconds")


class GatewayServer:
    def __init__(self, settings: GatewaySettings, handle: Handler, report: Callable[[Refusal], None]) -> None:
        """`report` is told of the refusals that never reach `handle`."""
        self.settings, self.report, self._handle = settings, report, handle
        self._is_draining = False
        self.open: set[HttpConnection] = set()
        self.unproven: dict[HttpConnection, None] = {}
        """The open connections that hold no authenticated request, longest waiting first."""
        self.large_bodies: dict[HttpConnection, int] = {}

    @contextlib.asynccontextmanager
    async def listening(self, address: str) -> AsyncIterator[None]:
        """At its end, the requests that have begun are still answered."""
        if not (parts := re.fullmatch(r"(.*):([0-9]{1,5})", address)) or not 0 < int(parts[2]) < 2**16:
            raise UserError(f"--listen {address!r}: expected HOST:PORT, or :PORT for every address")
        loop, manager = asyncio.get_running_loop(), web.Server(self._answer)
        try:
            listener = await loop.create_server(
                lambda: HttpConnection(manager, self), parts[1].strip("[]"), int(parts[2]), backlog=1024
            )
        except (OSError, UnicodeError) as error:
            raise UserError(f"--listen {address}: {error}") from error
        try:
            yield
        finally:
            listener.close()
            await self._drain()
            await manager.shutdown(0.1)

    async def _drain(self) -> None:
        """aiohttp's own shutdown would stop reading the bodies that are on their way."""
        self._is_draining = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.settings.drain):
                while self.open:
                    # The pause comes first, so that a connection that was just accepted is read.
                    await asyncio.sleep(0.05)
                    for connection in list(self.open):
                        connection.end_if_idle()

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        connection = cast(HttpConnection, request.protocol)
        connection.begin_request()
        response = await self._handle(request, connection)
        # A stranger keeps no connection, on which it could queue requests and never read the answers.
        is_stranger = response.status in _FOR_STRANGERS
        if is_last := is_stranger or self._is_draining or not request.content.is_eof():
            response.force_close()
        connection.end_request(is_last=is_last)
        return response


class HttpConnection(web.RequestHandler):
    def __init__(self, manager: web.Server, server: GatewayServer) -> None:
        # A body is unpacked only after its signature is checked, and then with a limit.
        super().__init__(
            manager,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]  # as its own runner does
            auto_decompress=False,
            lingering_time=_LINGERING,
            read_bufsize=2**15,
            max_headers=64,
        )
        self._server = server
        self._socket: asyncio.Transport
        self._timer: asyncio.TimerHandle | None = None
        self._is_idle = True
        self.was_ended = False
        """By a limit, which has then answered and reported the request that was arriving."""
        self.deadline = 0.0
        """By when the present request must have arrived whole, on the loop's clock."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._socket, server = cast(asyncio.Transport, transport), self._server
        server.open.add(self)
        server.unproven[self] = None
        self._end_after(server.settings.gateway_timeout, None)
        if len(server.open) > (most := server.settings.gateway_connections):
            # Turning the newcomer away would let anyone lock the senders out, by holding connections open.
            oldest = next(iter(server.unproven))
            is_owed_an_answer = oldest is self or not oldest._is_idle
            oldest._end(
                not_now(f"KUBEREACTOR_GATEWAY_CONNECTIONS={most} are open") if is_owed_an_answer else None
            )

    def data_received(self, data: bytes) -> None:
        if self._is_idle and data:
            self._is_idle = False
            self._await_request()
        super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """aiohttp's own would log the line that it cannot parse, which may hold a credential."""
        refusal = bad_request(f"this is not valid HTTP, or its headers are too large ({type(exc).__name__})")
        self._server.report(refusal)
        response = answer_to(refusal)
        response.force_close()
        return response

    def log_exception(self, *args: Any, **kw: Any) -> None:
        """Only a broken body that is being discarded gets here, and its error quotes the body."""

    def begin_request(self) -> None:
        if self._is_idle:
            # It was sent before the last one was answered.
            self._is_idle = False
            self._await_request()
        self._stop_timer()

    def hold(self, size: int, largest: int) -> None:
        """Its body has grown to `size`. Raises Refusal if authenticated requests have taken all the room."""
        server = self._server
        if size <= _FREE_BODY or self not in server.open:
            return
        server.large_bodies[self] = size
        while sum(server.large_bodies.values()) > max(_ROOM_FOR_BODIES, 2 * largest):
            refusal = not_now("too many large bodies are arriving at once")
            # As with connections, the oldest gives way, so that nobody can keep the room by sending slowly.
            others = (each for each in server.large_bodies if each in server.unproven and each is not self)
            if not (oldest := next(others, None)):
                raise refusal
            oldest._end(refusal)

    def end_request(self, *, is_last: bool) -> None:
        self._server.large_bodies.pop(self, None)
        if self in self._server.open:
            self._is_idle = not is_last
            self._end_after(2 * _LINGERING if is_last else _IDLE, None)

    @contextlib.contextmanager
    def authenticated(self) -> Iterator[None]:
        """Meanwhile it is not closed to make room for another."""
        self._server.unproven.pop(self, None)
        try:
            yield
        finally:
            if self in self._server.open:
                self._server.unproven[self] = None

    def end_if_idle(self) -> None:
        if self._is_idle:
            self._end(None)

    def _await_request(self) -> None:
        seconds = self._server.settings.gateway_timeout
        self.deadline = asyncio.get_running_loop().time() + seconds
        self._end_after(seconds, too_slow(seconds))

    def _end_after(self, seconds: float, refusal: Refusal | None) -> None:
        self._stop_timer()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._end, refusal)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _forget(self) -> None:
        self._stop_timer()
        self._server.open.discard(self)
        self._server.large_bodies.pop(self, None)
        self._server.unproven.pop(self, None)

    def _end(self, refusal: Refusal | None) -> None:
        self._forget()
        self.was_ended = True
        if refusal and not self._socket.is_closing():
            # There is no request yet that aiohttp could answer.
            self._server.report(refusal)
            line = f"HTTP/1.1 {refusal.status.value} {refusal.status.phrase}"
            self._socket.write(f"{line}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode())
        # A close would wait for ever for a peer that does not read.
        if self._socket.get_write_buffer_size():
            self._socket.abort()
        self.force_close()
