"""Events as CloudEvents 1.0 in structured JSON."""

import datetime
from typing import Any

import msgspec

from bus.model import masking
from bus.model.declarations import FORMAT, Watch
from bus.model.keys import digest, emitted_key
from bus.model.objects import Object, decode_json, merged

CHANGED = "kubereactor.object.changed"
DELETED = "kubereactor.object.deleted"
LEFT = "kubereactor.object.left"
TOMBSTONES = (DELETED, LEFT)
OBJECT_TYPES = (CHANGED, *TOMBSTONES)
HEADER = "Kubereactor-Event"
"""`<type> <id>`, so that the bus can be compared with the cluster without reading any body."""
HTTP_REPLY = "kubereactor.http.reply"
"""In a test event, the reply to a request that the handler makes."""
_MASKED_NUMBER = "kubereactor/masked-number"
"""An annotation on the bus only. It tells a handler that judges types to read the object live."""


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
    data: msgspec.Raw = msgspec.Raw(b"null")

    def payload(self) -> Any:
        return decode_json(bytes(self.data))


class _Version(msgspec.Struct):
    formatversion: int = 0


class NewerFormat(Exception):
    """Written by a later release, so it must wait for one."""


def new(event_type: str, event_id: str, source: str, data: bytes, **attributes: Any) -> Envelope:
    return Envelope(
        specversion="1.0",
        id=event_id,
        source=source,
        type=event_type,
        time=datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds"),
        datacontenttype="application/json",
        formatversion=FORMAT,
        data=msgspec.Raw(data),
        **attributes,
    )


def decode(data: bytes) -> Envelope:
    """Raises ValueError on garbage. Unknown attributes are ignored."""
    try:
        try:
            envelope = msgspec.json.decode(data, type=Envelope)
        except msgspec.ValidationError:
            _require_known(msgspec.json.decode(data, type=_Version).formatversion)
            raise
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(f"not a CloudEvent in JSON: {error}") from None
    _require_known(envelope.formatversion)
    if envelope.specversion != "1.0":
        raise ValueError(f"not a CloudEvent 1.0: specversion is {envelope.specversion!r}")
    return envelope


def _require_known(version: int) -> None:
    if version > FORMAT:
        raise NewerFormat(
            f"the event has format {version} and this reactor reads {FORMAT}: upgrade the reactor"
        )


def public_json(watch: Watch, obj: Object) -> bytes:
    """An object as a watch shows it on the bus: projected and masked (P9)."""
    projected = watch.project(obj)
    data = msgspec.json.encode(projected)
    if not masking.may_hold_secrets(data):
        return data
    found: set[str] = set()
    public = masking.masked(projected, found)
    if masking.A_NUMBER in found:
        public = merged(public, {"metadata": {"annotations": {_MASKED_NUMBER: "true"}}})
    return msgspec.json.encode(public)


def receipt_key(data: bytes) -> str:
    """Of an emitted event, under which repeats of it are recognised."""
    try:
        sent = decode(data)
    except (ValueError, NewerFormat):
        return digest(data, 32)
    return emitted_key(sent.source, sent.id)


def is_tombstone(data: bytes) -> bool:
    try:
        return decode(data).type in TOMBSTONES
    except (ValueError, NewerFormat):
        return False
