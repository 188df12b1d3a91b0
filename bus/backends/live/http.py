"""HTTP to anything but the API server."""

import asyncio
import importlib
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from bus.model.effects import Http
from bus.model.errors import HttpError
from bus.model.http import HttpResponse
from bus.telemetry import tracing

if TYPE_CHECKING:
    import aiohttp


class HttpClient:
    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def send(self, request: Http) -> HttpResponse:
        parts = urlsplit(request.url)
        attributes: tracing.Attributes = {
            "http.request.method": request.method,
            "server.address": parts.hostname or "",
            "server.port": parts.port or (443 if parts.scheme == "https" else 80),
            "url.full": f"{parts.scheme}://{request.host}",
        }
        with tracing.span(request.method, "client", attributes) as span:
            headers = request.headers
            if span.traceparent and "traceparent" not in map(str.lower, headers):
                headers = headers | {"traceparent": span.traceparent}
            response = await self._exchange(request, headers)
            span.set({"http.response.status_code": response.status})
            if response.status >= 400:
                span.fail(str(response.status))
            return response

    async def _exchange(self, request: Http, sent_headers: dict[str, str]) -> HttpResponse:
        if not self._session:
            await asyncio.to_thread(importlib.import_module, "aiohttp")
        import aiohttp

        # No cookies, which would carry state between objects, and no proxy, which would see pods' tokens.
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        )
        try:
            async with (
                asyncio.timeout(request.timeout),
                self._session.request(
                    request.method,
                    request.url,
                    headers=sent_headers,
                    data=request.data,
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(),
                ) as response,
            ):
                body = bytearray()
                async for chunk in response.content.iter_chunked(2**16):
                    body += chunk
                    if len(body) > request.max_bytes:
                        raise HttpError(f"the reply of {request.host} is above {request.max_bytes} bytes")
                headers = {name.lower(): value for name, value in response.headers.items()}
                return HttpResponse(response.status, headers, bytes(body), request.host)
        # The causes are dropped, since the library's own messages can quote the whole URL.
        except TimeoutError:
            message = f"{request.host} did not answer within {request.timeout:g}s"
            raise HttpError(message, passing=True) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            cause = getattr(error, "os_error", None) or type(error).__name__
            lost = isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | OSError)
            # A wrong certificate or scheme needs a person.
            passing = lost and not isinstance(error, aiohttp.ClientSSLError)
            unsent = isinstance(error, aiohttp.ClientConnectorError)
            raise HttpError(f"cannot reach {request.host}: {cause}", passing=passing, unsent=unsent) from None
