"""The keys of what is stored. A subject is `<prefix>.<stream>.<key>`.

docs/reference/events.md lists the public ones.
This is the only code that joins or splits a key.
"""

import hashlib
import re
import sys
from typing import NamedTuple, Self
from urllib.parse import unquote

NO_VALUE = "_"
EVERY = ">"
PREVIOUS, PLAN, THROTTLE = "previous", "plan", "throttle"
_HOOK = "_hook"
"""No token has an underscore before other text, so no emitted type can pose as a webhook."""
_UNSAFE = re.compile(r"[^A-Za-z0-9-]")
_DRY_RUN = "_dry-run"
# NATS hangs up on a protocol line of over 4,096 bytes, and the rest of a line needs up to 600.
_LONGEST_TOKEN = 3500
_KEPT_OF_LONG_TEXT = 60


def token(text: str | None) -> str:
    """Any text as one subject token, percent-encoded. A very long one is its start, `~` and a digest."""
    if not text:
        return NO_VALUE
    encoded = _UNSAFE.sub(_escaped, text[: _LONGEST_TOKEN + 1])
    if len(encoded) <= _LONGEST_TOKEN:
        return encoded
    return f"{token(text[:_KEPT_OF_LONG_TEXT])}~{digest(text.encode(errors='replace'), 32)}"


def _escaped(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="replace"))


def text_of(subject_token: str) -> str:
    return "" if subject_token == NO_VALUE else unquote(subject_token)


def digest(data: bytes, length: int = 12) -> str:
    return hashlib.sha256(data).hexdigest()[:length]


def joined(*parts: str) -> str:
    """A key, or with `*` and `EVERY` among the parts a pattern, from parts that are tokens already."""
    return ".".join(parts)


def instance_name(reactor: str, dry_run: bool) -> str:
    """A dry run is a reactor of its own on the bus (P8). Reactor names have no underscore."""
    return reactor + _DRY_RUN if dry_run else reactor


def reactor_of(instance: str) -> str:
    return instance.removesuffix(_DRY_RUN)


def object_key(namespace: str | None, name: str, uid: str) -> str:
    """Ends in the uid, or a successor of the same name would replace its predecessor's deletion."""
    return f"{token(namespace)}.{token(name)}.{token(uid)}"


def any_uid(namespace: str | None, name: str) -> str:
    """The pattern for every object that has had this name."""
    return f"{token(namespace)}.{token(name)}.*"


def namespace_token(key: str) -> str:
    """Of an object key."""
    return key.partition(".")[0]


class ObjectKey(NamedTuple):
    """An object key as text again, for people."""

    namespace: str | None
    name: str
    uid: str

    @classmethod
    def parse(cls, key: str) -> Self:
        """A key that the bridge cannot have made is all name."""
        parts = [text_of(part) for part in key.split(".")]
        namespace, name, uid = parts if len(parts) == 3 else ("", key, "")
        return cls(namespace or None, name, uid)


def is_unshortened(key: str) -> bool:
    """Whether the key has a token that `token` would shorten. Format 1 allowed them up to NATS's limit."""
    return len(key) > _LONGEST_TOKEN and max(map(len, key.split("."))) > _LONGEST_TOKEN


class EventKey(NamedTuple):
    source: str
    """The id of a watch, the token of an emitted type, or a `hook_source`."""
    tail: str
    """An object key, or whatever the sender of an emitted event chose."""

    @classmethod
    def parse(cls, key: str) -> Self:
        source, _, tail = key.partition(".")
        if source == _HOOK and len(parts := tail.split(".", 2)) == 3:
            return cls(joined(source, *parts[:2]), parts[2])
        return cls(source, tail)

    @property
    def is_webhook(self) -> bool:
        return self.source.partition(".")[0] == _HOOK

    def __str__(self) -> str:
        return f"{self.source}.{self.tail}"


def hook_source(webhook: str) -> str:
    """Of `<reactor>/<hook>`. Its first token is its own, so that NATS can confine the gateway to it."""
    reactor, _, hook = webhook.partition("/")
    return joined(_HOOK, token(reactor), token(hook))


def signed_body_key(webhook: str, body: bytes) -> str:
    return joined(token(webhook), digest(body, 32))


class RecordKey(NamedTuple):
    """One handler's work on one object or emitted event: the key of its record, wake and dead letter."""

    instance: str
    route: str
    tail: str
    """An object key, an `emitted_key`, or `NO_VALUE` for a schedule that has no objects."""

    @classmethod
    def parse(cls, key: str) -> Self:
        """Parts that are missing are empty."""
        instance, _, rest = key.partition(".")
        route, _, tail = rest.partition(".")
        # Thousands of keys share these two.
        return cls(sys.intern(instance), sys.intern(route), tail)

    def __str__(self) -> str:
        return f"{self.instance}.{self.route}.{self.tail}"


class StateKey(NamedTuple):
    space: str
    """`value` for `ctx.state`, `once` for `ctx.once`, `previous` for `event.previous`."""
    name: str
    """A token, or for `previous` and `plan` the route and tail of a record."""

    @classmethod
    def parse(cls, stored_key: str) -> Self:
        """Takes the key in the stream, which starts with the reactor's instance."""
        _, space, name = RecordKey.parse(stored_key)
        return cls(space, name)


def previous_key(route: str, tail: str) -> StateKey:
    return StateKey(PREVIOUS, f"{route}.{tail}")


def plan_key(record: RecordKey) -> StateKey:
    return StateKey(PLAN, f"{record.route}.{record.tail}")


def record_of_state(stored_key: str) -> RecordKey:
    """Of a previous object or a plan. Takes the key in the stream."""
    instance, _, name = RecordKey.parse(stored_key)
    return RecordKey.parse(f"{instance}.{name}")


def emitted_key(source: str, event_id: str) -> str:
    """CloudEvents are the same if their source and id are."""
    return digest(f"{source}\n{event_id}".encode(errors="replace"), 32)


def journal_key(kind: str, namespace: str | None, name: str) -> str:
    return f"{token(kind.lower())}.{token(namespace)}.{token(name[:253])}"
