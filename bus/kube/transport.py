"""HTTP to the API server, as raw JSON: the client's typed models refuse some valid objects."""

import asyncio
import contextlib
import importlib
import io
import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import urlencode, urlsplit

import msgspec

from bus.kube import kubeconfig, measuring
from bus.kube.batching import Gatherer
from bus.kube.credentials import Credentials, SignIn
from bus.kube.errors import Frozen, HandshakeBroken, Overloaded, error_for, warnings_in
from bus.kube.limiter import Limiter
from bus.kube.proxy import proxy_for
from bus.kube.sharing import Shared
from bus.model.errors import ApiError, Unavailable
from bus.model.objects import decode_json
from bus.model.settings import CoreSettings
from bus.telemetry import metrics, tracing
from bus.telemetry.log import log

if TYPE_CHECKING:
    import aiohttp

JSON = "application/json"
PRIORITY_LEVEL = "X-Kubernetes-PF-PriorityLevel-UID"
_IN_FLIGHT = 64
_WATCHES_OPENING = 32
_NOT_UPGRADED = (400, 426)


class Transport:
    """The cluster is chosen when this is built, which raises UserError if the kubeconfig names none.

    Paths must be percent-encoded already.
    """

    _shared: ClassVar[tuple[kubeconfig.ClusterAndUser, SignIn] | None] = None

    def __init__(self, settings: CoreSettings, user_agent: str) -> None:
        self._target = target = kubeconfig.choose(settings.context)
        self._proxy = proxy_for(target.cluster)
        address = urlsplit(target.cluster.server)
        self.server = address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()
        """The URL without any password, fit to be shown."""
        self._span_attributes: tracing.Attributes = {
            "server.address": address.hostname or "",
            "server.port": address.port or (443 if address.scheme == "https" else 80),
        }
        self._timeout, self._user_agent = settings.api_timeout, user_agent
        shared = self._shared
        self._sign_in = shared[1] if shared and shared[0] == target else SignIn(target, settings.api_timeout)
        self._limiter = Limiter(max(_IN_FLIGHT, 2 * settings.concurrency), settings.api_qps)
        self._preparing: Shared[Credentials] = Shared()
        self._opening = asyncio.Semaphore(_WATCHES_OPENING)
        """Thousands of TLS handshakes at once would hold the event loop for seconds."""
        self._session: aiohttp.ClientSession | None = None
        self.priority_levels: set[str] = set()
        """The uids that replies have named, and "" if one named none. Another cluster has other uids."""
        self.answered_at = -math.inf
        """By the event loop's clock."""

    def share_sign_in(self) -> None:
        """With later transports of this process, so that a command runs a slow exec plugin only once."""
        Transport._shared = self._target, self._sign_in

    async def close(self) -> None:
        await self._preparing.cancel()
        if self._session:
            await self._session.close()

    async def prepare(self) -> Credentials:
        ready = self._sign_in.current() if self._session else None
        return ready or await self._preparing.run("", self._prepare)

    async def _prepare(self) -> Credentials:
        if not self._session:
            target = self._target
            names = {"context": target.context, "user": target.user_name} if target.files else {}
            log.info("using the cluster", server=self.server, **names)
            measuring.start_at_zero()
            # The import is slow, so it waits for the first call, and runs beside the event loop.
            await asyncio.to_thread(importlib.import_module, "aiohttp")
            import aiohttp
            import yarl

            from bus.kube.connector import Connector

            self._url, self._root = yarl.URL, str(yarl.URL(target.cluster.server)).rstrip("/")
            self._session = aiohttp.ClientSession(
                connector=Connector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"User-Agent": self._user_agent},
                timeout=aiohttp.ClientTimeout(connect=self._timeout, sock_read=self._timeout),
            )
        return self._sign_in.current() or await self._sign_in.load()

    async def _send(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None,
        headers: list[tuple[str, str]],
        **options: Any,
    ) -> "aiohttp.ClientResponse":
        """Credentials are taken after the wait for a turn, during which they may have expired."""
        signed_in = await self.prepare()
        assert self._session
        response = await self._session.request(
            method,
            self._url(f"{self._root}{path}?{urlencode(query)}" if query else self._root + path, encoded=True),
            headers=headers + signed_in.headers,
            allow_redirects=False,
            ssl=signed_in.tls,
            server_hostname=self._target.cluster.tls_server_name or None,
            proxy=self._proxy,
            **options,
        )
        if response.status == 401:
            self._sign_in.refused(signed_in)
        return response

    async def _require_success(self, response: "aiohttp.ClientResponse") -> None:
        if response.status < 300:
            self._limiter.speed_up()
            return
        status = _status_in(await response.read())
        error = error_for(response.status, status, response.headers.get("Retry-After", ""))
        if isinstance(error, Overloaded):
            self._limiter.slow_down(error.retry_after)
        raise error

    def _raise_if_network(self, error: Exception, silence: float) -> None:
        import aiohttp

        if isinstance(error, aiohttp.SocketTimeoutError):
            raise Frozen(f"the API server at {self.server} was silent for {silence:g}s") from error
        unreachable = f"cannot reach the API server at {self.server}" + " by its proxy" * bool(self._proxy)
        if isinstance(error, aiohttp.ClientResponseError):
            # The cause is left out, because it holds the request's headers and the proxy's password.
            raise Unavailable(f"{unreachable}: {error.status} {error.message}") from None
        if isinstance(error, aiohttp.ClientError | OSError):
            cause = str(getattr(error, "os_error", error)) or "timed out"
            raise Unavailable(f"{unreachable}: {cause}") from error

    async def _exchange(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None,
        headers: list[tuple[str, str]],
        data: bytes | None = None,
        warnings: list[str] | None = None,
        on_progress: Callable[[int], None] | None = None,
        last_bytes: int = 0,
    ) -> tuple["aiohttp.ClientResponse", bytes]:
        await self._limiter.acquire()
        try:
            async with await self._send(method, path, query, headers, data=data) as response:
                self.priority_levels.add(response.headers.get(PRIORITY_LEVEL, ""))
                self.answered_at = asyncio.get_running_loop().time()
                if warnings is not None:
                    warnings += warnings_in(response.headers.getall("Warning", []))
                await self._require_success(response)
                if last_bytes:
                    end = bytearray()
                    async for chunk in response.content.iter_any():
                        end += chunk
                        del end[:-last_bytes]
                    return response, bytes(end)
                if not on_progress:
                    return response, await response.read()
                content = io.BytesIO()
                async for chunk in response.content.iter_any():
                    content.write(chunk)
                    on_progress(content.tell())
                return response, content.getvalue()
        except Exception as error:
            self._raise_if_network(error, self._timeout)
            raise
        finally:
            self._limiter.release()

    async def call(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None = None,
        body: object = None,
        *,
        accept: str = JSON,
        content_type: str = JSON,
        warnings: list[str] | None = None,
        on_progress: Callable[[int], None] | None = None,
        raw: bool = False,
        last_bytes: int = 0,
        expected: tuple[str, ...] = (),
    ) -> Any:
        """The reply, decoded unless `raw`. The server's warnings go into `warnings`, also when it refuses.

        `on_progress` is told how many bytes have arrived so far, and can end the call by raising.
        With `last_bytes`, only that much of the reply's end is kept.
        A refusal whose reason is `expected` is raised like any other, but is no error in the trace.
        """
        headers = [("Accept", accept), ("Content-Type", content_type)]
        data = None if body is None else msgspec.json.encode(body)
        verb = name = ""
        if tracing.tracer or metrics.are_on():
            verb, resource = measuring.request_of(method, path, content_type)
            name = f"{verb} {resource}".strip()
        with tracing.span(
            name, "client", {"http.request.method": method, "url.full": self.server + path}
        ) as span:
            if span.traceparent:
                headers.append(("traceparent", span.traceparent))
                span.set(self._span_attributes)
            try:
                response, content = await self._exchange(
                    method, path, query, headers, data, warnings, on_progress, last_bytes
                )
            except ApiError as error:
                measuring.count(verb, error)
                if error.status:
                    span.set({"http.response.status_code": error.status})
                if error.reason in expected:
                    span.expect(error)
                raise
            measuring.count(verb)
            span.set({"http.response.status_code": response.status})
            return content if raw else _decoded(content)

    async def headers_of(self, path: str) -> Mapping[str, str]:
        try:
            response, _ = await self._exchange("GET", path, None, [])
        except ApiError as error:
            measuring.count("discover", error)
            raise
        measuring.count("discover")
        return response.headers

    @contextlib.asynccontextmanager
    async def websocket(
        self, path: str, query: dict[str, str] | list[tuple[str, str]], protocol: str
    ) -> AsyncIterator["aiohttp.ClientWebSocketResponse"]:
        signed_in = await self.prepare()
        import aiohttp

        from bus.kube.connector import Connector

        async def require_upgrade(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            try:
                response = await send(request)
            except aiohttp.ClientConnectorError:
                raise
            except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
                # aiohttp would send the request again, as it does any GET, and so start a command twice.
                raise HandshakeBroken(f"the API server at {self.server} hung up: {error}") from error
            # `ws_connect` would follow a redirect, and drop the body that says why it was refused.
            if response.status == 401:
                self._sign_in.refused(signed_in)
            if response.status == 101:
                return response
            try:
                await self._require_success(response)
                cause = f"HTTP {response.status}"
            except ApiError as error:
                if error.status not in _NOT_UPGRADED:
                    raise
                cause = str(error)
            response.close()
            raise Unavailable(f"{cause}; does a proxy before {self.server} not pass WebSockets?")

        assert self._session
        async with aiohttp.ClientSession(
            connector=Connector(),
            headers=self._session.headers,
            timeout=self._session.timeout,
            middlewares=(require_upgrade,),
        ) as session:
            try:
                opened = await session.ws_connect(
                    self._url(f"{self._root}{path}?{urlencode(query)}", encoded=True),
                    protocols=(protocol,),
                    headers=signed_in.headers,
                    ssl=signed_in.tls,
                    server_hostname=self._target.cluster.tls_server_name or None,
                    proxy=self._proxy,
                    timeout=aiohttp.ClientWSTimeout(ws_close=1),
                )
            except Exception as error:
                self._raise_if_network(error, self._timeout)
                raise
            async with opened:
                yield opened

    async def lines(
        self, path: str, query: dict[str, str], *, accept: str, silence: float, on_open: Callable[[], None]
    ) -> AsyncGenerator[Any]:
        """The JSON lines of a watch. Raises Frozen after `silence` seconds without a byte."""
        await self.prepare()
        import aiohttp

        timeout = aiohttp.ClientTimeout(connect=self._timeout, sock_read=silence)
        # A watch waits for its turn, but holds no place among the requests in flight.
        await self._limiter.acquire()
        self._limiter.release()
        is_open = False
        try:
            async with self._opening:
                response = await self._send("GET", path, query, [("Accept", accept)], timeout=timeout)
            async with response:
                await self._require_success(response)
                measuring.count("watch")
                is_open = True
                on_open()
                unfinished: list[bytes] = []
                gatherer = Gatherer()
                async for chunk in response.content.iter_any():
                    *complete, rest = chunk.split(b"\n")
                    for line in complete:
                        yield _decoded(b"".join([*unfinished, line]))
                        unfinished.clear()
                    unfinished.append(rest)
                    await gatherer.pause_after(len(complete))
        except Exception as error:
            if not is_open:
                measuring.count("watch", error if isinstance(error, ApiError) else Unavailable(str(error)))
            self._raise_if_network(error, silence)
            raise


def _decoded(data: bytes) -> Any:
    try:
        return decode_json(data)
    except ValueError as error:
        raise Unavailable("the API server's answer is not JSON; is a proxy in between?") from error


def _status_in(data: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(status := decode_json(data), dict):
            return status
    return {"message": data[:200].decode(errors="replace").strip()}
