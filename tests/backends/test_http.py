"""Outside HTTP against a listener on loopback: which failures can pass, and what is sent."""

import asyncio
import contextlib
import email.utils
import socket
import time

import pytest

from bus.backends.live.http import HttpClient
from bus.model.effects import Http
from bus.model.errors import HttpError, can_pass, pause_asked_by
from bus.model.http import HttpResponse
from bus.sandbox import free_port
from bus.telemetry import tracing

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
NOON = "Mon, 05 Jan 2026 12:00:00 GMT"


def exchange(reply, url="http://127.0.0.1:{port}/private", headers=None, timeout=20):
    """Returns the head of the request. A reply of None never comes."""
    heads = []

    async def answer(reader, writer):
        with contextlib.closing(writer):
            heads.append(await reader.read(4096))
            if reply is None:
                await reader.read()
            else:
                writer.write(reply)

    async def main():
        client = HttpClient()
        async with await asyncio.start_server(answer, "127.0.0.1") as server:
            target = url.format(port=server.sockets[0].getsockname()[1], closed=free_port())
            try:
                await client.send(Http("GET", target, "host", headers or {}, None, timeout, 10))
            finally:
                await client.close()

    asyncio.run(main())
    return heads[0].decode().lower()


@pytest.mark.parametrize(
    ("reply", "options", "passing"),
    [
        (None, {"timeout": 0.05}, True),
        (b"", {}, True),
        (OK[:-1], {}, True),
        (OK, {"url": "http://127.0.0.1:{closed}/private"}, True),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\n" + b"x" * 11, {}, False),
        (OK, {"url": "http://127.0.0.1:{port}/private", "headers": {"a": "b\nc"}}, False),
        (b"not HTTP\r\n\r\n", {}, False),
        (OK, {"url": "https://127.0.0.1:{port}/private"}, False),
    ],
)
def test_which_failures_can_pass(reply, options, passing):
    with pytest.raises(HttpError) as caught:
        exchange(reply, **options)
    assert can_pass(caught.value) == passing
    assert "private" not in str(caught.value)


@pytest.mark.parametrize(
    ("error", "passing"), [(socket.gaierror(-3, "try again"), True), (UnicodeError(), False)]
)
def test_a_failed_lookup_can_pass_and_a_name_that_cannot_exist_cannot(monkeypatch, error, passing):
    real = socket.getaddrinfo

    def look_up(host, *args, **options):
        if host != "127.0.0.1":
            raise error
        return real(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    with pytest.raises(HttpError) as caught:
        exchange(OK, "http://localhost:{port}/")
    assert can_pass(caught.value) == passing


def failure(status, headers):
    with pytest.raises(HttpError) as caught:
        HttpResponse(status, headers, b"").raise_for_status()
    return can_pass(caught.value), pause_asked_by(caught.value)


@pytest.mark.parametrize("status", [301, 400, 404, 408, 429, 500, 503, 599])
def test_which_statuses_can_pass(status):
    assert failure(status, {"retry-after": "7"}) == ((False, 0) if status <= 404 else (True, 7))


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        (" 120 ", 120),
        ("9" * 5000, 86400),
        ("Mon, 05 Jan 2026 12:01:30 GMT", 90),
        ("Mon Jan  5 12:01:30 2026", 90),
        ("Mon, 05 Jan 2026 11:00:00 GMT", 0),
        *((garbage, 0) for garbage in ("", "soon", "-5", "nan", "inf", "\u00b2", "1 Jan 99999999999999 1:1")),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_retry_after(value, seconds):
    assert failure(503, {"retry-after": value, "date": NOON}) == (True, seconds)


def test_a_date_is_compared_with_our_clock_if_the_server_gives_none():
    _, pause = failure(429, {"retry-after": email.utils.formatdate(time.time() + 3600, usegmt=True)})
    assert 3000 < pause <= 3600


def test_the_trace_is_passed_on_unless_the_handler_set_its_own(monkeypatch):
    assert "traceparent" not in exchange(OK)
    span = tracing.Span()
    span.traceparent = "00-ours"
    monkeypatch.setattr(tracing, "tracer", lambda *_: contextlib.nullcontext(span))
    assert "traceparent: 00-ours\r\n" in exchange(OK)
    head = exchange(OK, headers={"TraceParent": "00-theirs"})
    assert ("00-theirs" in head, "00-ours" in head) == (True, False)
