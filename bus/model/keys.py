"""The tokens of subjects. A full subject is `<prefix>.<stream>.<key>`; docs/events.md lists them."""

import hashlib
import re
from urllib.parse import unquote

NO_VALUE = "_"
_UNSAFE = re.compile(r"[^A-Za-z0-9-]")
_DRY_RUN = "_dry-run"


def token(text: str | None) -> str:
    """Any text as one subject token, percent-encoded."""
    if not text:
        return NO_VALUE
    return _UNSAFE.sub(lambda match: "".join(f"%{b:02X}" for b in match[0].encode(errors="replace")), text)


def text_of(subject_token: str) -> str:
    return "" if subject_token == NO_VALUE else unquote(subject_token)


def object_key(namespace: str | None, name: str, uid: str) -> str:
    """Ends in the uid, or a successor of the same name would replace its predecessor's deletion."""
    return f"{token(namespace)}.{token(name)}.{token(uid)}"


def digest(data: bytes, length: int = 12) -> str:
    return hashlib.sha256(data).hexdigest()[:length]


def instance_name(reactor: str, dry_run: bool) -> str:
    """A dry run is a reactor of its own on the bus (P8). Reactor names have no underscore."""
    return reactor + _DRY_RUN if dry_run else reactor


def reactor_of(instance: str) -> str:
    return instance.removesuffix(_DRY_RUN)


def emitted_key(source: str, event_id: str) -> str:
    """CloudEvents are the same if their source and id are."""
    return digest(f"{source}\n{event_id}".encode(errors="replace"), 32)


def journal_key(kind: str, namespace: str | None, name: str) -> str:
    return f"{token(kind.lower())}.{token(namespace)}.{token(name[:253])}"
