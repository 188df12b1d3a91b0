"""One request's way: authenticate, count, read, check, store, and only then answer 202."""

import asyncio
import collections
import functools
import math
import re
import traceback
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from bus.gateway.allowance import Allowance, Room
from bus.gateway.credentials import NAME, Secrets, SecretsFolder, Signing
from bus.gateway.events import event_of, too_large
from bus.gateway.refusal import Refusal, bad_request, not_now
from bus.gateway.replays import add_once
from bus.gateway.server import HttpConnection, answer_to, too_slow
from bus.gateway.settings import GatewaySettings
from bus.jetstream.connection import REQUEST_TIMEOUT, NotPermitted, Unsendable
from bus.model.envelope import Envelope
from bus.model.errors import Postponed, Unavailable
from bus.store.signed_bodies import SignedBodies
from bus.store.streams import Store
from bus.telemetry import metrics, tracing
from bus.telemetry.log import log

_Add = Callable[[Envelope], Awaitable[bool]]
_PATH = re.compile(rf"/hooks/({NAME}/{NAME})")
_SMALL_BODY = 8 * 1024
"""Checking this much takes a few milliseconds at worst."""
_USUAL_BODY = 2**20
"""The limit until NATS has told its own."""
_LARGEST_CHECKED = 32 * 2**20
"""Of a body that is too large, the signature is still checked up to here. GitHub sends at most 25 MB."""
_LOGGED_EVERY = 10.0
_PREPARED_EVERY = 2.0


class Gateway:
    def __init__(self, store: Store, settings: GatewaySettings, folder: SecretsFolder) -> None:
        self._store, self._settings, self._folder = store, settings, folder
        self._signed = SignedBodies(store)
        self._room = Room(store.emitted, settings.gateway_max_bytes)
        self._allowances = collections.defaultdict[str, Allowance](lambda: Allowance(settings.gateway_rate))
        self._logged_at: dict[tuple[str, int], float] = {}

    async def prepare(self) -> None:
        """Creates the stream of signed bodies as soon as it can, so that a lack of permission shows early."""
        while True:
            await self._store.connection.up.wait()
            try:
                return await self._signed.ensure()
            except Unavailable as error:
                if isinstance(error, NotPermitted):
                    log.warning("signed requests will be refused", cause=str(error))
                    return None
                await asyncio.sleep(_PREPARED_EVERY)

    async def handle(self, request: web.BaseRequest, connection: HttpConnection) -> web.Response:
        # A name without a secret is anyone's text, so it reaches neither a label nor the log.
        hook, is_authenticated = "", False
        try:
            if not (path := _PATH.fullmatch(request.rel_url.raw_path)):
                raise Refusal(HTTPStatus.NOT_FOUND, "the path of a webhook is /hooks/<reactor>/<hook>")
            if request.method != "POST":
                raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, "a webhook is a POST")
            if secrets := self._folder.read(path[1]):
                hook = path[1]
            largest = self._store.connection.largest_body or _USUAL_BODY
            signed = await self._authenticate(request, connection, secrets, largest)
            is_authenticated = True
            self._allowances[hook].take(asyncio.get_running_loop().time())
            body = await self._read(request, connection, largest) if signed is None else signed
            if len(body) > largest:
                raise too_large(largest)
            headers = {name.lower(): value.strip() for name, value in request.headers.items()}
            with connection.authenticated():
                event = await self._event(hook, headers, body, secrets, largest)
                add: _Add = functools.partial(self._store.emitted.add_webhook, hook)
                if signed is not None:
                    add = functools.partial(add_once, self._signed, hook, headers, body, add=add)
                is_new = await self._add(hook, event, add)
        except Refusal as refusal:
            # An error can end up in a cycle with its frames, which would keep each refused body in memory.
            traceback.clear_frames(refusal.__traceback__)
            # A conflict is a signed body that is stored already, and server errors have their own alert.
            if is_authenticated and refusal.status != HTTPStatus.CONFLICT and refusal.status < 500:
                metrics.webhooks_refused.record(hook=hook)
            if not connection.was_ended:
                self.report(refusal, hook)
            return answer_to(refusal)
        except Exception:
            log.exception("a webhook could not be taken in", hook=hook)
            metrics.webhooks.record(hook=hook, status="500")
            return answer_to(Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "a bug in the gateway; see its log"))
        metrics.webhooks.record(hook=hook, status="202")
        log.debug("stored a webhook", hook=hook, id=event.id, repeat=not is_new)
        return web.json_response({"id": event.id, "repeat": not is_new}, status=HTTPStatus.ACCEPTED)

    def report(self, refusal: Refusal, hook: str = "") -> None:
        """Each is counted, but strangers cannot flood the log."""
        status, now = refusal.status.value, asyncio.get_running_loop().time()
        metrics.webhooks.record(hook=hook, status=str(status))
        if now - self._logged_at.get((hook, status), -math.inf) >= _LOGGED_EVERY:
            self._logged_at[hook, status] = now
            log.warning("refused a request", hook=hook, status=status, cause=refusal.detail or str(refusal))

    async def _authenticate(
        self, request: web.BaseRequest, connection: HttpConnection, secrets: Secrets, largest: int
    ) -> bytes | None:
        """Returns the body if its signature was the proof. A hook without a secret answers like any other."""
        if secrets.accept_token(request.headers.get("Authorization", "")):
            return None
        if signature := request.headers.get("X-Hub-Signature-256"):
            body = await self._read(request, connection, largest, signing := Signing(secrets))
            if signing.gives(signature):
                return body
        raise Refusal(
            HTTPStatus.UNAUTHORIZED,
            "this needs the hook's secret, as Authorization: Bearer or in X-Hub-Signature-256",
            detail="the credential is missing or wrong" if secrets else "no such hook has a secret",
        )

    async def _read(
        self,
        request: web.BaseRequest,
        connection: HttpConnection,
        largest: int,
        signing: Signing | None = None,
    ) -> bytes:
        """Of a signed body that is too large, it keeps only enough to tell that."""
        most = max(largest, _LARGEST_CHECKED) if signing else largest
        if (request.content_length or 0) > most:
            raise too_large(largest)
        body, size = bytearray(), 0
        try:
            async with asyncio.timeout_at(connection.deadline):
                expects = request.headers.get("Expect", "").lower() == "100-continue"
                if expects and request.version == HttpVersion11 and request.transport:
                    request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                async for chunk in request.content.iter_any():
                    if (size := size + len(chunk)) > most:
                        raise too_large(largest)
                    if signing:
                        signing.add(chunk)
                    body += chunk[: largest + 1 - len(body)]
                    connection.hold(len(body), largest)
        except TimeoutError as error:
            raise too_slow(self._settings.gateway_timeout) from error
        except (OSError, HttpProcessingError, web.RequestPayloadError) as error:
            raise bad_request("the body was cut off, or its chunks are not valid") from error
        return bytes(body)

    async def _event(
        self, hook: str, headers: Mapping[str, str], body: bytes, secrets: Secrets, largest: int
    ) -> Envelope:
        work = functools.partial(event_of, hook, headers, body, secrets, largest)
        if len(body) <= _SMALL_BODY and "content-encoding" not in headers:
            return work()
        return await self._allowances[hook].in_turn(work)

    async def _add(self, hook: str, event: Envelope, add: _Add) -> bool:
        destination = f"/hooks/{hook}"
        attributes = tracing.messaging("send", destination, event.id)
        try:
            with tracing.span(
                f"send {destination}", "producer", attributes, parent=event.traceparent
            ) as span:
                event.traceparent = span.traceparent or event.traceparent
                async with asyncio.timeout(REQUEST_TIMEOUT):
                    await self._room.take(len(event.data))
                    return await add(event)
        except Postponed as error:
            raise not_now(str(error)) from error
        except TimeoutError as error:
            raise not_now("NATS did not answer in time") from error
        except Unsendable as error:
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, str(error)) from error
