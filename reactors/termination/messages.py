"""Reads the termination message that Tekton's entrypoint leaves in a step's container."""

import base64
import json
import zlib
from typing import Any

_COMPRESSED = "tknz:"
_INTERNAL = 3
_MAX_INFLATED_BYTES = 1 << 20


def split(message: str) -> tuple[dict[str, str], str]:
    """The entrypoint's own entries, and the message without them. Any other text is returned as it is."""
    entries = _entries(message)
    internal = {str(e.get("key")): str(e.get("value", "")) for e in entries if e.get("type") == _INTERNAL}
    if not internal:
        return {}, message
    rest = [entry for entry in entries if entry.get("type") != _INTERNAL]
    return internal, json.dumps(rest, separators=(",", ":")) if rest else ""


def _entries(message: str) -> list[dict[str, Any]]:
    try:
        parsed = json.loads(_inflate(message) if message.startswith(_COMPRESSED) else message)
    except (ValueError, RecursionError, zlib.error):
        return []
    return parsed if isinstance(parsed, list) and all(isinstance(e, dict) for e in parsed) else []


def _inflate(message: str) -> bytes:
    packed = base64.b64decode(message.removeprefix(_COMPRESSED) + "==")
    return zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, _MAX_INFLATED_BYTES)
