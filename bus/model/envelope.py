"""Events as CloudEvents 1.0. Ours are structured JSON; others may also come in binary mode."""

import contextlib
import functools
import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec

from bus.model import applied, fields, masking
from bus.model.declarations import FORMAT, Watch
from bus.model.keys import digest, emitted_key
from bus.model.objects import Object, decode_json, merged
from bus.model.secret_names import is_credential
from bus.model.secret_parts import variables_in
from bus.model.text import timestamp

CHANGED = "kubereactor.object.changed"
DELETED = "kubereactor.object.deleted"
LEFT = "kubereactor.object.left"
TOMBSTONES = (DELETED, LEFT)
OBJECT_TYPES = (CHANGED, *TOMBSTONES)
HEADER = "Kubereactor-Event"
"""`<type> <id>`, so that the bus can be compared with the cluster without reading any body."""
DELETING_HEADER = "Kubereactor-Deleting"
"""On the event of an object that only finalizers keep, so that these can be counted."""
CONTENT_TYPE_HEADER = "Content-Type"
CONTENT_TYPE = "application/cloudevents+json"
"""Each event that we publish carries this header: without it, the NATS binding reads it as binary mode."""
HTTP_REPLY = "kubereactor.http.reply"
"""In a test event, the reply to a request that the handler makes."""
CALL_RESULT = "kubereactor.call.result"
"""In a test event, the result of a `ctx.call` that the handler makes."""
TICK = "kubereactor.tick"
"""The event of a schedule that has no objects."""
WEBHOOK = "kubereactor.webhook"
"""A request whose body was plain JSON."""
LARGEST_EMITTED = 256 * 1024
_MASKED_NUMBER = "kubereactor/masked-number"
"""An annotation on the bus only. It tells a handler that judges types to read the object live."""
_OUR_EXTENSIONS = ("formatversion", "finalstateunknown", "reference")
_NO_DATA = msgspec.Raw(b"null")
_RESTATES = re.compile(rb',"kubereactorrestates":"(\d{1,20}) (\d{1,20})"')
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*+)"')
_OTHER_CHARSET = re.compile(r"""charset=(?!["']?(?:utf-?8|us-ascii))""")


class Envelope(msgspec.Struct, kw_only=True, omit_defaults=True):
    specversion: str
    id: str
    source: str
    type: str
    subject: str | None = None
    time: str | None = None
    datacontenttype: str | None = None
    formatversion: int = 0
    """Senders other than ours may leave it out."""
    finalstateunknown: bool = False
    reference: bool = False
    """The object was too big, so `data` only identifies it."""
    traceparent: str | None = None
    kubereactorfor: str = ""
    """A `Route.address`. Only test events are routed by it, since any sender can set it."""
    kubereactortick: str = ""
    """The time of the tick at which a scheduled handler gets this."""
    kubereactorrestates: str = ""
    """The sequence and checksum of the event that this one replaces only to mask more. It is no news."""
    data: msgspec.Raw = _NO_DATA
    data_base64: bytes | None = None
    """Only for content that is neither JSON nor text: `decode` moves those to `data`."""

    def payload(self) -> Any:
        return decode_json(bytes(self.data)) if self.data_base64 is None else self.data_base64


class _Origin(msgspec.Struct):
    """What can be read of an event in any format."""

    type: Any = ""
    source: Any = ""
    formatversion: Any = 0


_ENVELOPE = msgspec.json.Decoder(Envelope)


class NewerFormat(Exception):
    """Written by a later release, so it must wait for one."""


def new(event_type: str, event_id: str, source: str, data: bytes, **attributes: Any) -> Envelope:
    return Envelope(
        specversion="1.0",
        id=event_id,
        source=source,
        type=event_type,
        time=_now(),
        datacontenttype="application/json",
        formatversion=FORMAT,
        data=msgspec.Raw(data),
        **attributes,
    )


def id_of_object_event(event_type: str, public: bytes) -> str:
    """It follows from what `public_json` gave, so one state of an object always has the same id."""
    return digest(event_type.encode() + public, 32)


def _now() -> str:
    seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{_second(seconds)}.{milliseconds:03}+00:00"


@functools.lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    """Cached, since formatting a date would be half the cost of a new event."""
    return timestamp(seconds).removesuffix("Z")


def decode(data: bytes) -> Envelope:
    """Reads a structured event. Raises ValueError on garbage.

    Unknown attributes are ignored. So are those on someone else's event that only share a name with ours.
    """
    try:
        try:
            envelope = _ENVELOPE.decode(data)
        except msgspec.ValidationError:
            envelope = _decode_leniently(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(f"not a CloudEvent in JSON: {error}") from error
    if not _is_ours(envelope):
        envelope.formatversion, envelope.finalstateunknown, envelope.reference = 0, False, False
    _require_known(envelope.formatversion)
    if envelope.specversion != "1.0":
        raise ValueError(f"not a CloudEvent 1.0: specversion is {envelope.specversion!r}")
    if envelope.data_base64 is not None:
        if envelope.data != _NO_DATA:
            envelope.data_base64 = None
        elif (content := _as_json(envelope.data_base64, envelope.datacontenttype or "")) is not None:
            envelope.data, envelope.data_base64 = content, None
    return envelope


def _is_ours(event: Envelope | _Origin) -> bool:
    return str(event.type).startswith("kubereactor.") or str(event.source).startswith("/kubereactor/")


def _decode_leniently(data: bytes) -> Envelope:
    origin = msgspec.json.decode(data, type=_Origin)
    attributes = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
    if _is_ours(origin) and isinstance(origin.formatversion, int):
        _require_known(origin.formatversion)
    for name in _OUR_EXTENSIONS:
        # In the JSON format, null means that an attribute is not set.
        if not _is_ours(origin) or attributes.get(name) == _NO_DATA:
            attributes.pop(name, None)
    return _ENVELOPE.decode(msgspec.json.encode(attributes))


def _as_json(content: bytes, content_type: str) -> msgspec.Raw | None:
    """JSON as it is and UTF-8 text as a string; None for other content. Raises ValueError on broken JSON."""
    media_type, _, parameters = content_type.lower().partition(";")
    family, _, subtype = media_type.strip().partition("/")
    syntax = subtype.rpartition("+")[2]
    if syntax == "json":
        try:
            return msgspec.json.decode(content.decode() or "null", type=msgspec.Raw)
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"the event's data is not the JSON that its content type says: {error}"
            ) from error
    if (family == "text" or syntax in ("xml", "yaml")) and not _OTHER_CHARSET.search(parameters):
        with contextlib.suppress(UnicodeError):
            return msgspec.Raw(msgspec.json.encode(content.decode()))
    return None


def structured(data: bytes, headers: Mapping[str, str] | None) -> bytes:
    """A NATS message as a structured event: `data` itself, unless it has a `ce-specversion` header.

    It never raises. A message that breaks the binding gives bytes that `decode` refuses with the cause.
    """
    if not headers or "ce-specversion" not in map(str.lower, headers):
        return data
    named = {name.lower(): value for name, value in headers.items()}
    if named.get("content-type", "").strip().lower().startswith("application/cloudevents"):
        return data
    event = {name[3:]: _header_value(value) for name, value in named.items() if name.startswith("ce-")}
    with contextlib.suppress(ValueError, NewerFormat):
        # Some senders of structured events repeat the attributes as headers, and give no content type.
        if ((body := decode(data)).source, body.id) == (event.get("source"), event.get("id")):
            return data
    event.pop("data", None)
    event.pop("data_base64", None)
    if _is_ours(_Origin(event.get("type"), event.get("source"))):
        for name in event.keys() & _OUR_EXTENSIONS:
            with contextlib.suppress(ValueError, RecursionError):
                event[name] = msgspec.json.decode(str(event[name]))
    if "content-type" in named:
        event.setdefault("datacontenttype", _header_value(named["content-type"]))
    content = None
    with contextlib.suppress(ValueError):
        content = _as_json(data, str(event.get("datacontenttype", "application/json")))
    if content is not None:
        event["data"] = content
    elif data:
        event["data_base64"] = data
    return msgspec.json.encode(event)


def _header_value(value: str) -> Any:
    value = value.strip()
    if quoted := _QUOTED.fullmatch(value):
        value = re.sub(r"\\(.)", r"\1", quoted[1])
    try:
        return unquote_to_bytes(value).decode()
    except UnicodeError:
        # No attribute may be an object, so `decode` will refuse this one by name.
        return {"not UTF-8": ascii(value)}


def _require_known(version: int) -> None:
    if version > FORMAT:
        raise NewerFormat(
            f"the event has format {version} and this reactor reads {FORMAT}: upgrade the reactor"
        )


def public_json(watch: Watch, obj: Object) -> bytes:
    """An object as a watch shows it on the bus: projected and masked (P9)."""
    projected = watch.project(obj)
    data = msgspec.json.encode(projected)
    found: set[str] = set()
    if (public := masking.masked_quickly(projected, data, found)) is projected:
        return data
    unstamped = applied.without_stamps(public)
    if unstamped is not public and any(is_credential(name) for name, _ in variables_in(projected)):
        public = unstamped
    # Checked here too, since a declaration on the bus need not come from our own code.
    if (watch.api_version, watch.kind) != ("v1", "Secret"):
        for path in (*watch.references, *watch.unmasked):
            public = fields.with_part_of(public, projected, path, only_text=path not in watch.unmasked)
    if masking.A_NUMBER in found:
        public = merged(public, {"metadata": {"annotations": {_MASKED_NUMBER: "true"}}})
    return msgspec.json.encode(public)


def restated_in(body: bytes) -> tuple[int, int] | None:
    """The sequence and checksum in `kubereactorrestates`, without decoding the event."""
    found = _RESTATES.search(body, 0, body.find(b',"data":'))
    return (int(found[1]), int(found[2])) if found else None


def is_reference(body: bytes) -> bool:
    """Of an event that the bridge published, without decoding it."""
    return body.find(b',"reference":true', 0, body.find(b',"data":')) >= 0


def as_kept(data: bytes) -> Any:
    """For a dead letter. Content that came in base64 is kept decoded, so that it can be masked."""
    event, sent = decode_json(data), decode(data)
    if sent.data_base64 is not None:
        return event
    event.pop("data_base64", None)
    return event | {"data": sent.payload()}


def receipt_key(data: bytes) -> str:
    """Of an emitted event, under which repeats of it are recognised."""
    try:
        sent = decode(data)
    except (ValueError, NewerFormat):
        return digest(data, 32)
    return emitted_key(sent.source, sent.id)
