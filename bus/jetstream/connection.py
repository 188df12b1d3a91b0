"""One NATS connection that comes back for ever, and fails calls at once while it is away."""

import asyncio
import contextlib
import dataclasses
import itertools
import random
import secrets
from collections.abc import AsyncIterator, Callable
from typing import Any

import nats.errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from bus.jetstream import address, limits
from bus.jetstream.address import Address, Dial
from bus.jetstream.client import Client
from bus.jetstream.limits import Unsendable
from bus.model.errors import ApiError, Unavailable, UserError
from bus.process import health
from bus.process.tasks import end_all, wait_at_most
from bus.telemetry.log import log

__all__ = ["Connection", "CredentialsRefused", "Msg", "NoResponders", "NotPermitted", "Unsendable"]

Listener = Callable[[Msg], None]
REQUEST_TIMEOUT = 5.0
_HEADER_ALLOWANCE = 1024
_STUCK_AFTER = 60
# uvloop raises RuntimeError for a write to a socket that has just closed.
_CLIENT_ERRORS = (nats.errors.Error, OSError, RuntimeError)
# The protocol's own errors have no codes, only fixed texts.
_REFUSALS = ("authorization violation", "authentication expired", "authentication revoked")


def _is_overdue(deadline: float, _subject: str) -> bool:
    return deadline < asyncio.get_running_loop().time()


class NoResponders(Unavailable):
    pass


class NotPermitted(Unavailable):
    def __init__(self, refusal: str) -> None:
        super().__init__(f"the NATS user lacks a permission: {refusal}", reason="NatsPermission")


class CredentialsRefused(UserError):
    """NATS was reached, and wants credentials or does not accept these."""


def _text_of(error: BaseException) -> str:
    return str(error) or ("timed out" if isinstance(error, TimeoutError) else type(error).__name__)


def _is_refusal(cause: str) -> bool:
    return any(text in cause.lower() for text in _REFUSALS)


@dataclasses.dataclass
class _Listening:
    listener: Listener
    asked: set[str] = dataclasses.field(default_factory=set)
    """The subjects that were told to reply here."""
    has_heard: bool = False
    refusal: str = ""
    """NATS's words, if it refused the subscription or one of `asked`."""


class Connection:
    def __init__(self, name: str, to: Address | None = None) -> None:
        self._address = to or address.current()
        self._tunnel = self._address.tunnel() if self._address.tunnel else None
        self._name = name
        self._client: Client | None = None
        self._listeners: dict[tuple[str, str], _Listening] = {}
        self._subscriptions: dict[tuple[str, str], Subscription] = {}
        self._replies: dict[str, tuple[asyncio.Future[Msg], float, str]] = {}
        self._ids = itertools.count()
        self._inbox = f"{self._address.inbox_prefix}.{secrets.token_hex(8)}"
        self._listeners[f"{self._inbox}.reply.*", ""] = self._for_replies = _Listening(self._on_reply)
        self._closed = asyncio.Event()
        self._last_error = ""
        self.up = asyncio.Event()
        self.generation = 0
        """Counts connections: two equal readings mean that it was not broken in between."""
        self.server_version = ""
        self.jetstream_api = self._address.jetstream_api
        """What the subjects of JetStream's API start with, which depends on the domain."""
        self._max_payload = 0
        self.absence = "not connected to NATS"
        """What to say while it is down. It adds why a tunnel fails, since a person may have to log in."""

    @property
    def max_payload(self) -> int:
        """For body and headers together, as the server last said. It is 0 before the first connection."""
        return self._client.max_payload if self._client else self._max_payload

    @property
    def largest_body(self) -> int:
        """A body of this size leaves room for our headers."""
        return max(self.max_payload - _HEADER_ALLOWANCE, self.max_payload // 2)

    @property
    def refusals(self) -> list[str]:
        """Why some of the present subscriptions hear nothing."""
        return [each.refusal for each in self._listeners.values() if each.refusal]

    def new_inbox(self) -> str:
        return f"{self._inbox}.{next(self._ids)}"

    @contextlib.asynccontextmanager
    async def kept(self, *, patient: bool) -> AsyncIterator[None]:
        """Unless `patient`, a first connection that fails is a UserError, such as CredentialsRefused."""
        async with contextlib.AsyncExitStack() as cleanup:
            if self._tunnel:
                cleanup.push_async_callback(self._tunnel.close)
            if not patient and (failure := await self._connect()):
                raise failure
            tasks = [asyncio.create_task(each) for each in (self._keep_connected(), self._expire_requests())]
            try:
                yield
            finally:
                await end_all(tasks)
                health.retire("nats")
                await self._close(flush=True)

    async def _keep_connected(self) -> None:
        """Beats only while it is connected or trying to be, so that liveness fails if it does neither."""
        health.set_problem("nats", "" if self._client else "not connected yet")
        away = False
        while True:
            health.beat("nats", next_within=_STUCK_AFTER + 3 * REQUEST_TIMEOUT * len(self._address.urls))
            failure = None if self._client else await self._connect()
            if client := self._client:
                health.set_problem("nats", "")
                log.info("connected to NATS", version=self.server_version)
                while client.is_connected and not self._closed.is_set():
                    health.beat("nats", next_within=_STUCK_AFTER)
                    await wait_at_most(self._closed, 1)
                cause = _text_of(client.last_error) if client.last_error else self._last_error
                await self._close(flush=False)
                problem, away = f"lost the connection to NATS at {self._address}: {cause}", False
            else:
                problem = str(failure)
            if self._tunnel:
                self.absence = problem
            health.set_problem("nats", problem)
            if not away:
                log.warning("NATS is away; waiting for it", cause=problem)
            away = True
            await asyncio.sleep(random.uniform(0.1, 0.5))

    async def _connect(self) -> UserError | None:
        """Returns why it failed, if it did. A refusal by one server says more than another's absence."""
        causes = []
        for url in random.sample(self._address.urls, len(self._address.urls)):
            try:
                ways = await self._tunnel.ways_to(url) if self._tunnel else [None]
            except (UserError, ApiError) as error:
                causes.append(str(error))
                continue
            for dial in ways:
                if not (cause := await self._connect_to(url, dial)):
                    return None
                causes.append(cause)
        if refusal := next(filter(_is_refusal, causes), None):
            return CredentialsRefused(f"cannot connect to NATS at {self._address}: {refusal}")
        return UserError(f"cannot connect to NATS at {self._address}: {causes[-1]}")

    async def _connect_to(self, url: str, dial: Dial | None) -> str:
        closed = asyncio.Event()
        try:
            client, self._last_error = Client(closed.set, await dial() if dial else None), ""
        except (UserError, OSError) as error:
            return _text_of(error)
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT):
                await client.connect(url, **self._options())
                if not client.is_connected:
                    raise ConnectionResetError("the server closed the connection")
                # The account's limits follow the first PONG, so they are known after a second one.
                await client.flush()
            self._subscriptions = {}
            while missing := self._listeners.keys() - self._subscriptions.keys():
                await self._subscribe(client, missing.pop())
        except Exception as error:  # A bad credentials file raises what its parser happens to raise.
            cause = self._last_error or _text_of(error)
            await self._discard(client)
            was_cut_off = isinstance(error, ConnectionResetError | BrokenPipeError | RuntimeError)
            return (await self._refusal_from_server(url, dial) if was_cut_off else "") or cause
        self._client, self._closed, self._max_payload = client, closed, client.max_payload
        version = client.connected_server_version
        self.server_version = f"{version.major}.{version.minor}.{version.patch}"
        self.generation += 1
        self.up.set()
        return ""

    async def _refusal_from_server(self, url: str, dial: Dial | None) -> str:
        """The error with which the server turns us away, if it sends one.

        nats-py follows CONNECT with a PING. If the server has hung up by then, the PING draws a TCP reset,
        which discards the server's unread error. A verbose client waits for the verdict before its PING.
        """
        try:
            client = Client(lambda: None, await dial() if dial else None)
        except (UserError, OSError):
            return ""
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT):
                await client.connect(url, verbose=True, **self._options())
        except _CLIENT_ERRORS as error:
            return str(error) if type(error) is nats.errors.Error else ""
        finally:
            await self._discard(client)
        return ""

    @staticmethod
    async def _discard(client: Client) -> None:
        # A client that never got as far as a socket fails in several ways here.
        with contextlib.suppress(Exception):
            await asyncio.wait_for(client.close(), 1)

    def _options(self) -> dict[str, Any]:
        return {
            "name": self._name,
            # Reconnecting is done here, because the library gives up for good on several errors.
            "allow_reconnect": False,
            "max_reconnect_attempts": 1,
            "reconnect_time_wait": 0,
            "ping_interval": 2,
            # On a laptop's line, a PONG can wait behind megabytes of a scan.
            "max_outstanding_pings": 10 if self._tunnel else 3,
            # Without a buffer limit, publishing never waits; the library's wait swallows cancellation.
            "pending_size": 0,
            "skip_subject_validation": True,
            "error_cb": self._on_error,
            **self._address.credentials,
        }

    async def _close(self, *, flush: bool) -> None:
        client, self._client = self._client, None
        self.up.clear()
        self._fail_requests(lambda *_: True, lambda: Unavailable("lost the connection to NATS"))
        if client:
            if flush:
                with contextlib.suppress(*_CLIENT_ERRORS):
                    await client.flush(timeout=1)
            await self._discard(client)

    async def _on_error(self, error: Exception) -> None:
        self._last_error = text = _text_of(error)
        if "permissions violation" in text:
            log.warning("NATS refused a subject", cause=text)
            of_subscription = "for subscription" in text
            for (subject, _), each in self._listeners.items():
                if any(self._is_named(one, text) for one in ([subject] if of_subscription else each.asked)):
                    each.refusal = text
            self._fail_requests(
                lambda _, subject: bool(self._for_replies.refusal) or self._is_named(subject, text),
                lambda: NotPermitted(text),
            )

    def _is_named(self, subject: str, text: str) -> bool:
        # A server of the domain removes it from the subject before it checks permissions.
        forms = (subject, subject.replace(self.jetstream_api, "$JS.API", 1))
        return any(f'"{form.lower()}"' in text for form in forms)

    async def _expire_requests(self) -> None:
        # One sweep is much cheaper than a timer for each request.
        while True:
            await asyncio.sleep(0.5)
            self._fail_requests(
                _is_overdue, lambda: Unavailable("NATS did not answer in time", reason="Timeout")
            )

    def _fail_requests(self, chosen: Callable[[float, str], bool], error: Callable[[], Unavailable]) -> None:
        for reply, (future, deadline, subject) in list(self._replies.items()):
            if chosen(deadline, subject):
                del self._replies[reply]
                if not future.done():
                    future.set_exception(error())

    def _on_reply(self, message: Msg) -> None:
        if (waiting := self._replies.pop(message.subject, None)) and not waiting[0].done():
            if message.headers and message.headers.get("Status") == "503":
                waiting[0].set_exception(NoResponders(f"nothing on NATS answers {waiting[2]}"))
            else:
                waiting[0].set_result(message)

    async def _subscribe(self, client: Client, key: tuple[str, str]) -> None:
        listening = self._listeners[key]
        listening.refusal = ""

        async def deliver(message: Msg) -> None:
            listening.has_heard = True
            try:
                listening.listener(message)
            except Exception:
                log.exception("a message from NATS could not be taken in", subject=key[0])

        self._subscriptions[key] = await client.subscribe(key[0], queue=key[1], cb=deliver)

    @contextlib.asynccontextmanager
    async def listening(self, subject: str, listener: Listener, queue: str = "") -> AsyncIterator[None]:
        """The subscription is renewed on each new connection.

        NATS refuses without a reply, so a refusal looks like silence. A block that ends having heard nothing,
        or in Unavailable, raises NotPermitted if the subscription, or a message that named it for replies,
        was refused. Silence on a connection that broke raises Unavailable.
        """
        limits.check_subscription(subject, queue)
        key = (subject, queue)
        self._listeners[key] = listening = _Listening(listener)
        try:
            if client := self._client:
                with contextlib.suppress(*_CLIENT_ERRORS):
                    await self._subscribe(client, key)
            yield
            if not listening.has_heard:
                await self._flush(client)
        except Unavailable as error:
            if listening.refusal:
                raise NotPermitted(listening.refusal) from error
            raise
        else:
            if listening.refusal:
                raise NotPermitted(listening.refusal)
        finally:
            del self._listeners[key]
            if subscription := self._subscriptions.pop(key, None):
                with contextlib.suppress(*_CLIENT_ERRORS):
                    await subscription.unsubscribe()

    async def flush(self) -> None:
        """Returns when all that the server has sent us so far has arrived. Raises Unavailable."""
        await self._flush(self._client)

    async def _flush(self, client: Client | None) -> None:
        """Returns when the server has answered or refused all that `client` sent."""
        if not client or client is not self._client:
            raise Unavailable("lost the connection to NATS")
        try:
            # The first PING can overtake what the client has not written yet.
            for _ in range(2):
                await client.flush(timeout=int(REQUEST_TIMEOUT))
        except _CLIENT_ERRORS as error:
            raise Unavailable(f"lost the connection to NATS: {_text_of(error)}") from error

    async def publish(
        self, subject: str, data: bytes, headers: dict[str, str] | None = None, reply: str = ""
    ) -> None:
        """Raises Unsendable for what would make NATS hang up."""
        for inbox in (reply, f"{reply.rpartition('.')[0]}.*") if reply else ():
            if listening := self._listeners.get((inbox, "")):
                listening.asked.add(subject)
        await self._publish(subject, data, headers, reply)

    async def _publish(self, subject: str, data: bytes, headers: dict[str, str] | None, reply: str) -> None:
        if not (client := self._client):
            raise Unavailable(self.absence)
        limits.check_message(subject, reply, data, headers, client.max_payload)
        try:
            await client.publish(subject, data, reply, headers)
        except nats.errors.BadHeaderError as error:
            raise Unsendable(str(error)) from error
        except _CLIENT_ERRORS as error:
            if client is self._client:
                self._last_error = _text_of(error)
                self._closed.set()
            raise Unavailable(f"lost the connection to NATS: {error}") from error

    async def send(
        self,
        subject: str,
        data: bytes,
        headers: dict[str, str] | None = None,
        timeout: float = REQUEST_TIMEOUT,
    ) -> asyncio.Future[Msg]:
        """Sends a request and returns its reply to come, so that many can be in flight."""
        if self._for_replies.refusal:
            raise NotPermitted(self._for_replies.refusal)
        loop = asyncio.get_running_loop()
        reply = f"{self._inbox}.reply.{next(self._ids)}"
        await self._publish(subject, data, headers, reply)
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
