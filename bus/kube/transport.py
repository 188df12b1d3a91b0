"""HTTP to the API server, as raw JSON: the client's typed models refuse some valid objects."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from bus.kube import credentials
from bus.kube.batching import Gatherer
from bus.kube.errors import Frozen, error_for
from bus.model.errors import Unavailable
from bus.model.objects import decode_json
from bus.model.settings import CoreSettings
from bus.telemetry import tracing

if TYPE_CHECKING:
    import aiohttp

JSON = "application/json"


class Transport:
    def __init__(self, settings: CoreSettings, user_agent: str) -> None:
        credentials.require_configuration()
        self._settings, self._user_agent = settings, user_agent
        self._session: aiohttp.ClientSession | None = None
        self._credentials: credentials.Credentials | None = None
        self._loading = asyncio.Lock()
        self._next_turn = 0.0

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def prepare(self) -> tuple["aiohttp.ClientSession", credentials.Credentials]:
        async with self._loading:
            if not self._session:
                await asyncio.to_thread(credentials.import_client)
                import aiohttp

                connector = aiohttp.TCPConnector(limit=0)
                self._session = aiohttp.ClientSession(
                    connector=connector, headers={"User-Agent": self._user_agent}
                )
            if not self._credentials or self._credentials.stale:
                self._credentials = await credentials.load()
            return self._session, self._credentials

    async def _take_turn(self) -> None:
        """Allows a burst of one second's requests, then spaces them out."""
        now = time.monotonic()
        self._next_turn = max(self._next_turn, now - 1) + 1 / self._settings.api_qps
        if self._next_turn > now:
            await asyncio.sleep(self._next_turn - now)

    @contextlib.asynccontextmanager
    async def _response(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        headers: dict[str, str],
        body: bytes | None,
        silence: float,
    ) -> AsyncIterator["aiohttp.ClientResponse"]:
        session, signed_in = await self.prepare()
        import aiohttp

        await self._take_turn()
        if signed_in.authorization:
            headers["Authorization"] = signed_in.authorization
        timeout = aiohttp.ClientTimeout(connect=self._settings.api_timeout, sock_read=silence)
        try:
            async with session.request(
                method,
                signed_in.server + path,
                params=query,
                headers=headers,
                data=body,
                timeout=timeout,
                allow_redirects=False,
                **signed_in.request_options,
            ) as response:
                if response.status == 401:
                    self._credentials = None
                if response.status >= 300:
                    status = _status_in(await response.read())
                    raise error_for(response.status, status, response.headers.get("Retry-After", ""))
                yield response
        except aiohttp.SocketTimeoutError:
            raise Frozen(f"the API server at {signed_in.server} was silent for {silence:g}s") from None
        except (aiohttp.ClientError, OSError) as error:
            cause = getattr(error, "os_error", error)
            raise Unavailable(
                f"cannot reach the API server at {signed_in.server}: {cause or 'timed out'}"
            ) from None

    async def call(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None = None,
        body: object = None,
        *,
        accept: str = JSON,
        content_type: str = JSON,
    ) -> Any:
        headers = {"Accept": accept, "Content-Type": content_type}
        data = None if body is None else msgspec.json.encode(body)
        server = (await self.prepare())[1].server
        with tracing.span(
            method, "client", {"http.request.method": method, "url.full": server + path}
        ) as span:
            if span.traceparent:
                headers["traceparent"] = span.traceparent
                address = urlsplit(server)
                span.set({"server.address": address.hostname or "", "server.port": address.port or 443})
            try:
                async with self._response(
                    method, path, query or {}, headers, data, self._settings.api_timeout
                ) as response:
                    span.set({"http.response.status_code": response.status})
                    return _decoded(await response.read())
            except Exception as error:
                if status := getattr(error, "status", 0):
                    span.set({"http.response.status_code": status})
                raise

    async def lines(
        self, path: str, query: dict[str, str], *, accept: str, silence: float
    ) -> AsyncGenerator[Any]:
        """The JSON lines of a watch. Raises Frozen after `silence` seconds without a byte."""
        async with self._response("GET", path, query, {"Accept": accept}, None, silence) as response:
            unfinished: list[bytes] = []
            gatherer = Gatherer()
            async for chunk in response.content.iter_any():
                *complete, rest = chunk.split(b"\n")
                for line in complete:
                    yield _decoded(b"".join([*unfinished, line]))
                    unfinished.clear()
                unfinished.append(rest)
                await gatherer.pause_after(len(complete))


def _decoded(data: bytes) -> Any:
    try:
        return decode_json(data)
    except ValueError:
        raise Unavailable("the API server's answer is not JSON; is a proxy in between?") from None


def _status_in(data: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(status := decode_json(data), dict):
            return status
    return {"message": data[:200].decode(errors="replace").strip()}
