"""Turns an authenticated request into the event that is stored. Nothing but what is named here is kept."""

import datetime
import gzip
import io
import re
import uuid
import zlib
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import msgspec

from bus.gateway.credentials import Secrets
from bus.gateway.refusal import Refusal, bad_request
from bus.model import envelope
from bus.model.envelope import Envelope, NewerFormat
from bus.model.masking import Scrubber
from bus.model.text import clip

DEEPEST = 100
LONGEST_ATTRIBUTE = 1024
_ID_HEADERS = ("idempotency-key", "x-github-delivery", "x-gitea-delivery", "webhook-id")
_SHAPING_ATTRIBUTES = ("id", "source", "type", "subject", "time", "datacontenttype")
_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_TOO_DEEP = f"the JSON is nested more than {DEEPEST} deep"
_RESERVED = "types that start with kubereactor. and sources that start with /kubereactor/ are reserved"


def too_large(largest: int, when: str = "") -> Refusal:
    text = f"the body has more than {largest} bytes{when}, which is what fits max_payload of NATS"
    return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, text)


def _unsupported(text: str) -> Refusal:
    return Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, text)


def event_of(hook: str, headers: Mapping[str, str], body: bytes, secrets: Secrets, largest: int) -> Envelope:
    """The names of `headers` are in lower case. Raises Refusal."""
    body = _unpacked(body, headers.get("content-encoding", ""), largest)
    if _is_cloud_event(headers):
        sent = _cloud_event(_media_type(headers), headers, body, secrets)
    else:
        sent = _plain_event(hook, headers, body)
    # A payload has no other source, so it is stored as sent, and masked where it is shown. Only the hook's
    # own secrets are taken out, since with one of those any reader of the bus could send webhooks.
    payload = _parsed(data := bytes(sent.data))
    if (hidden := _hidden(payload, secrets, 0)) != payload:
        data = msgspec.json.encode(hidden)
    elif secrets.hide(text := data.decode()) != text:
        # It is in a key's earlier value, which a repeat of that key has replaced.
        data = msgspec.json.encode(payload)
    if len(data) > largest:
        raise too_large(largest, " as JSON, with the hook's secrets masked")
    kind, name, source = (_attribute(each, getattr(sent, each), secrets) for each in ("type", "id", "source"))
    event = envelope.new(kind, name, source, data)
    if sent.subject:
        event.subject = _attribute("subject", sent.subject, secrets)
    if sent.time:
        event.time = _time(secrets.hide(sent.time))
    parents = (secrets.hide(each or "") for each in (headers.get("traceparent"), sent.traceparent))
    event.traceparent = next(filter(_TRACEPARENT.fullmatch, parents), None)
    return event


def has_own_id(headers: Mapping[str, str]) -> bool:
    return _is_cloud_event(headers) or bool(_id_in(headers))


def shaping_headers(headers: Mapping[str, str]) -> list[str]:
    """What besides its body decides a request's event, in ASCII. Not the trace, since a retry has another."""
    if not _is_cloud_event(headers):
        values = [_id_in(headers), headers.get("x-github-event", "")]
    elif (media_type := _media_type(headers)) == envelope.CONTENT_TYPE:
        values = [media_type]
    else:
        values = [media_type, *(headers.get(f"ce-{name}", "") for name in _SHAPING_ATTRIBUTES)]
    return [ascii(value) for value in values]


def _media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def _is_cloud_event(headers: Mapping[str, str]) -> bool:
    return _media_type(headers).startswith("application/cloudevents") or "ce-specversion" in headers


def _id_in(headers: Mapping[str, str]) -> str:
    return next(filter(None, map(headers.get, _ID_HEADERS)), "")


def _unpacked(body: bytes, encoding: str, largest: int) -> bytes:
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        return body
    if encoding != "gzip":
        raise _unsupported("the only Content-Encoding is gzip")
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(largest + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise bad_request("the body is not the gzip that its Content-Encoding says") from error
    if len(body) > largest:
        raise too_large(largest, " once it is unpacked")
    return body


def _plain_event(hook: str, headers: Mapping[str, str], body: bytes) -> Envelope:
    event_id = _id_in(headers) or str(uuid.uuid4())
    kind = f"com.github.{named}" if (named := headers.get("x-github-event")) else envelope.WEBHOOK
    return Envelope(
        specversion="1.0", id=event_id, source=f"/hooks/{hook}", type=kind, data=msgspec.Raw(body)
    )


def _cloud_event(media_type: str, headers: Mapping[str, str], body: bytes, secrets: Secrets) -> Envelope:
    if media_type.startswith("application/cloudevents") and media_type != envelope.CONTENT_TYPE:
        raise _unsupported(f"send one CloudEvent at a time, in binary mode or as {envelope.CONTENT_TYPE}")
    try:
        # The HTTP binding and the NATS binding name and escape their headers alike.
        sent = envelope.decode(envelope.structured(body, headers))
    except NewerFormat as error:
        raise bad_request(_RESERVED) from error
    except ValueError as error:
        # It can quote an attribute.
        raise bad_request(clip(Scrubber()(secrets.hide(str(error))), 300)) from error
    # Such an event would be taken for one of ours, such as an object's deletion.
    if sent.type.startswith("kubereactor.") or sent.source.startswith("/kubereactor/"):
        raise bad_request(_RESERVED)
    if sent.data_base64 is not None:
        raise _unsupported("the event's data must be JSON or UTF-8 text, since nothing else can be masked")
    return sent


def _parsed(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except RecursionError as error:
        raise bad_request(_TOO_DEEP) from error
    except ValueError as error:
        raise bad_request(f"the body is not JSON in UTF-8: {error}") from error


def _hidden(value: Any, secrets: Secrets, depth: int) -> Any:
    """Without the hook's secrets, in keys and numbers too. It also enforces the limit on nesting."""
    if isinstance(value, dict | list):
        if depth >= DEEPEST:
            raise bad_request(_TOO_DEEP)
        if isinstance(value, list):
            return [_hidden(item, secrets, depth + 1) for item in value]
        return {secrets.hide(key): _hidden(item, secrets, depth + 1) for key, item in value.items()}
    if value is None or isinstance(value, bool):
        return value
    hidden = secrets.hide(text := str(value))
    return value if hidden == text else hidden


def _attribute(name: str, text: str, secrets: Secrets) -> str:
    if not 0 < len(text) <= LONGEST_ATTRIBUTE or not text.isprintable():
        raise bad_request(f"the event's {name} must be 1 to {LONGEST_ATTRIBUTE} printable characters")
    return secrets.hide(text)


def _time(text: str) -> str:
    try:
        if len(text) <= LONGEST_ATTRIBUTE and datetime.datetime.fromisoformat(text.upper()).tzinfo:
            return text
    except ValueError:
        pass
    raise bad_request("the event's time must be like 2026-01-05T10:00:00Z")
