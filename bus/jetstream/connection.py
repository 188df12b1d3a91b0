"""One NATS connection that comes back for ever, and fails calls at once while it is away."""

import asyncio
import contextlib
import itertools
import os
import random
import secrets
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any

from bus.jetstream.address import Address
from bus.model.errors import Unavailable, UserError
from bus.process import health
from bus.process.tasks import end_all
from bus.telemetry.log import log

# nats-py imports aiohttp for WebSockets, which is a third of a reactor's start-up time.
_skip_aiohttp = "aiohttp" not in sys.modules and not os.environ.get("NATS_URL", "").startswith("ws")
if _skip_aiohttp:
    sys.modules["aiohttp"] = None  # type: ignore[assignment]
import nats.errors  # noqa: E402
from nats.aio.client import Client  # noqa: E402
from nats.aio.msg import Msg  # noqa: E402
from nats.aio.subscription import Subscription  # noqa: E402

if _skip_aiohttp:
    del sys.modules["aiohttp"]

__all__ = ["Connection", "Msg", "NoResponders"]

Listener = Callable[[Msg], None]
REQUEST_TIMEOUT = 5.0
_HEADER_ALLOWANCE = 1024
_CLIENT_ERRORS = (nats.errors.Error, OSError, TimeoutError)


def _is_overdue(deadline: float, _subject: str) -> bool:
    return deadline < asyncio.get_running_loop().time()


class NoResponders(Unavailable):
    pass


class Connection:
    def __init__(self, name: str) -> None:
        self._address = Address.from_environment()
        self._name = name
        self._client: Client | None = None
        self._listeners: dict[tuple[str, str], Listener] = {}
        self._subscriptions: dict[tuple[str, str], Subscription] = {}
        self._replies: dict[str, tuple[asyncio.Future[Msg], float, str]] = {}
        self._ids = itertools.count()
        self._inbox = f"{self._address.inbox_prefix}.{secrets.token_hex(8)}"
        self._listeners[f"{self._inbox}.reply.*", ""] = self._on_reply
        self._closed = asyncio.Event()
        self._last_error = ""
        self.up = asyncio.Event()
        self.generation = 0
        """Counts connections: two equal readings mean that it was not broken in between."""
        self.largest_body = 0
        self.server_version = ""

    def new_inbox(self) -> str:
        return f"{self._inbox}.{next(self._ids)}"

    @contextlib.asynccontextmanager
    async def kept(self, *, patient: bool) -> AsyncIterator[None]:
        """Unless `patient`, a first connection that fails is a UserError."""
        if not patient and (problem := await self._connect()):
            raise UserError(problem)
        tasks = [asyncio.create_task(self._keep_connected()), asyncio.create_task(self._expire_requests())]
        try:
            yield
        finally:
            await end_all(tasks)
            await self._close(flush=True)

    async def _keep_connected(self) -> None:
        health.set_problem("nats", "" if self._client else "not connected yet")
        away = False
        while True:
            problem = "" if self._client else await self._connect()
            if not problem:
                health.set_problem("nats", "")
                log.info("connected to NATS", version=self.server_version)
                await self._closed.wait()
                await self._close(flush=False)
                problem, away = f"lost the connection to NATS at {self._address}: {self._last_error}", False
            health.set_problem("nats", problem)
            if not away:
                log.warning("NATS is away; waiting for it", cause=problem)
            away = True
            await asyncio.sleep(random.uniform(0.1, 0.5))

    async def _connect(self) -> str:
        """Returns why it failed, if it did."""
        for url in random.sample(self._address.urls, len(self._address.urls)):
            client, closed = Client(), asyncio.Event()
            self._last_error = ""
            try:
                async with asyncio.timeout(REQUEST_TIMEOUT):
                    await client.connect(url, **self._options(closed))
                self._subscriptions = {}
                while missing := self._listeners.keys() - self._subscriptions.keys():
                    await self._subscribe(client, missing.pop())
            except _CLIENT_ERRORS as error:
                self._last_error = self._last_error or str(error) or "timed out"
                with contextlib.suppress(Exception):
                    await asyncio.wait_for(client.close(), 1)
                continue
            self._client, self._closed = client, closed
            # nats-py leaves headers out of its size check, and the server hangs up on an oversized message.
            self.largest_body = client.max_payload - _HEADER_ALLOWANCE
            version = client.connected_server_version
            self.server_version = f"{version.major}.{version.minor}.{version.patch}"
            self.generation += 1
            self.up.set()
            return ""
        return f"cannot connect to NATS at {self._address}: {self._last_error}"

    def _options(self, closed: asyncio.Event) -> dict[str, Any]:
        async def on_closed() -> None:
            closed.set()

        return {
            "name": self._name,
            # Reconnecting is done here, because the library gives up for good on several errors.
            "allow_reconnect": False,
            "max_reconnect_attempts": 1,
            "reconnect_time_wait": 0,
            "ping_interval": 2,
            "max_outstanding_pings": 3,
            # Without a buffer limit, publishing never waits; the library's wait swallows cancellation.
            "pending_size": 0,
            "skip_subject_validation": True,
            "error_cb": self._on_error,
            "disconnected_cb": on_closed,
            "closed_cb": on_closed,
            **self._address.credentials,
        }

    async def _close(self, *, flush: bool) -> None:
        client, self._client = self._client, None
        self.up.clear()
        self._fail_requests(lambda *_: True, Unavailable("lost the connection to NATS"))
        if client:
            if flush:
                with contextlib.suppress(*_CLIENT_ERRORS):
                    await client.flush(timeout=1)
            with contextlib.suppress(*_CLIENT_ERRORS):
                await asyncio.wait_for(client.close(), 1)

    async def _on_error(self, error: Exception) -> None:
        self._last_error = text = str(error) or type(error).__name__
        if "permissions violation" in text:
            log.warning("NATS refused a subject", cause=text)
            refusal = Unavailable(f"the NATS user lacks a permission: {text}", reason="NatsPermission")
            self._fail_requests(lambda _, subject: f'"{subject.lower()}"' in text, refusal)

    async def _expire_requests(self) -> None:
        # One sweep is much cheaper than a timer for each request.
        while True:
            await asyncio.sleep(0.5)
            self._fail_requests(_is_overdue, Unavailable("NATS did not answer in time", reason="Timeout"))

    def _fail_requests(self, chosen: Callable[[float, str], bool], error: Unavailable) -> None:
        for reply, (future, deadline, subject) in list(self._replies.items()):
            if chosen(deadline, subject):
                del self._replies[reply]
                if not future.done():
                    future.set_exception(Unavailable(str(error), reason=error.reason))

    def _on_reply(self, message: Msg) -> None:
        if (waiting := self._replies.pop(message.subject, None)) and not waiting[0].done():
            if message.headers and message.headers.get("Status") == "503":
                waiting[0].set_exception(NoResponders(f"nothing on NATS answers {waiting[2]}"))
            else:
                waiting[0].set_result(message)

    async def _subscribe(self, client: Client, key: tuple[str, str]) -> None:
        listener = self._listeners[key]

        async def deliver(message: Msg) -> None:
            listener(message)

        self._subscriptions[key] = await client.subscribe(key[0], queue=key[1], cb=deliver)

    @contextlib.asynccontextmanager
    async def listening(self, subject: str, listener: Listener, queue: str = "") -> AsyncIterator[None]:
        """The subscription is renewed on each new connection."""
        key = (subject, queue)
        self._listeners[key] = listener
        try:
            if self._client:
                with contextlib.suppress(*_CLIENT_ERRORS):
                    await self._subscribe(self._client, key)
            yield
        finally:
            del self._listeners[key]
            if subscription := self._subscriptions.pop(key, None):
                with contextlib.suppress(*_CLIENT_ERRORS):
                    await subscription.unsubscribe()

    async def publish(
        self, subject: str, data: bytes, headers: dict[str, str] | None = None, reply: str = ""
    ) -> None:
        if not self._client:
            raise Unavailable("not connected to NATS")
        if len(data) > self.largest_body:
            raise ValueError(
                f"a message of {len(data)} bytes is above the limit of NATS, {self.largest_body}"
            )
        try:
            await self._client.publish(subject, data, reply, headers)
        except _CLIENT_ERRORS as error:
            raise Unavailable(f"lost the connection to NATS: {error}") from None

    async def send(
        self,
        subject: str,
        data: bytes,
        headers: dict[str, str] | None = None,
        timeout: float = REQUEST_TIMEOUT,
    ) -> asyncio.Future[Msg]:
        """Sends a request and returns its reply to come, so that many can be in flight."""
        loop = asyncio.get_running_loop()
        reply = f"{self._inbox}.reply.{next(self._ids)}"
        await self.publish(subject, data, headers, reply)
        future: asyncio.Future[Msg] = loop.create_future()
        self._replies[reply] = (future, loop.time() + timeout, subject)
        return future

    async def request(
        self,
        subject: str,
        data: bytes,
        headers: dict[str, str] | None = None,
        timeout: float = REQUEST_TIMEOUT,
    ) -> Msg:
        return await (await self.send(subject, data, headers, timeout))
